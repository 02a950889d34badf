"""Keeps enough rows with the model to fill its batch, and hands their results back in order."""

import hashlib
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from pydantic_core import PydanticSerializationError, to_json

from triptych.errors import BusyError, TriptychError, as_triptych_error
from triptych.flows.batches.journal import Journal
from triptych.streams.answer import Answer, whole
from triptych.streams.stream import PYTHON, Stream
from triptych.threads import outcome

ROWS_AT_ONCE = 64
ROWS_AHEAD = 1024  # of the oldest that is unanswered, so that one long answer does not idle the batch
Row = TypeVar("Row")
Json = dict[str, Any]


@dataclass
class BatchRun(Generic[Row]):
    answer: Callable[[Row, Stream], Json]  # blocks, on any thread
    failure: Callable[[Row, TriptychError], Json]
    question: Any  # all that decides an answer besides its row, as anything that JSON can hold
    journal: Journal | None = None
    is_rows_fault: Callable[[TriptychError], bool] = lambda error: (error.param or "").startswith(
        ("messages", "prompt")
    )
    failed: int = 0
    resumed: int = 0
    has_results: bool = False
    _streams: set[Stream] = field(default_factory=set)
    _stopped: threading.Event = field(default_factory=threading.Event)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def results(self, rows: Iterable[Row], on_done: Callable[[], object]) -> Generator[tuple[Row, Json]]:
        """Rows go one at a time until one is answered. That finds a fault which all would share, and raises it."""
        question = _digest(self.question)
        waiting: deque[tuple[Row, Future[Json]]] = deque()
        with ThreadPoolExecutor(ROWS_AT_ONCE, "triptych-batch") as workers:
            try:
                for number, row in enumerate(rows):
                    waiting.append((row, workers.submit(self._result, number, row, question, on_done)))
                    while waiting and (len(waiting) > ROWS_AHEAD or not self.has_results or waiting[0][1].done()):
                        yield waiting[0][0], outcome(waiting.popleft()[1])
                while waiting:
                    yield waiting[0][0], outcome(waiting.popleft()[1])
            finally:
                workers.shutdown(wait=False, cancel_futures=True)
                with self._lock:
                    self._stopped.set()
                    streams = list(self._streams)
                for stream in streams:
                    stream.cancel()

    def _result(self, number: int, row: Row, question: bytes, on_done: Callable[[], object]) -> Json:
        asked = _digest([question, row]) if self.journal else b""
        result = kept = self.journal.get(number, asked) if self.journal else None
        error = None
        if kept is None:
            try:
                result, self.has_results = self._attempts(row), True
            except Exception as fault:
                error = as_triptych_error(fault)
                if not (self.has_results or self.resumed or self.is_rows_fault(error)):
                    raise error from None
        if self.journal and kept is None and not error:  # a row that failed is tried again by the next run
            self.journal.put(number, result, asked)
        with self._lock:
            self.resumed += kept is not None
            self.failed += bool(error) and not self._stopped.is_set()  # stopping cancels the rest
            on_done()
        return self.failure(row, error) if error else result  # type: ignore[return-value]

    def _attempts(self, row: Row) -> Json:
        while True:
            stream = Stream(PYTHON)
            with self._lock:
                self._streams.add(stream)
            try:
                if self._stopped.is_set():
                    stream.cancel()
                stream.require_open()
                return self.answer(row, stream)
            except BusyError as busy:
                self._stopped.wait(float(busy.retry_after))
            finally:
                stream.cancel()
                with self._lock:
                    self._streams.discard(stream)

    def progress(self) -> str:
        """What the first rows are waiting for, such as a download."""
        with self._lock:
            streams = [] if self.has_results else list(self._streams)
        return next(filter(None, (stream.progress() for stream in streams)), "")


def finished_answer(stream: Stream) -> Answer:
    """Wakes once, where reading as it comes would take the interpreter from the generator at every token."""
    ended = threading.Event()
    stream.on_end(ended.set)
    ended.wait()
    if not stream.summary:
        stream.require_open()
    return whole(stream)


def _digest(value: Any) -> bytes:
    try:
        return hashlib.sha256(to_json(value, fallback=ascii, bytes_mode="hex")).digest()
    except PydanticSerializationError:  # half of an emoji
        return hashlib.sha256(ascii(value).encode()).digest()
