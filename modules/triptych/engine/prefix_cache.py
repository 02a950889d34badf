"""States kept after their requests end, so that the next turn computes only what is new."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from triptych.engine.cache import Cache, State

MAX_ENTRIES = 512  # a look-up scans them all


@dataclass(eq=False)
class Prefix:
    key: np.ndarray  # one value for each token that the state holds: see `Sequence.key`
    state: State
    salt: str


def shared_length(first: np.ndarray, second: np.ndarray) -> int:
    length = min(len(first), len(second))
    differs = first[:length] != second[:length]
    return at if length and differs[at := int(differs.argmax())] else length


def outside_spans(key: np.ndarray, length: int) -> int:
    """`length`, or the start of the span of media that it would cut in two."""
    while 0 < length < len(key) and key[length - 1] == key[length] < 0:
        length -= 1
    return length


class PrefixCache:
    """Keeps what the runner's cache allows; the least recently used state goes first."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._kept: list[Prefix] = []

    @property
    def states(self) -> list[State]:
        return [prefix.state for prefix in self._kept]

    def take(
        self, key: np.ndarray, salt: str, stretched: bool, running: Iterable[Prefix], more_than: int
    ) -> State | None:
        """The longest known start of `key`, as a state that the caller owns."""
        best, length = None, more_than
        for prefix in (*reversed(self._kept), *running):
            if prefix.salt != salt:
                continue
            # Most differ at the first token that would make them better, and so need no comparing.
            is_promising = length < min(len(key), len(prefix.key)) and prefix.key[length] == key[length]
            shared = shared_length(prefix.key, key) if is_promising and prefix.state.stretched == stretched else 0
            if shared > length and self._cache.resumable(prefix.state, shared):
                best, length = prefix, shared
        if best is None:
            return None
        if best in self._kept:
            self._kept.remove(best)
            if self._cache.rewinds and length == len(best.key):
                return best.state  # a next turn: no copy is needed, since the state comes back longer
            self._kept.append(best)
        return self._cache.share(best.state, length)

    def put(self, key: np.ndarray, salt: str, state: State) -> None:
        """Keep as much as fits of `state`, which the caller gives up."""
        cache, length = self._cache, outside_spans(key, self._cache.keepable(state))
        if not length or not cache.resumable(state, length):
            return cache.free(state)
        for prefix in [
            prefix for prefix in self._kept if (prefix.salt, prefix.state.stretched) == (salt, state.stretched)
        ]:
            last = min(length, len(prefix.key)) - 1
            shared = shared_length(prefix.key, key[:length]) if prefix.key[last] == key[last] else -1
            if shared == length and (cache.rewinds or shared == len(prefix.key)):
                self._kept.remove(prefix)
                self._kept.append(prefix)
                return cache.free(state)
            if cache.rewinds and shared == len(prefix.key):
                self._drop(prefix)
        cache.keep(state, length)
        self._kept.append(Prefix(key[:length], state, salt))
        while len(self._kept) > MAX_ENTRIES or not cache.may_keep(self.states):
            self.evict()

    def evict(self) -> bool:
        """Drop the least recently used state, if there is one."""
        if not self._kept:
            return False
        self._drop(self._kept[0])
        return True

    def _drop(self, prefix: Prefix) -> None:
        self._kept.remove(prefix)
        self._cache.free(prefix.state)
