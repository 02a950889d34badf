"""One preallocated cache, shared out as a contiguous run of slots for each sequence.

A CUDA graph needs fixed addresses, and attention over a contiguous run needs no gather or page table.
"""

from __future__ import annotations

import weakref

import torch

from triptych.engine.families.decoder import Shape
from triptych.engine.runner import CacheFullError, State

GRAIN = 128
SPARE_SLOT = 0  # where the rows that pad a batch write


class Pool:
    def __init__(self, shape: Shape, slots: int, dtype: torch.dtype, device: torch.device) -> None:
        size = (shape.layers, slots, 2, shape.kv_heads, shape.head_dim)
        self.memory = torch.zeros(size, dtype=dtype, device=device)
        self.slots = slots
        self._runs: weakref.WeakSet[Run] = weakref.WeakSet()

    def grow(self, run: Run, length: int) -> None:
        """Give `run` room for `length` tokens, with some to spare where there is enough."""
        others = sorted((other for other in self._runs if other is not run), key=lambda other: other.start)
        free = self.slots - 1 - sum(other.capacity for other in others)
        if free < length:
            raise CacheFullError
        capacity = min(length + length // 4 + GRAIN, (free + length) // 2)
        start = self._find_gap(others, capacity)
        if start is None:
            start = self._compact(others, run)
        self._move(run, start)
        run.capacity = capacity
        self._runs.add(run)

    def copy(self, source: int, target: int, length: int) -> None:
        if source == target or not length:
            return
        if abs(source - target) >= length:
            self.memory[:, target : target + length] = self.memory[:, source : source + length]
            return
        for layer in self.memory:  # overlapping, so through a temporary that one layer keeps small
            layer[target : target + length] = layer[source : source + length].clone()

    def _find_gap(self, runs: list[Run], capacity: int) -> int | None:
        starts = [SPARE_SLOT + 1, *(run.start + run.capacity for run in runs)]
        ends = [*(run.start for run in runs), self.slots]
        return next((start for start, end in zip(starts, ends, strict=True) if end - start >= capacity), None)

    def _compact(self, others: list[Run], run: Run) -> int:
        """Push the other runs to the two ends, so that all free slots surround `run`."""
        low, high = SPARE_SLOT + 1, self.slots
        for other in [other for other in others if other.start < run.start]:
            self._move(other, low)
            low += other.capacity
        for other in reversed([other for other in others if other.start >= low]):
            high -= other.capacity
            self._move(other, high)
        return low

    def _move(self, run: Run, start: int) -> None:
        self.copy(run.start, start, run.length)
        run.start = start


class Run(State):
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self.start = pool.slots
        self.capacity = 0

    @property
    def nbytes(self) -> int:
        return self.capacity * self._pool.memory.nbytes // self._pool.slots

    def fork(self, length: int) -> Run:
        twin = Run(self._pool)
        twin.reserve(length)
        self._pool.copy(self.start, twin.start, length)
        twin.length = length
        return twin

    def reserve(self, length: int) -> None:
        if length > self.capacity:
            self._pool.grow(self, length)
