"""The threads that run the compiled program beside the engine's own."""

import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

from triptych.engine.cpu.kernels import program


class KernelThreads:
    def __init__(self, count: int) -> None:
        self.count = count
        self._run = program.compiled()
        self._inboxes: list[SimpleQueue[tuple | None]] = [SimpleQueue() for _ in range(count - 1)]
        self._threads = [
            threading.Thread(target=_help, args=(self._run, index, inbox), name="triptych-kernel", daemon=True)
            for index, inbox in enumerate(self._inboxes, start=1)
        ]
        for thread in self._threads:
            thread.start()

    def run(self, *arguments: Any) -> None:
        for inbox in self._inboxes:
            inbox.put(arguments)
        self._run(0, *arguments)

    def close(self) -> None:
        """After this, the program's buffers may be freed."""
        for inbox in self._inboxes:
            inbox.put(None)
        for thread in self._threads:
            thread.join()


def _help(run: Callable[..., None], thread: int, inbox: SimpleQueue[tuple | None]) -> None:
    while arguments := inbox.get():
        run(thread, *arguments)
