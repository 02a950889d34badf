"""How many requests, and how many of their bytes, the process holds at once."""

import threading
from collections.abc import Callable

from triptych.errors import BusyError, ModelLoadError
from triptych.settings import Limits
from triptych.stream import Stream

LARGEST_BODIES_AT_ONCE = 4
SHUTTING_DOWN = "The server is shutting down."


class Admission:
    """One client may take half of each allowance, so that there is always room for another."""

    def __init__(self, limits: Limits) -> None:
        self._most_streams = limits.max_queue
        self._most_bytes = LARGEST_BODIES_AT_ONCE * max(limits.max_body_mb, limits.max_json_mb) * 1e6
        self._held: dict[Stream, int] = {}
        self._lock = threading.Lock()
        self._closed = False
        self.observers: list[Callable[[Stream], None]] = []  # told of each stream as it ends

    def admit(self, stream: Stream, nbytes: int = 0) -> None:
        """Count `stream` until it ends. Call again to add the bytes that it takes."""
        with self._lock:
            known = stream in self._held
            own = [size for other, size in self._held.items() if other.client == stream.client]
            too_many = not known and (len(self._held) >= self._most_streams or len(own) >= self._most_streams // 2)
            too_large = max(sum(self._held.values()) + nbytes, 2 * (sum(own) + nbytes)) > self._most_bytes
            self._held[stream] = self._held.get(stream, 0) + nbytes
        if not known:
            stream.on_end(lambda: self._leave(stream))
        if self._closed:
            raise ModelLoadError(SHUTTING_DOWN, code="shutting_down")
        if too_many or too_large:
            raise BusyError("Too many requests are in progress. Try again in a moment.")

    def close(self) -> None:
        with self._lock:
            self._closed = True
            streams = list(self._held)
        for stream in streams:
            stream.fail(ModelLoadError(SHUTTING_DOWN, code="shutting_down"))

    def __len__(self) -> int:
        return len(self._held)

    def _leave(self, stream: Stream) -> None:
        with self._lock:
            del self._held[stream]
        for observe in self.observers:
            observe(stream)
