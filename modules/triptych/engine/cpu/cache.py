"""Each sequence's keys, values and recurrent states, in one allocation that is replaced as it grows."""

from __future__ import annotations

import numpy as np

from triptych.engine.cache import Cache, CacheBudget, CacheFullError, State, SystemMemoryError
from triptych.engine.cpu.allocation import allocate
from triptych.engine.cpu.layout import StateLayout

SPARE_TOKENS = 64
MOST_RECYCLED_BYTES = 256 << 20


class PanelState(State):
    memory = np.empty(0, np.uint8)
    address = capacity = 0
    reached = 0  # the most tokens that it has held, drafts too: rings have lost what came long before
    settled = 0  # the tokens in its delta-rule states


class PanelCache(Cache[PanelState]):
    def __init__(self, layout: StateLayout, budget: CacheBudget, context: int) -> None:
        super().__init__(budget)
        self.rewinds = not (layout.ring or layout.fixed_bytes)
        self._layout = layout
        self._context = context
        self._recycled: list[np.ndarray] = []  # fresh pages cost a short request more than its arithmetic does

    def reserve(self, state: PanelState, length: int) -> None:
        if length > state.capacity:
            self._refill(state, state, state.length, self._capacity_for(length, self.room + state.nbytes))

    def holds(self, length: int, copies: int, shared: int) -> bool:
        """Nothing is shared. The last to grow finds that the others have taken their spare room."""
        tight, roomy = (self._layout.rounded(length + spare) for spare in (0, self._spare(length)))
        return self._layout.nbytes(tight) + (copies - 1) * self._layout.nbytes(roomy) <= self.budget.total

    def resumable(self, state: PanelState, length: int) -> bool:
        return length >= self._layout.earliest_resumable(state.reached, state.settled)

    def free(self, state: PanelState) -> None:
        super().free(state)
        if 0 < len(state.memory) <= min(self.room, MOST_RECYCLED_BYTES) - sum(map(len, self._recycled)):
            self._recycled.append(state.memory)
        state.memory, state.address, state.capacity = PanelState.memory, 0, 0

    def rest(self) -> None:
        self._recycled.clear()

    def _blank_state(self) -> PanelState:
        return PanelState()

    def _copy(self, source: PanelState, target: PanelState, length: int) -> None:
        self._refill(source, target, length, self._capacity_for(length, self.room))

    def _tighten(self, state: PanelState, length: int) -> None:
        self._refill(state, state, length, self._layout.rounded(length))

    def _size(self, state: PanelState, length: int) -> int:
        return self._layout.nbytes(self._layout.rounded(length))

    def _spare(self, length: int) -> int:
        return max(0, min(length // 4 + SPARE_TOKENS, self._context - length))

    def _capacity_for(self, length: int, room: float) -> int:
        """With some to spare where there is enough."""
        spare = self._spare(length)
        while self._layout.nbytes(capacity := self._layout.rounded(length + spare)) > room:
            if not spare:
                raise CacheFullError
            spare //= 2
        return capacity

    def _zeroed(self, nbytes: int) -> np.ndarray:
        for at, memory in enumerate(self._recycled):
            if len(memory) == nbytes:
                memory.fill(0)
                return self._recycled.pop(at)
        del self._recycled[:1]
        return allocate(nbytes)

    def _refill(self, source: PanelState, target: PanelState, length: int, capacity: int) -> None:
        """Give `target` new memory that holds the first `length` tokens of `source`."""
        try:
            memory = self._zeroed(self._layout.nbytes(capacity))
        except (OSError, MemoryError) as error:
            raise SystemMemoryError from error
        if length:
            self._layout.copy(source.memory, source.capacity, memory, capacity, length)
        target.memory, target.address, target.nbytes, target.capacity = (
            memory,
            memory.ctypes.data,
            len(memory),
            capacity,
        )
        target.reached, target.settled = source.reached, source.settled
