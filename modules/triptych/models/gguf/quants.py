"""GGUF's block types as the formats that the kernels read, each weight keeping its own number."""

from collections.abc import Callable
from contextlib import suppress

import gguf
import numpy as np
import torch
from gguf import GGMLQuantizationType as Type

from triptych.models.tensors.blocks import INT8_BY_32, MXFP4, Blocks, Format

FLOATS = {Type.F32: torch.float32, Type.F16: torch.float16, Type.BF16: torch.bfloat16}
Q4_0, Q5_0 = Format("q4_0", 4, "half", zero=8), Format("q5_0", 5, "half", zero=16)
Q4_1, Q5_1 = Format("q4_1", 4, "halves"), Format("q5_1", 5, "halves")
Q2_K, Q3_K = Format("q2_k", 4, "halves", block=16), Format("q3_k", 4, "half", block=16, zero=4)
Q6_K = Format("q6_k", 6, "half", block=16, zero=32)
# IQ4's levels span 240, and a table holds 0 to 127. On this grid they move less than rounding to 8 bits would.
IQ4_STEP, IQ4_ZERO = 1.975, 64
IQ4_LEVELS = tuple(round(level / IQ4_STEP) + IQ4_ZERO for level in gguf.quants.IQ4_NL.kvalues)
IQ4 = Format("iq4", 4, "half", zero=IQ4_ZERO, table=IQ4_LEVELS)

# Each function below takes [blocks, bytes], and gives the numbers, the scales and any minimums, in a row's order.
Fields = tuple[np.ndarray, ...]


def _unpacked(packed: np.ndarray, bits: int, run: int) -> np.ndarray:
    """Each `run` bytes hold that many numbers in their lowest bits, the next as many above those, and so on."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    return (packed.reshape(len(packed), -1, 1, run) >> shifts & (1 << bits) - 1).reshape(len(packed), -1)


def _half(blocks: np.ndarray, at: int) -> np.ndarray:
    return blocks[:, at : at + 2].view(np.float16).astype(np.float32)


def _five_bits(packed: np.ndarray) -> np.ndarray:
    return _unpacked(packed[:, 4:], 4, 16) | np.unpackbits(packed[:, :4], axis=1, bitorder="little") << 4


def _q2_k(blocks: np.ndarray) -> Fields:
    both = blocks[:, :16]
    return _unpacked(blocks[:, 16:80], 2, 32), _half(blocks, 80) * (both & 15), _half(blocks, 82) * (both >> 4)


def _q3_k(blocks: np.ndarray) -> Fields:
    scales = _unpacked(blocks[:, 96:104], 4, 8) | _unpacked(blocks[:, 104:108], 2, 4) << 4
    numbers = _unpacked(blocks[:, 32:96], 2, 32) | _unpacked(blocks[:, :32], 1, 32) << 2
    return numbers, _half(blocks, 108) * (scales.view(np.int8) - 32)


def _q4_k(blocks: np.ndarray) -> Fields:
    scales, minimums = gguf.quants.Q4_K.get_scale_min(blocks[:, 4:16])
    return _unpacked(blocks[:, -128:], 4, 32), _half(blocks, 0) * scales, _half(blocks, 2) * minimums


def _q5_k(blocks: np.ndarray) -> Fields:
    low, scales, minimums = _q4_k(blocks)
    return low | _unpacked(blocks[:, 16:48], 1, 32) << 4, scales, minimums


def _q6_k(blocks: np.ndarray) -> Fields:
    numbers = _unpacked(blocks[:, :128], 4, 64) | _unpacked(blocks[:, 128:192], 2, 32) << 4
    return numbers, _half(blocks, 208) * blocks[:, 192:208].view(np.int8)


def _iq4_xs(blocks: np.ndarray) -> Fields:
    scales = _unpacked(blocks[:, 4:8], 4, 1) | _unpacked(blocks[:, 2:4], 2, 1) << 4
    return _unpacked(blocks[:, 8:], 4, 16), IQ4_STEP * _half(blocks, 0) * (scales.view(np.int8) - 32)


KEPT: dict[Type, tuple[Format, Callable[[np.ndarray], Fields]]] = {
    Type.Q4_0: (Q4_0, lambda blocks: (_unpacked(blocks[:, 2:], 4, 16), _half(blocks, 0))),
    Type.Q4_1: (Q4_1, lambda blocks: (_unpacked(blocks[:, 4:], 4, 16), _half(blocks, 0), -_half(blocks, 2))),
    Type.Q5_0: (Q5_0, lambda blocks: (_five_bits(blocks[:, 2:]), _half(blocks, 0))),
    Type.Q5_1: (Q5_1, lambda blocks: (_five_bits(blocks[:, 4:]), _half(blocks, 0), -_half(blocks, 2))),
    Type.Q8_0: (INT8_BY_32, lambda blocks: (blocks[:, 2:].view(np.int8), _half(blocks, 0))),
    Type.Q2_K: (Q2_K, _q2_k),
    Type.Q3_K: (Q3_K, _q3_k),
    Type.Q4_K: (Q4_1, _q4_k),
    Type.Q5_K: (Q5_1, _q5_k),
    Type.Q6_K: (Q6_K, _q6_k),
    Type.IQ4_NL: (IQ4, lambda blocks: (_unpacked(blocks[:, 2:], 4, 16), IQ4_STEP * _half(blocks, 0))),
    Type.IQ4_XS: (IQ4, _iq4_xs),
    Type.MXFP4: (MXFP4, lambda blocks: (_unpacked(blocks[:, 1:], 4, 16), np.exp2(blocks[:, :1] - 128.0))),
}


def is_readable(kind: Type) -> bool:
    with suppress(NotImplementedError):
        gguf.dequantize(np.zeros(gguf.GGML_QUANT_SIZES[kind][1], np.uint8), kind)
        return True
    return False


def served_format(kind: Type) -> Format | None:
    return None if kind in FLOATS else KEPT[kind][0] if kind in KEPT else INT8_BY_32


def as_floats(rows: np.ndarray, kind: Type) -> torch.Tensor:
    """`rows` is [rows, bytes]."""
    if kind in FLOATS:
        return torch.from_numpy(rows).view(FLOATS[kind])
    return torch.from_numpy(gguf.dequantize(rows, kind))


def as_blocks(rows: np.ndarray, kind: Type) -> Blocks:
    """For a type in `KEPT`."""
    stored, split = KEPT[kind]
    with np.errstate(invalid="ignore", over="ignore"):  # in a damaged file, which the caller reports
        numbers, *scales = split(rows.reshape(-1, gguf.GGML_QUANT_SIZES[kind][1]))
    halves = torch.from_numpy(np.stack(scales, axis=-1)).half().view(len(rows), -1, len(scales))
    return Blocks(stored, torch.from_numpy(np.ascontiguousarray(numbers)).view(len(rows), -1), halves)


def widened(weights: torch.Tensor) -> Blocks:
    groups = weights.float().unflatten(1, (-1, INT8_BY_32.block))
    steps = (groups.abs().amax(-1, keepdim=True) / 127).half().clamp(min=2**-24)
    return Blocks(INT8_BY_32, (groups / steps).round().clamp(-127, 127).to(torch.int8).flatten(1), steps)
