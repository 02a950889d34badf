"""The channel from whichever thread does a request's work to whoever reads its events."""

from __future__ import annotations

import asyncio
import copy
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress

from triptych.errors import TriptychError, as_triptych_error
from triptych.shares import Claim
from triptych.types import AudioDelta, Event, Stats, Summary, TextDelta, Usage

BYTES_AN_EVENT, BYTES_A_LOGPROB = 250, 400


class Stream:
    """One request's events. Writing never blocks, so a slow reader holds up nobody.

    A door makes the stream before it asks for anything, and so can show progress and cancel while a model loads.
    """

    def __init__(self, client: str = "", trusted: bool = False) -> None:
        self.client = client  # whose share of the machine this is
        self.trusted = trusted  # a Python caller, who may name local folders and any Hub model
        self.memory: Claim | None = None  # what the request and its events take, where that is counted
        self.relayed = False  # whether the reader drops each event once it has read it
        self.model = ""  # the one that answers
        self.context_length: int | None = None
        self.messages_left_out = 0
        self.progress: Callable[[], str] = str  # what the request is waiting for, in words
        self.ended = self.cancelled = False
        self.summary: Summary | None = None
        self.error: TriptychError | None = None
        self._events: list[Event] = []
        self._changed = threading.Condition()
        self._wakers: list[Callable[[], object]] = []
        self._on_end: list[Callable[[], object]] = []
        self._started = time.perf_counter()
        self._first_token: float | None = None

    # The writer's side.

    def restart_clock(self) -> None:
        self._started = time.perf_counter()

    def note_token(self) -> None:
        self._first_token = self._first_token or time.perf_counter()

    def hold(self, nbytes: int) -> None:
        """Count memory that the request is about to take, or raise if there is no room for it."""
        if self.memory:
            self.memory.add(nbytes)

    def put(self, event: Event) -> None:
        try:
            self.hold(_size_of(event))
        except TriptychError as error:
            self.fail(error)
        with self._changed:
            if not self.ended:
                self._events.append(event)
                self._wake()

    def finish(self, usage: Usage, choices: int = 1) -> None:
        now = time.perf_counter()
        first = self._first_token or now
        later_tokens = usage.completion_tokens - choices
        rate = later_tokens / (now - first) if later_tokens > 0 and now - first > 1e-3 else 0.0
        stats = Stats(round((first - self._started) * 1000, 1), round((now - self._started) * 1000, 1), round(rate, 2))
        self.finish_as(Summary(usage, stats))

    def finish_as(self, summary: Summary) -> None:
        self._end(summary=summary)

    def fail(self, error: BaseException) -> None:
        # A copy has no traceback, whose frames would keep the request's body until the next garbage collection.
        self._end(error=copy.copy(as_triptych_error(error)))

    def on_end(self, callback: Callable[[], object]) -> None:
        """Call back once, on whichever thread finishes, fails or cancels the stream; at once if one has."""
        with self._changed:
            if not self.ended:
                self._on_end.append(callback)
                return
        callback()

    def child(self) -> Stream:
        """A stream for part of this one's work, which ends no later and reports its progress here."""
        child = Stream(self.client, self.trusted)
        child.memory = self.memory
        self.progress = lambda: child.progress()
        self.on_end(child.cancel)
        return child

    # The reader's side.

    def cancel(self) -> None:
        self._end()

    def take(self, timeout: float | None = None) -> list[Event] | None:
        """All events so far: none if `timeout` passes first, None once there will be no more."""
        with self._changed:
            self._changed.wait_for(lambda: self._events or self.ended, timeout)
            events, self._events = self._events, []
            if self.relayed:
                self.hold(-sum(_size_of(event) for event in events if event is not self.summary))
            if events or not self.ended:
                return events
        if self.error:
            raise copy.copy(self.error)
        return None

    async def take_async(self, timeout: float | None = None) -> list[Event] | None:
        loop, arrived = asyncio.get_running_loop(), asyncio.Event()
        with self._changed:
            waiting = not self._events and not self.ended
            if waiting:
                self._wakers = [lambda: loop.call_soon_threadsafe(arrived.set)]
        if waiting:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await arrived.wait()
        return self.take(0)

    def __iter__(self) -> Iterator[Event]:
        try:
            while (events := self.take()) is not None:
                yield from events
        finally:
            self.cancel()

    async def __aiter__(self) -> AsyncIterator[Event]:
        try:
            while (events := await self.take_async()) is not None:
                for event in events:
                    yield event
        finally:
            self.cancel()

    def _end(self, summary: Summary | None = None, error: TriptychError | None = None) -> None:
        with self._changed:
            if self.ended:
                return
            self.ended, self.summary, self.error, self.progress = True, summary, error, str
            self.cancelled = not summary and not error
            self._events += [summary] if summary else []
            callbacks, self._on_end = self._on_end, []
            self._wake()
        for callback in callbacks:
            callback()

    def _wake(self) -> None:
        self._changed.notify_all()
        while self._wakers:
            with suppress(RuntimeError):  # the reader's event loop has closed
                self._wakers.pop()()


def _size_of(event: Event) -> int:
    if isinstance(event, TextDelta):
        return BYTES_AN_EVENT + len(event.text) + BYTES_A_LOGPROB * sum(1 + len(each.top) for each in event.logprobs)
    return BYTES_AN_EVENT + (len(event.pcm) if isinstance(event, AudioDelta) else 0)
