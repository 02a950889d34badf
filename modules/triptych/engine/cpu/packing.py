"""Weights rearranged, and perhaps quantized, into the panels that the tiles read."""

import mmap
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from triptych.engine.cpu.tiles import BLOCK, BLOCK_BYTES, FLOAT16, FLOAT32, INT8, LANES

STORED_AS = {torch.float32: FLOAT32, torch.float16: FLOAT16, torch.int8: INT8}
PANELS_AT_A_TIME = 16  # keeps the float32 temporaries in cache


def allocate(nbytes: int, huge_pages: bool = True) -> np.ndarray:
    """Zeroed, page-aligned bytes that cost nothing until touched and go back to the system when dropped."""
    private = {"flags": mmap.MAP_PRIVATE} if hasattr(mmap, "MAP_PRIVATE") else {}
    memory = mmap.mmap(-1, max(1, nbytes), **private)
    if huge_pages and hasattr(mmap, "MADV_HUGEPAGE"):
        with suppress(OSError):
            memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, np.uint8)


@dataclass(frozen=True)
class Matrix:
    panels: np.ndarray  # [panels, bytes]
    depth: int
    bias: np.ndarray | None


def pack(groups: list[list[nn.Linear]], dtype: torch.dtype) -> list[Matrix]:
    """Each group of layers as one matrix, all laid end to end in the order that a step reads them."""
    shapes = [(sum(_panel_count(each) for each in group), _panel_bytes(group[0], dtype)) for group in groups]
    memory = allocate(sum(count * size for count, size in shapes))
    matrices = []
    for group, (count, size) in zip(groups, shapes, strict=True):
        panels, memory = memory[: count * size].reshape(count, size), memory[count * size :]
        target = torch.from_numpy(panels)
        for rows in (rows for linear in group for rows in linear.weight.data.split(PANELS_AT_A_TIME * LANES)):
            padded = nn.functional.pad(rows, (0, 0, 0, -len(rows) % LANES)) if len(rows) % LANES else rows
            here, target = target[: len(padded) // LANES], target[len(padded) // LANES :]
            _write(here, padded.unflatten(0, (-1, LANES)), dtype)
        bias = None if group[0].bias is None else torch.cat([each.bias.data for each in group]).float().numpy()
        matrices.append(Matrix(panels, group[0].in_features, bias))
    return matrices


def _panel_count(linear: nn.Linear) -> int:
    return -(-linear.out_features // LANES)


def _panel_bytes(linear: nn.Linear, dtype: torch.dtype) -> int:
    depth = linear.in_features
    return depth // BLOCK * BLOCK_BYTES if dtype == torch.int8 else depth * LANES * dtype.itemsize


def _write(target: torch.Tensor, weights: torch.Tensor, dtype: torch.dtype) -> None:
    """`weights` is [panels, LANES, depth]."""
    if dtype != torch.int8:
        target.view(dtype).unflatten(1, (-1, LANES)).copy_(weights.transpose(1, 2))
        return
    blocks = weights.float().unflatten(2, (-1, BLOCK))
    scales = (blocks.abs().amax(-1, keepdim=True) / 127).half().clamp(min=2**-24)
    rounded = (blocks / scales).round_().clamp_(-127, 127).to(torch.int8)
    target = target.view(torch.int16).unflatten(1, (-1, BLOCK // 2 + 1, LANES))  # a pair of weights is one int16
    target[:, :, :-1] = rounded.view(torch.int16).permute(0, 2, 3, 1)
    target[:, :, -1] = scales.view(torch.int16).squeeze(-1).transpose(1, 2)
