"""How a matrix lies in memory: as panels of `LANES` outputs, each of which is read from start to end.

floats       [depth][LANES]
bfloat16     [depth / 2][LANES][2], for the matrix unit
8 bits       blocks of [block / 2][LANES][2] weights, then their scales
2 to 6 bits  blocks of 32, as eight quads of [LANES][4] weights, which `bit_runs` fits into `bits` vectors of bytes.
             Their scales follow, and a row's own scale ends the panel.

Scales are [scale or minimum][LANES], for each block of the format in turn.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

from llvmlite import ir
from numba import types

from triptych.engine.cpu.kernels.vectors import BYTE, FLOATS, HALVES, INTS, LANES, QUADS, SHORTS, Value, Vectors
from triptych.models.tensors.blocks import BFLOAT16, Format

# rows, inputs, their stride, the first panel, its bytes, depth, outputs, their stride, accumulate, scale, and then how
# many panels, and how many panels apart
MATMUL_SIGNATURE = types.void(*[types.int64] * 9, types.float32, types.int64, types.int64)

# How a matmul wants its inputs. Otherwise they are int8 in blocks of that many, then each block's scale and sum.
AS_FLOATS, AS_SHORTS = 0, 1  # the second: int16, then the row's scale, so that a row's outliers cost nothing
AS_HALVES = -1  # bfloat16, and halfway to the next row as many more, of what those left over


class BitRun(NamedTuple):
    """`size` bits of each weight, from bit `to` on, lie in the bytes of `vector`, from bit `first` on."""

    vector: int
    first: int
    size: int
    to: int


def input_form(stored: Format) -> int:
    if stored == BFLOAT16:
        return AS_HALVES
    return AS_FLOATS if stored.bits > 8 else AS_SHORTS if stored.bits == 8 else stored.block


def stride_of(stored: Format) -> int:
    """The depth that a loop covers at a time."""
    return 4 if stored.bits > 8 else max(32, stored.block)


def stride_bytes(stored: Format) -> int:
    return int(stride_of(stored) * LANES * stored.bits_a_weight) // 8


def panel_bytes(stored: Format, depth: int) -> int:
    return depth // stride_of(stored) * stride_bytes(stored) + 4 * LANES * (stored.scales == "bytes")


@functools.cache
def bit_runs(bits: int) -> list[list[BitRun]]:
    """Where each quad lies. The first take a vector's low bits, and need only a mask; the rest fill the gaps."""
    runs = [[BitRun(vector, 0, bits, 0)] for vector in range(bits)]
    vector, first = 0, bits
    while len(runs) < 8:
        runs.append([])
        while (to := sum(run.size for run in runs[-1])) < bits:
            runs[-1].append(BitRun(vector, first, size := min(bits - to, 8 - first), to))
            vector, first = (vector, first + size) if first + size < 8 else (vector + 1, bits)
    return runs


@dataclass
class BlockReader:
    """Emits the loads of one stride of a panel, which starts at `address`."""

    code: Vectors
    stored: Format
    address: Value

    @staticmethod
    def stride_bytes(stored: Format) -> int:
        return stride_bytes(stored)

    def floats(self, step: int) -> Value:
        if self.stored == BFLOAT16:
            builder, pairs = self.code.builder, self.code.load(INTS, self.address, 4 * LANES * (step // 2))
            own = builder.and_(pairs, INTS(-1 << 16)) if step % 2 else builder.shl(pairs, INTS(16))
            return builder.bitcast(own, FLOATS)
        if self.stored.bits == 32:
            return self.code.load(FLOATS, self.address, 4 * LANES * step)
        return self.code.builder.fpext(self.code.load(HALVES, self.address, 2 * LANES * step), FLOATS)

    def pairs(self, index: Value) -> Value:
        return self.code.load(ir.VectorType(BYTE, 2 * LANES), self.code.offset(self.address, index, 2 * LANES))

    def quad(self, index: int) -> Value:
        """One of a stride's eight."""
        code = self.code
        numbers = functools.reduce(code.builder.or_, (self._bits(*run) for run in bit_runs(self.stored.bits)[index]))
        return code.look_up(self.stored.table, numbers) if self.stored.table else numbers

    def scale_and_minimum(self, block: int = 0) -> tuple[Value, Value | None]:
        """A weight is scale * number - minimum."""
        code, builder, stored = self.code, self.code.builder, self.stored
        start = stride_of(stored) * LANES * stored.bits // 8
        if stored.scales == "bytes":
            both = (code.load(ir.VectorType(BYTE, LANES), self.address, start + at) for at in (0, LANES))
            scale, zero = (builder.uitofp(each, FLOATS) for each in both)
            return scale, builder.fmul(builder.fmul(scale, zero), FLOATS(2**stored.bits / 256))

        def half(index: int) -> Value:
            return builder.fpext(code.load(HALVES, self.address, start + 2 * LANES * index), FLOATS)

        if stored.scales == "halves":
            return half(2 * block), half(2 * block + 1)
        return (scale := half(block)), builder.fmul(scale, FLOATS(float(stored.zero))) if stored.zero else None

    def _bits(self, vector: int, first: int, count: int, to: int) -> Value:
        """Shifted as 16-bit words, since x86 cannot shift bytes; the mask drops what crosses over."""
        builder, words = self.code.builder, self.code.load(SHORTS, self.address, 4 * LANES * vector)
        shift = builder.lshr if first > to else builder.shl
        moved = builder.bitcast(shift(words, SHORTS(abs(first - to))), QUADS)
        return builder.and_(moved, QUADS((1 << count) - 1 << to))


class WidenedReader(BlockReader):
    """Of a panel of under 8 bits that has been widened, for many rows, to a byte a weight and float32 scales."""

    @staticmethod
    def stride_bytes(stored: Format) -> int:
        return 4 * LANES * (8 + 2 * 32 // stored.block)

    def quad(self, index: int) -> Value:
        return self.code.load(QUADS, self.address, 4 * LANES * index)

    def scale_and_minimum(self, block: int = 0) -> tuple[Value, Value | None]:
        scale, minimum = (self.code.load(FLOATS, self.address, 4 * LANES * (at + 2 * block)) for at in (8, 9))
        return scale, minimum
