"""One preallocated cache, shared out as a contiguous run of slots for each sequence.

A CUDA graph needs fixed addresses, and attention over a contiguous run needs no gather or page table.
"""

from __future__ import annotations

import math

import torch

from triptych.engine.cache import Cache, CacheBudget, CacheFullError, State
from triptych.engine.gpu.network import Network

GRAIN = 128
SPARE_SLOT = 0  # where the rows that pad a batch write


class SlotRun(State):
    start = capacity = 0


class SlotCache(Cache[SlotRun]):
    rewinds = True

    def __init__(self, network: Network, budget: CacheBudget, most_tokens: int) -> None:
        super().__init__(budget)
        slot = (2, network.attention.kv_heads, network.attention.head_dim)
        self._slot_bytes = len(network.decoder.layers) * math.prod(slot) * network.dtype.itemsize
        self.slots = int(min(budget.total / self._slot_bytes, most_tokens + 1))
        self.memory = torch.zeros(
            len(network.decoder.layers), self.slots, *slot, dtype=network.dtype, device=network.device
        )

    def reserve(self, state: SlotRun, length: int) -> None:
        if length > state.capacity:
            self._grow(state, length)

    def _blank_state(self) -> SlotRun:
        run = SlotRun()
        run.start = self.slots
        return run

    def _copy(self, source: SlotRun, target: SlotRun, length: int) -> None:
        self.reserve(target, length)
        self._copy_slots(source.start, target.start, length)

    def _tighten(self, state: SlotRun, length: int) -> None:
        state.capacity, state.nbytes = length, self._size(state, length)

    def _size(self, state: SlotRun, length: int) -> int:
        return length * self._slot_bytes

    def _grow(self, run: SlotRun, length: int) -> None:
        """Give `run` room for `length` tokens, with some to spare where there is enough."""
        others = sorted(
            (each for each in self._states if each is not run and each.capacity), key=lambda each: each.start
        )
        free = self.slots - 1 - sum(other.capacity for other in others)
        if free < length:
            raise CacheFullError
        capacity = min(length + length // 4 + GRAIN, (free + length) // 2)
        start = self._find_gap(others, capacity)
        if start is None:
            start = self._compact(others, run)
        self._move(run, start)
        run.capacity, run.nbytes = capacity, self._size(run, capacity)

    def _copy_slots(self, source: int, target: int, length: int) -> None:
        if source == target or not length:
            return
        if abs(source - target) >= length:
            self.memory[:, target : target + length] = self.memory[:, source : source + length]
            return
        for layer in self.memory:  # overlapping, so through a temporary that one layer keeps small
            layer[target : target + length] = layer[source : source + length].clone()

    def _find_gap(self, runs: list[SlotRun], capacity: int) -> int | None:
        starts = [SPARE_SLOT + 1, *(run.start + run.capacity for run in runs)]
        ends = [*(run.start for run in runs), self.slots]
        return next((start for start, end in zip(starts, ends, strict=True) if end - start >= capacity), None)

    def _compact(self, others: list[SlotRun], run: SlotRun) -> int:
        """Push the other runs to the two ends, so that all free slots surround `run`."""
        low, high = SPARE_SLOT + 1, self.slots
        for other in [other for other in others if other.start < run.start]:
            self._move(other, low)
            low += other.capacity
        for other in reversed([other for other in others if other.start >= low]):
            high -= other.capacity
            self._move(other, high)
        return low

    def _move(self, run: SlotRun, start: int) -> None:
        self._copy_slots(run.start, start, run.length)
        run.start = start
