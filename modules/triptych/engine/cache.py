"""A runner's memory for sequences. Whoever schedules asks in tokens; only a cache knows what they cost."""

import math
import weakref
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar


class CacheFullError(Exception):
    """There is no room for more tokens until some state is freed."""


class SystemMemoryError(CacheFullError):
    """The cache is within its budget, but the machine has no memory left."""


@dataclass(frozen=True)
class CacheBudget:
    total: float = math.inf  # bytes of all states, running and kept
    kept: float = math.inf  # of those kept between requests


class State:
    """What a model remembers of one sequence. Only its runner and its cache change it."""

    length = 0
    nbytes = 0
    stretched = False  # computed with the positions of a sequence past the runner's `rope_switch`


StateT = TypeVar("StateT", bound=State)


def most_that_fit(limit: int, fits: Callable[[int], bool]) -> int:
    """Of 0 to `limit` tokens."""
    return bisect_right(range(1, limit + 1), False, key=lambda length: not fits(length))


class Cache(ABC, Generic[StateT]):
    rewinds: bool  # whether a state can be cut back to any length

    def __init__(self, budget: CacheBudget) -> None:
        self.budget = budget
        self._states: weakref.WeakSet[StateT] = weakref.WeakSet()

    @property
    def room(self) -> float:
        return self.budget.total - sum(state.nbytes for state in self._states)

    def new_state(self, stretched: bool = False) -> StateT:
        state = self._blank_state()
        state.stretched = stretched
        self._states.add(state)
        return state

    @abstractmethod
    def reserve(self, state: StateT, length: int) -> None:
        """Make room for `length` tokens in all, or raise `CacheFullError` and change nothing."""

    @abstractmethod
    def holds(self, length: int, copies: int, shared: int) -> bool:
        """Whether `copies` sequences with the same first `shared` tokens can all reach `length`, with no other here."""

    def longest(self, limit: int, copies: int = 1, shared: int = 0) -> int:
        """The most tokens, up to `limit`, that it `holds`. Any thread may ask."""
        return most_that_fit(limit, lambda length: self.holds(length, copies, min(shared, length)))

    def resumable(self, state: StateT, length: int) -> bool:
        """Whether a sequence could go on from the first `length` tokens of `state`."""
        return self.rewinds or length == state.length

    def share(self, state: StateT, length: int) -> StateT:
        """Another state with the first `length` tokens, which must be resumable. May raise `CacheFullError`."""
        twin = self.new_state(state.stretched)
        self._copy(state, twin, length)
        twin.length = length
        return twin

    def take_back(self, state: StateT, length: int) -> None:
        """Forget the drafted tokens after the first `length`."""
        state.length = length

    def free(self, state: StateT) -> None:
        self._states.discard(state)

    def rest(self) -> None:
        """No request is left, so whatever was held ready for the next can go."""

    # Keeping states between requests.

    def keepable(self, state: StateT) -> int:
        """The most of its tokens that could be kept, if nothing else were."""
        fitting = bisect_right(range(1, state.length + 1), self.budget.kept, key=lambda n: self._size(state, n))
        return fitting if self.resumable(state, fitting) else 0

    def outgrows_keeping(self, state: StateT, more: int) -> bool:
        """Whether it could be kept now, but not after `more` tokens."""
        return self._size(state, state.length) <= self.budget.kept < self._size(state, state.length + more)

    def keep(self, state: StateT, length: int) -> None:
        """Cut it to `length` keepable tokens, and to no more memory than may be kept."""
        if length < state.length or state.nbytes > self.budget.kept:
            self._tighten(state, length)
            state.length = length

    def may_keep(self, states: Iterable[StateT]) -> bool:
        return sum(state.nbytes for state in states) <= self.budget.kept

    @abstractmethod
    def _blank_state(self) -> StateT: ...

    @abstractmethod
    def _copy(self, source: StateT, target: StateT, length: int) -> None: ...

    @abstractmethod
    def _tighten(self, state: StateT, length: int) -> None:
        """Give up all room beyond the first `length` tokens."""

    @abstractmethod
    def _size(self, state: StateT, length: int) -> float:
        """The bytes that it would take with `length` tokens and no room to spare."""
