"""States kept after their requests end, so that the next turn computes only what is new."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from triptych.engine.runner import State

MAX_ENTRIES = 512  # a look-up scans them all


@dataclass(eq=False)
class Entry:
    key: np.ndarray  # one value for each token that the state holds
    state: State


def shared_length(first: np.ndarray, second: np.ndarray) -> int:
    length = min(len(first), len(second))
    differs = first[:length] != second[:length]
    return int(differs.argmax()) if differs.any() else length


class PrefixCache:
    """Bounded in bytes; the least recently used state goes first."""

    def __init__(self, max_bytes: int, rewinds: bool) -> None:
        self._max_bytes = max_bytes
        self._rewinds = rewinds
        self._entries: list[Entry] = []
        self.nbytes = 0

    def take(self, key: np.ndarray, running: Iterable[Entry] = (), more_than: int = 0) -> State | None:
        """The longest known start of `key`, as a state that the caller owns."""
        best, length = None, more_than
        for entry in (*reversed(self._entries), *running):
            shared = shared_length(entry.key, key)
            if shared > length and (self._rewinds or shared == len(entry.key)):
                best, length = entry, shared
        if best is None:
            return None
        if best in self._entries:
            if self._rewinds and length == len(best.key):
                # A next turn: no copy is needed, since the state comes back longer.
                self._remove(best)
                return best.state
            self._touch(best)
        return best.state.fork(length)

    def put(self, key: np.ndarray, state: State) -> None:
        """Keep `state`, which the caller gives up."""
        state.detach()
        if not state.length or state.nbytes > self._max_bytes:
            return
        key = key[: state.length]
        for entry in list(self._entries):
            shared = shared_length(entry.key, key)
            if shared == len(key) and (self._rewinds or shared == len(entry.key)):
                self._touch(entry)
                return
            if self._rewinds and shared == len(entry.key):
                self._remove(entry)
        self._entries.append(Entry(key, state))
        self.nbytes += state.nbytes
        while self.nbytes > self._max_bytes or len(self._entries) > MAX_ENTRIES:
            self.evict()

    def evict(self) -> bool:
        """Drop the least recently used state, if there is one."""
        if not self._entries:
            return False
        self._remove(self._entries[0])
        return True

    def _touch(self, entry: Entry) -> None:
        self._entries.remove(entry)
        self._entries.append(entry)

    def _remove(self, entry: Entry) -> None:
        self._entries.remove(entry)
        self.nbytes -= entry.state.nbytes
