"""How many requests the process holds at once, and how much memory they may take outside the models' caches."""

import threading
from collections.abc import Callable

from triptych.concurrency.quotas import Allowance
from triptych.errors import ModelLoadError
from triptych.settings import Limits
from triptych.streams.stream import Stream

LARGEST_BODIES_AT_ONCE = 4
JSON_COPIES = 4  # as received, joined, decoded and parsed
LEAST_MEMORY_MB = 512  # answers need room too, however low the limits on bodies are


class Admission:
    def __init__(self, limits: Limits) -> None:
        largest_mb = max(limits.max_body_mb, JSON_COPIES * limits.max_json_mb)
        self.memory = Allowance(1e6 * max(LEAST_MEMORY_MB, LARGEST_BODIES_AT_ONCE * largest_mb))
        self.observers: list[Callable[[Stream], None]] = []  # told of each stream as it ends
        self.closed = False
        self._places = Allowance(limits.max_queue)
        self._streams: set[Stream] = set()
        self._lock = threading.Lock()

    def admit(self, stream: Stream) -> None:
        """Count `stream` until it ends, or raise. A Python caller waits its turn instead, and its memory is its own."""
        if stream.parent:
            return self.admit(stream.parent)
        with self._lock:
            known = stream in self._streams
            self._streams.add(stream)
        if not known:
            place = self._places.claim(stream.caller.client)
            stream.on_end(place.release)
            stream.on_end(lambda: self._leave(stream))
            place.add(1, wait=stream.caller.trusted)
            if (
                not stream.caller.trusted and not stream.footprint.claim
            ):  # a door that brings its own claim releases it too
                stream.footprint.claim = self.memory.claim(stream.caller.client)
                stream.on_end(stream.footprint.claim.release)
        if self.closed:
            raise _shutting_down()

    def close(self) -> None:
        with self._lock:
            self.closed = True
            streams = list(self._streams)
        for stream in streams:
            stream.fail(_shutting_down())

    def __len__(self) -> int:
        return self._places.used

    def _leave(self, stream: Stream) -> None:
        with self._lock:
            self._streams.remove(stream)
        for observe in self.observers:
            observe(stream)


def _shutting_down() -> ModelLoadError:
    return ModelLoadError("The server is shutting down.", code="shutting_down")
