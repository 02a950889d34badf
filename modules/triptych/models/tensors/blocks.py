"""Matrices that are quantized in blocks along each row, whoever quantized them."""

from dataclasses import dataclass
from typing import Literal

import torch


@dataclass(frozen=True)
class Format:
    """How a matrix is stored. With `q` a stored number and `s`, `m` its block's, a weight is, by `scales`:

    "none"    q, a float
    "half"    s * (q - zero), with s in float16
    "halves"  s * q - m, with both in float16
    "bytes"   r * s * (q - m * 2**bits / 256), with both in bytes, and a float32 r for the row
    """

    name: str
    bits: int
    scales: Literal["none", "half", "halves", "bytes"] = "none"
    block: int = 32
    zero: int = 0
    table: tuple[int, ...] = ()  # what each stored number stands for, before `zero` is taken off

    @property
    def bits_a_weight(self) -> float:
        return self.bits + {"none": 0, "half": 16, "halves": 32, "bytes": 16}[self.scales] / self.block


FLOAT32, FLOAT16, BFLOAT16 = Format("float32", 32), Format("float16", 16), Format("bfloat16", 16)
INT8, INT8_BY_32 = Format("int8", 8, "half", 64), Format("int8_by_32", 8, "half")  # these two are signed
# Twice the values of a 4-bit float.
MXFP4 = Format("mxfp4", 4, "half", zero=12, table=tuple(12 + s * v for s in (1, -1) for v in (0, 1, 2, 3, 4, 6, 8, 12)))


@dataclass(frozen=True)
class Blocks:
    format: Format
    quants: torch.Tensor  # [rows, depth], a byte each
    scales: torch.Tensor  # [rows, blocks, 1 or 2]
    row_scales: torch.Tensor | None = None

    def to_float(self) -> torch.Tensor:
        stored, scales = self.format, self.scales.float()
        quants = torch.tensor(stored.table)[self.quants.long()] if stored.table else self.quants
        quants = quants.float().unflatten(1, (-1, stored.block))
        if stored.scales == "half":
            return (scales * (quants - stored.zero)).flatten(1)
        if self.row_scales is None:
            return (scales[..., :1] * quants - scales[..., 1:]).flatten(1)
        zeros = scales[..., 1:] * 2**stored.bits / 256
        return (scales[..., :1] * (quants - zeros)).flatten(1) * self.row_scales[:, None]
