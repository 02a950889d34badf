"""Writes rows of a matrix as the panels that kernels/panels.py describes."""

import torch
from torch.nn.functional import pad

from triptych.engine.cpu.kernels.panels import bit_runs, stride_of
from triptych.engine.cpu.kernels.vectors import LANES
from triptych.engine.families.description import UnsupportedError
from triptych.models.tensors.blocks import BFLOAT16, Blocks, Format


def pack_floats(target: torch.Tensor, weights: torch.Tensor, stored: Format) -> None:
    """`target` is [panels, bytes], and `weights` [rows, depth]."""
    if stored == BFLOAT16:
        pairs = weights.contiguous().view(torch.int32)
        target.view(torch.int32).unflatten(1, (-1, LANES)).copy_(_by_panel(pairs).transpose(1, 2))
        return
    dtype = torch.float16 if stored.bits == 16 else torch.float32
    narrowed = weights.to(dtype)
    if dtype != weights.dtype and narrowed.aminmax()[0].isinf() | narrowed.max().isinf():
        raise UnsupportedError("its weights are too large for float16")
    target.view(dtype).unflatten(1, (-1, LANES)).copy_(_by_panel(narrowed).transpose(1, 2))


def pack_blocks(target: torch.Tensor, blocks: Blocks) -> None:
    stored, strides = blocks.format, blocks.quants.shape[1] // stride_of(blocks.format)
    if blocks.row_scales is not None:
        target[:, -4 * LANES :] = _by_panel(blocks.row_scales[:, None]).flatten(1).view(torch.uint8)
        target = target[:, : -4 * LANES]
    quants = _by_panel(blocks.quants).view(torch.uint8).unflatten(2, (strides, -1))
    words = quants.view(torch.int16) if stored.bits == 8 else _squeezed(quants.view(torch.int32), stored.bits)
    scales = _by_panel(blocks.scales.flatten(1)).unflatten(2, (strides, -1))
    parts = [each.permute(0, 2, 3, 1).contiguous().flatten(2).view(torch.uint8) for each in (words, scales)]
    target.unflatten(1, (strides, -1)).copy_(torch.cat(parts, dim=2))


def _by_panel(rows: torch.Tensor) -> torch.Tensor:
    return (pad(rows, (0, 0, 0, -len(rows) % LANES)) if len(rows) % LANES else rows).unflatten(0, (-1, LANES))


def _squeezed(quads: torch.Tensor, bits: int) -> torch.Tensor:
    """Eight words of four small numbers each, as `bits` words."""
    words = torch.zeros(bits, *quads.shape[:-1], dtype=torch.int32)
    for quad, runs in zip(quads.unbind(-1), bit_runs(bits), strict=True):
        for run in runs:
            words[run.vector] |= (quad >> run.to & 0x01010101 * ((1 << run.size) - 1)) << run.first
    return words.movedim(0, -1)
