"""The inner loops of every matrix product, written as LLVM IR so that sums stay in registers.

A tile is one panel times up to `TILE_ROWS` rows of activations: 12 of AVX2's 16 vector registers. Every output is
summed in the same order whatever the tile's height, so a row's result does not depend on what it is batched with.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from llvmlite import ir
from numba.core import cgutils

from triptych.engine.cpu.kernels.panels import AS_SHORTS, BlockReader, input_form, stride_bytes, stride_of
from triptych.engine.cpu.kernels.vectors import (
    BYTE,
    FLOAT,
    FLOATS,
    INT,
    INTS,
    LANES,
    LONG,
    QUADS,
    SHORTS,
    Value,
    Vectors,
)
from triptych.models.tensors.blocks import Format

TILE_ROWS = 6
CACHE_LINE = 64
PAIRS_A_TURN = 4


@dataclass
class Tile:
    """Emits outputs[height, LANES] (+)= scale * inputs[height, depth] @ panel[depth, LANES]."""

    code: Vectors
    stored: Format
    inputs: Value
    input_stride: Value
    panel: Value
    depth: Value
    ahead: Value  # memory to prefetch, ...
    ahead_step: Value  # ... and how far that moves for each unit of depth, in 1/16 bytes
    outputs: Value
    output_stride: Value
    accumulate: Value
    scale: Value

    def emit(self, height: int) -> None:
        code, builder, stored = self.code, self.code.builder, self.stored
        rows = [code.offset(self.inputs, row, self.input_stride) for row in range(height)]
        totals = [cgutils.alloca_once_value(builder, FLOATS(None)) for _ in rows]
        add = self._add_floats if stored.bits > 8 else self._add_bytes if stored.bits == 8 else self._add_nibbles
        strides = builder.udiv(self.depth, LONG(stride_of(stored)))
        with cgutils.for_range(builder, strides) as loop:
            reader = BlockReader(code, stored, code.offset(self.panel, loop.index, stride_bytes(stored)))
            add(reader, builder.mul(loop.index, LONG(stride_of(stored))), list(zip(rows, totals, strict=True)))

        scale = code.splat(self.scale)
        if stored.scales == "bytes":
            scale = builder.fmul(scale, code.load(FLOATS, code.offset(self.panel, strides, stride_bytes(stored))))
        for index, (row, total) in enumerate(zip(rows, totals, strict=True)):
            result = builder.fmul(builder.load(total), scale)
            if input_form(stored) == AS_SHORTS:
                result = builder.fmul(result, code.splat(code.load(FLOAT, code.offset(row, self.depth, 2))))
            target = code.pointer(FLOATS, code.offset(self.outputs, index, self.output_stride))
            added = builder.fadd(result, builder.load(target, align=1))
            builder.store(builder.select(builder.icmp_signed("!=", self.accumulate, LONG(0)), added, result), target, 1)

    def _add_floats(self, reader: BlockReader, first: Value, rows: list[tuple[Value, Value]]) -> None:
        code = self.code
        self._prefetch(first, stride_bytes(self.stored))
        for step in range(stride_of(self.stored)):
            weights = reader.floats(step)
            for row, total in rows:
                self._add(total, weights, code.splat(code.load(FLOAT, code.offset(row, first, 4), 4 * step)))

    def _add_bytes(self, reader: BlockReader, first: Value, rows: list[tuple[Value, Value]]) -> None:
        code, builder = self.code, self.code.builder
        sums = [cgutils.alloca_once_value(builder, INTS(None)) for _ in rows]
        with cgutils.for_range(builder, LONG(stride_of(self.stored) // (2 * PAIRS_A_TURN))) as turn:
            depth = code.offset(first, turn.index, 2 * PAIRS_A_TURN)
            self._prefetch(depth, 2 * LANES * PAIRS_A_TURN)
            for step in range(PAIRS_A_TURN):
                weights = reader.pairs(code.offset(LONG(step), turn.index, PAIRS_A_TURN))
                for (row, _), partial in zip(rows, sums, strict=True):
                    pair = code.splat(code.load(INT, code.offset(row, depth, 2), 4 * step))
                    products = code.dot_pairs(weights, builder.bitcast(pair, SHORTS))
                    builder.store(code.pinned(builder.add(builder.load(partial), products)), partial)
        scales, _ = reader.scale_and_minimum()
        for (_, total), partial in zip(rows, sums, strict=True):
            self._add(total, builder.sitofp(builder.load(partial), FLOATS), scales)

    def _add_nibbles(self, reader: BlockReader, first: Value, rows: list[tuple[Value, Value]]) -> None:
        code, builder, size = self.code, self.code.builder, self.stored.block
        self._prefetch(first, stride_bytes(self.stored))
        largest = max(self.stored.table, default=2**self.stored.bits - 1)

        def inputs(quad: int) -> Iterator[Value]:
            for row, _ in rows:
                yield builder.bitcast(code.splat(code.load(INT, builder.add(row, first), 4 * quad)), QUADS)

        for block in range(32 // size):
            quads = range(block * size // 4, (block + 1) * size // 4)
            sums = code.dot_quads(((reader.quad(quad), inputs(quad)) for quad in quads), largest)
            scales, minimums = reader.scale_and_minimum(block)
            lowered, index = builder.fneg(minimums), builder.add(builder.udiv(first, LONG(size)), LONG(block))
            for (row, total), dots in zip(rows, sums, strict=True):
                facts = code.offset(builder.add(row, self.depth), index, 8)
                input_scale, input_sum = (code.splat(code.load(FLOAT, facts, place)) for place in (0, 4))
                self._add(total, builder.sitofp(dots, FLOATS), builder.fmul(scales, input_scale))
                self._add(total, lowered, input_sum)

    def _add(self, total: Value, first: Value, second: Value) -> None:
        self.code.builder.store(self.code.multiply_add(first, second, self.code.builder.load(total)), total)

    def _prefetch(self, depth: Value, nbytes: int) -> None:
        code, builder = self.code, self.code.builder
        moved = builder.add(self.ahead, builder.lshr(builder.mul(depth, self.ahead_step), LONG(4)))
        for line in range(0, nbytes, CACHE_LINE):
            code.call("llvm.prefetch.p0", ir.VoidType(), code.pointer(BYTE, moved, line), INT(0), INT(3), INT(1))


def emit_unpacking(code: Vectors, stored: Format, panel: Value, depth: Value, target: Value, stride: Value) -> None:
    """target[depth, LANES] = the panel's weights, as floats."""
    builder = code.builder
    strides = builder.udiv(depth, LONG(stride_of(stored)))
    with cgutils.for_range(builder, strides) as loop:
        reader = BlockReader(code, stored, code.offset(panel, loop.index, stride_bytes(stored)))
        if stored.bits > 8:
            rows = [reader.floats(step) for step in range(stride_of(stored))]
        else:
            if stored.bits < 8:
                groups = [reader.quad(at) for at in range(8)]
            else:
                groups = [reader.pairs(LONG(at)) for at in range(stored.block // 2)]
            size = groups[0].type.count // LANES
            numbers = [code.shuffle(group, range(at, size * LANES, size)) for group in groups for at in range(size)]
            scales = [reader.scale_and_minimum(block) for block in range(len(numbers) // stored.block)]
            rows = []
            for step, number in enumerate(numbers):
                scale, minimum = scales[step // stored.block]
                rows.append(builder.fsub(builder.fmul(builder.sitofp(number, FLOATS), scale), minimum or FLOATS(None)))
        if stored.scales == "bytes":
            row_scales = code.load(FLOATS, code.offset(panel, strides, stride_bytes(stored)))
            rows = [builder.fmul(row, row_scales) for row in rows]
        first = code.offset(target, builder.mul(loop.index, LONG(len(rows))), stride)
        for step, row in enumerate(rows):
            builder.store(row, code.pointer(FLOATS, code.offset(first, step, stride)), 1)
