"""One sequence's keys and values, in the layout that kernels.py describes."""

from __future__ import annotations

import numpy as np

from triptych.engine.cpu.packing import allocate
from triptych.engine.cpu.tiles import LANES
from triptych.engine.families.decoder import Shape
from triptych.engine.runner import CacheFullError, State

SPARE_TOKENS = 64


class PanelCache(State):
    def __init__(self, shape: Shape, dtype: np.dtype) -> None:
        self._shape = shape
        # [layers x kv heads, keys or values, capacity x head size]
        self.memory = np.empty((shape.layers * shape.kv_heads, 2, 0), dtype)
        self.address = 0
        self.capacity = 0

    @property
    def nbytes(self) -> int:
        return self.memory.nbytes

    def fork(self, length: int) -> PanelCache:
        twin = PanelCache(self._shape, self.memory.dtype)
        twin._refill(self, length, room=length)
        return twin

    def reserve(self, length: int) -> None:
        if length > self.capacity:
            self._refill(self, self.length, room=length)

    def _refill(self, source: PanelCache, length: int, room: int) -> None:
        """Start afresh with room to spare, holding the first `length` tokens of `source`."""
        heads, dim = len(self.memory), self._shape.head_dim
        capacity = -(-(room + room // 4 + SPARE_TOKENS) // LANES) * LANES
        try:
            memory = allocate(heads * 2 * capacity * dim * self.memory.itemsize)
        except OSError as error:
            raise CacheFullError from error
        memory = memory.view(self.memory.dtype).reshape(heads, 2, -1)
        if length:
            keys = -(-length // LANES) * LANES * dim
            memory[:, 0, :keys] = source.memory[:, 0, :keys]
            new, old = (each[:, 1].reshape(heads, dim // LANES, -1) for each in (memory, source.memory))
            new[..., : length * LANES] = old[..., : length * LANES]
        self.memory, self.address, self.capacity, self.length = memory, memory.ctypes.data, capacity, length
