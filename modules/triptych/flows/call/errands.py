"""A call's requests to the models, and its background tasks, all of which end with it."""

import asyncio
import contextvars
import functools
import logging
from collections.abc import Callable, Coroutine
from typing import Any, Protocol, TypeVar

from triptych.concurrency.threads import start_daemon
from triptych.errors import TriptychError
from triptych.streams.stream import Caller, Stream
from triptych.types import ChatRequest, TranscriptionRequest

logger = logging.getLogger(__name__)

Result = TypeVar("Result")


class Models(Protocol):
    def chat(self, request: ChatRequest, stream: Stream) -> None: ...

    def transcribe(self, request: TranscriptionRequest, stream: Stream) -> None: ...

    def ready(self, name: str, role: str, voice: str | None, stream: Stream) -> None: ...


class Errands:
    def __init__(self, models: Models, caller: Caller) -> None:
        self.models, self._caller = models, caller
        self._streams: set[Stream] = set()
        self._tasks: set[asyncio.Task[Any]] = set()

    def start(self, submit: Callable[[Stream], object]) -> Stream:
        """`submit` may block while a model loads. Its refusal comes out of the stream."""
        stream = Stream(self._caller)  # no child of the call's own, which would keep a note of each for good
        stream.footprint.relayed = True
        self._streams.add(stream)
        stream.on_end(functools.partial(self._streams.discard, stream))
        # On ZeroGPU the context says whose quota it is.
        start_daemon(functools.partial(contextvars.copy_context().run, submit, stream), "triptych-call")
        return stream

    def chat(self, request: ChatRequest) -> Stream:
        return self.start(functools.partial(self.models.chat, request))

    def spawn(self, work: Coroutine[Any, Any, Result]) -> asyncio.Task[Result]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._settle)
        return task

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        for stream in self._streams.copy():
            stream.cancel()

    def _settle(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) and not isinstance(error, TriptychError):
            logger.error("Part of a call failed.", exc_info=error)
