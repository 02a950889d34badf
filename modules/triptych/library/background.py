"""Starts a request for a coroutine, with nothing but a queue's `put` done on its event loop."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import TypeVar

Result = TypeVar("Result")

_arrivals: SimpleQueue[Callable[[], None]] = SimpleQueue()
_starter: threading.Thread | None = None
_starting = threading.Lock()


async def off_the_loop(admit: Callable[[], None], start: Callable[[], Result]) -> Result:
    """One thread runs every call's `admit` in turn, so only those with a place in the queue take a thread each.

    Not an executor's: there, calls that wait for one model's download would hold up those for another.
    """
    global _starter
    outcome: Future[Result] = Future()
    context = contextvars.copy_context()

    def run() -> None:
        try:
            outcome.set_result(start())
        except Exception as error:
            outcome.set_exception(error)

    def let_in() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                admit()
                threading.Thread(target=context.run, args=(run,), name="triptych-call", daemon=True).start()
            except Exception as error:
                outcome.set_exception(error)

    _arrivals.put(let_in)
    with _starting:
        if not (_starter and _starter.is_alive()):
            _starter = threading.Thread(target=_serve, name="triptych-admit", daemon=True)
            _starter.start()
    return await asyncio.wrap_future(outcome)


def _serve() -> None:
    while True:
        _arrivals.get()()
