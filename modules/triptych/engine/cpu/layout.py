"""Where each layer's part of a state lies: recurrent layers first, then window layers, then those that see all."""

from dataclasses import dataclass

import numpy as np

from triptych.engine.cpu.kernels.attention import RING_GRAIN
from triptych.engine.cpu.kernels.recurrent import HISTORY
from triptych.engine.cpu.kernels.vectors import LANES
from triptych.engine.families.description import Attention

COPIED_WHOLE = 16 << 20  # bytes, which one call copies sooner than a call for each layer copies their used part


@dataclass
class Region:
    attention: Attention
    windowed: bool
    before: int  # bytes a token of the earlier layers of its kind
    token_bytes: int


class StateLayout:
    """Filled in while a plan is made. `rows` is the most tokens that a step writes before it reads any."""

    def __init__(self, dtype: type, rows: int) -> None:
        self.dtype = np.dtype(dtype)
        self.fixed_bytes = self.ring = 0
        self._rows = rows
        self._regions: list[Region] = []
        self._token_bytes = {True: 0, False: 0}  # of window layers, and of the others
        self._window = self._taps = 0

    def add_attention(self, attention: Attention, window: int) -> Region:
        size = 2 * attention.kv_heads * attention.head_dim * self.dtype.itemsize
        self._regions.append(Region(attention, bool(window), self._token_bytes[bool(window)], size))
        self._token_bytes[bool(window)] += size
        if window > self._window:
            self._window, self.ring = window, -(-(window + self._rows) // RING_GRAIN) * RING_GRAIN
        return self._regions[-1]

    def add_recurrent(self, history_width: int, taps: int, state_size: int = 0) -> int:
        start, self._taps = self.fixed_bytes, max(self._taps, taps)
        self.fixed_bytes += 4 * (HISTORY * history_width + state_size)
        return start

    def place_of(self, region: Region) -> dict[str, int]:
        """Once every layer is in."""
        ring, full = (region.before, 0) if region.windowed else (self._token_bytes[True], region.before)
        return {"start": self.fixed_bytes, "before_a_ring_token": ring, "before_a_token": full}

    def rounded(self, length: int) -> int:
        return -(-length // LANES) * LANES

    def nbytes(self, capacity: int) -> int:
        return (
            self.fixed_bytes + self._token_bytes[True] * min(self.ring, capacity) + self._token_bytes[False] * capacity
        )

    def earliest_resumable(self, reached: int, settled: int) -> int:
        """The least length for whose next token the rings still hold all that is needed."""
        for_windows = reached - self.ring + self._window - 1 if 0 < self.ring < reached else 0
        for_convolutions = reached - HISTORY + self._taps - 1 if self._taps and reached > HISTORY else 0
        return max(settled, for_windows, for_convolutions)

    def copy(self, source: np.ndarray, old_capacity: int, target: np.ndarray, capacity: int, length: int) -> None:
        if old_capacity == capacity and len(source) <= COPIED_WHOLE:
            target[:] = source
            return
        target[: self.fixed_bytes] = source[: self.fixed_bytes]
        for region in self._regions:
            old, new = self._heads(source, old_capacity, region), self._heads(target, capacity, region)
            dim = region.attention.head_dim
            tokens = min(self.rounded(length), old.shape[-1] // dim)
            new[:, 0, : tokens * dim] = old[:, 0, : tokens * dim]
            old_values, new_values = (each[:, 1].reshape(len(each), dim // LANES, -1) for each in (old, new))
            new_values[..., : tokens * LANES] = old_values[..., : tokens * LANES]

    def _heads(self, memory: np.ndarray, capacity: int, region: Region) -> np.ndarray:
        """[key-value heads, keys or values, positions x head size]."""
        place, ring = self.place_of(region), min(self.ring, capacity)
        start = place["start"] + place["before_a_ring_token"] * ring + place["before_a_token"] * capacity
        size = region.token_bytes * (ring if region.windowed else capacity)
        return memory[start : start + size].view(self.dtype).reshape(region.attention.kv_heads, 2, -1)
