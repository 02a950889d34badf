"""A matrix as a GPU holds it.

A quantized row holds its numbers' lowest 4 or 8 bits, their higher bits, its blocks' scales, and last its own scale.
So rows of one format can be cut apart and laid end to end.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import NamedTuple

import torch

from triptych.models.tensors.blocks import Blocks, Format

UNITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32}  # by bits: the type that holds eight numbers
SIGNED_ZERO = 128  # 8-bit numbers come signed, and are stored with this added


class Planes(NamedTuple):
    """Views of quantized rows."""

    low: torch.Tensor
    high: torch.Tensor
    scales: torch.Tensor
    row_scales: torch.Tensor


@dataclass(frozen=True, eq=False)
class DeviceMatrix:
    data: torch.Tensor  # [rows, depth] of floats, or [rows, bytes]. Experts lie one after another
    depth: int
    format: Format | None = None  # None for floats
    experts: int = 1

    @property
    def rows(self) -> int:
        """Of each expert."""
        return len(self.data) // self.experts

    @functools.cached_property
    def planes(self) -> Planes:
        assert self.format
        sizes = _plane_bytes(self.format, self.depth)
        low, high, scales, _, last = self.data.split([*sizes, self.data.shape[1] - sum(sizes) - 4, 4], dim=1)
        kind = torch.uint8 if self.format.scales == "bytes" else torch.float16
        if self.format.bits < 8:
            low, high = low.view(UNITS[4]), high.view(UNITS.get(self.format.bits - 4, torch.uint8))
        return Planes(low, high, scales.view(kind), last.view(torch.float32))

    @functools.cached_property
    def table(self) -> torch.Tensor | None:
        return (
            torch.tensor(self.format.table, device=self.data.device).int()
            if self.format and self.format.table
            else None
        )

    def write(self, start: int, blocks: Blocks) -> None:
        stored, rows = blocks.format, slice(start, start + len(blocks.quants))
        quants = blocks.quants.to(self.data.device).int() + SIGNED_ZERO * (stored.bits == 8)
        low, high, scales, row_scales = (plane[rows] for plane in self.planes)
        low.copy_(quants if stored.bits == 8 else _packed(quants & 15, 4))
        if high.numel():
            high.copy_(_packed(quants >> 4, stored.bits - 4))
        scales.copy_(blocks.scales.flatten(1))
        if blocks.row_scales is not None:
            row_scales.copy_(blocks.row_scales[:, None])

    def read(self, rows: torch.Tensor | slice) -> torch.Tensor:
        """As float32."""
        if not (stored := self.format):
            return self.data[rows].float()
        low, high, scales, row_scales = (plane[rows] for plane in self.planes)
        quants = low.int() if stored.bits == 8 else _unpacked(low, 4)
        if high.numel():
            quants |= _unpacked(high, stored.bits - 4) << 4
        quants = quants - SIGNED_ZERO * (stored.bits == 8) if self.table is None else self.table[quants]
        scales = scales.unflatten(1, (self.depth // stored.block, -1))
        plain = Format(stored.name, stored.bits, stored.scales, stored.block, stored.zero)
        return Blocks(plain, quants, scales, row_scales[:, 0] if stored.scales == "bytes" else None).to_float()


def row_bytes(stored: Format, depth: int) -> int:
    return -(-(sum(_plane_bytes(stored, depth)) + 4) // 16) * 16


def _plane_bytes(stored: Format, depth: int) -> list[int]:
    low = 8 if stored.bits == 8 else 4
    return [
        depth * low // 8,
        depth * (stored.bits - low) // 8,
        depth // stored.block * (2 + 2 * (stored.scales == "halves")),
    ]


def _packed(numbers: torch.Tensor, bits: int) -> torch.Tensor:
    shifts = torch.arange(0, 8 * bits, bits, dtype=torch.int32, device=numbers.device)
    return (numbers.unflatten(1, (-1, 8)) << shifts).sum(-1, dtype=torch.int32)


def _unpacked(units: torch.Tensor, bits: int) -> torch.Tensor:
    shifts = torch.arange(0, 8 * bits, bits, dtype=torch.int32, device=units.device)
    return (units[..., None].int() >> shifts & (1 << bits) - 1).flatten(1)
