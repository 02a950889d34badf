"""The two inner loops behind every matrix product, written as LLVM IR so that sums stay in registers.

A matrix is stored as panels of `LANES` output columns, each read from start to end. A tile is one panel
times up to `TILE_ROWS` rows of activations: 12 of AVX2's 16 vector registers. Every output is summed in the
same order whatever the tile's height, so a row's result does not depend on what it is batched with.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 16
TILE_ROWS = 6

# How a panel's values are stored. A float panel is [depth][LANES].
FLOAT32, FLOAT16, INT8 = range(3)
# An int8 panel is a run of blocks: [BLOCK / 2][LANES][2] weights, then a float16 scale for each column.
BLOCK = 64
BLOCK_BYTES = BLOCK * LANES + 2 * LANES

Value = Any
BYTE, SHORT, INT, LONG = (ir.IntType(bits) for bits in (8, 16, 32, 64))
FLOATS, HALVES, INTS = (ir.VectorType(lane, LANES) for lane in (ir.FloatType(), ir.HalfType(), INT))
UNROLL = 4


@dataclass
class Tile:
    """Emits one tile's code. The arguments are addresses and byte counts, all 64-bit integers."""

    builder: ir.IRBuilder
    inputs: Value
    input_stride: Value
    panel: Value
    depth: Value
    ahead: Value  # memory to prefetch, ...
    ahead_step: Value  # ... and how far that moves for each unit of depth, in 1/16 bytes

    def load(self, kind: ir.Type, base: Value, offset: Value | int = 0) -> Value:
        return self.builder.load(self.pointer(kind, base, offset), align=1)

    def pointer(self, kind: ir.Type, base: Value, offset: Value | int = 0) -> Value:
        start = self.builder.inttoptr(base, BYTE.as_pointer())
        moved = self.builder.gep(start, [LONG(offset) if isinstance(offset, int) else offset])
        return self.builder.bitcast(moved, kind.as_pointer())

    def offset(self, base: Value, index: Value | int, step: Value | int) -> Value:
        index, step = (LONG(each) if isinstance(each, int) else each for each in (index, step))
        return self.builder.add(base, self.builder.mul(index, step))

    def shuffle(self, vector: Value, lanes: list[int]) -> Value:
        return self.builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(INT, len(lanes)), lanes))

    def splat(self, scalar: Value) -> Value:
        single = self.builder.insert_element(ir.VectorType(scalar.type, 1)(ir.Undefined), scalar, INT(0))
        return self.shuffle(single, [0] * LANES)

    def call(self, name: str, returns: ir.Type, *arguments: Value) -> Value:
        signature = ir.FunctionType(returns, [argument.type for argument in arguments])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, signature, name), arguments)

    def add_product(self, total: Value, first: Value, second: Value) -> None:
        result = self.call(f"llvm.fmuladd.v{LANES}f32", FLOATS, first, second, self.builder.load(total))
        self.builder.store(result, total)

    def prefetch(self, depth: Value) -> None:
        moved = self.builder.lshr(self.builder.mul(depth, self.ahead_step), LONG(4))
        self.call("llvm.prefetch.p0", ir.VoidType(), self.pointer(BYTE, self.ahead, moved), INT(0), INT(3), INT(1))

    def sum_floats(self, totals: list[Value], stored: ir.VectorType) -> None:
        builder, width = self.builder, LANES * (2 if stored is HALVES else 4)
        rows = [self.offset(self.inputs, row, self.input_stride) for row in range(len(totals))]
        with cgutils.for_range(builder, builder.udiv(self.depth, LONG(UNROLL))) as loop:
            first = builder.mul(loop.index, LONG(UNROLL))
            for step in range(UNROLL):
                depth = builder.add(first, LONG(step))
                if step * width % 64 == 0:
                    self.prefetch(depth)
                weights = self.load(stored, self.panel, builder.mul(depth, LONG(width)))
                weights = builder.fpext(weights, FLOATS) if stored is HALVES else weights
                for row, total in zip(rows, totals, strict=True):
                    value = self.load(ir.FloatType(), row, builder.mul(depth, LONG(4)))
                    self.add_product(total, weights, self.splat(value))

    def sum_integers(self, totals: list[Value]) -> None:
        """int8 weights by int16 activations: twice the rate of floats, and a row's outliers cost nothing."""
        builder = self.builder
        wide = ir.VectorType(INT, 2 * LANES)
        rows = [self.offset(self.inputs, row, self.input_stride) for row in range(len(totals))]
        sums = [cgutils.alloca_once(builder, INTS) for _ in totals]
        with cgutils.for_range(builder, builder.udiv(self.depth, LONG(BLOCK))) as blocks:
            block = self.offset(self.panel, blocks.index, BLOCK_BYTES)
            for partial in sums:
                builder.store(INTS(None), partial)
            # One pair at a time: unrolled, the sums no longer fit in AVX2's registers.
            with cgutils.for_range(builder, LONG(BLOCK // 2)) as pairs:
                depth = self.offset(builder.shl(pairs.index, LONG(1)), blocks.index, BLOCK)
                self.prefetch(depth)
                packed = self.load(ir.VectorType(BYTE, 2 * LANES), block, builder.mul(pairs.index, LONG(2 * LANES)))
                weights = builder.sext(packed, wide)
                for row, partial in zip(rows, sums, strict=True):
                    pair = self.splat(self.load(INT, row, builder.shl(depth, LONG(1))))
                    values = builder.sext(builder.bitcast(pair, ir.VectorType(SHORT, 2 * LANES)), wide)
                    # LLVM turns this pattern into one pairwise multiply-add where the processor has it.
                    products = builder.mul(weights, values)
                    even, odd = (self.shuffle(products, list(range(half, 2 * LANES, 2))) for half in (0, 1))
                    builder.store(builder.add(builder.load(partial), builder.add(even, odd)), partial)
            scales = builder.fpext(self.load(HALVES, block, BLOCK * LANES), FLOATS)
            for partial, total in zip(sums, totals, strict=True):
                self.add_product(total, builder.sitofp(builder.load(partial), FLOATS), scales)


def _emit(tile: Tile, stored: int, height: int, outputs: Value, stride: Value, accumulate: Value) -> None:
    builder = tile.builder
    totals = [cgutils.alloca_once_value(builder, FLOATS(None)) for _ in range(height)]
    if stored == INT8:
        tile.sum_integers(totals)
    else:
        tile.sum_floats(totals, HALVES if stored == FLOAT16 else FLOATS)
    for row, total in enumerate(totals):
        result = builder.load(total)
        if stored == INT8:  # a quantized row's scale follows its values
            scale_at = tile.offset(tile.offset(tile.inputs, row, tile.input_stride), tile.depth, 2)
            result = builder.fmul(result, tile.splat(tile.load(ir.FloatType(), scale_at)))
        target = tile.pointer(FLOATS, tile.offset(outputs, row, stride))
        added = builder.fadd(result, builder.load(target, align=1))
        builder.store(builder.select(accumulate, added, result), target, align=1)


@intrinsic
def tile(
    _: Any,
    stored: Any,
    height: Any,
    inputs: Any,
    input_stride: Any,
    panel: Any,
    depth: Any,
    ahead: Any,
    ahead_step: Any,
    outputs: Any,
    output_stride: Any,
    accumulate: Any,
) -> tuple[Any, Callable]:
    """outputs[height, LANES] (+)= inputs[height, depth] @ panel[depth, LANES]; `depth` is a multiple of `UNROLL`."""

    def generate(_context: Any, builder: ir.IRBuilder, _signature: Any, arguments: list[Value]) -> None:
        done = builder.append_basic_block()
        switch = builder.switch(builder.add(builder.mul(arguments[0], LONG(TILE_ROWS)), arguments[1]), done)
        for kind in (FLOAT32, FLOAT16, INT8):
            for rows in range(1, TILE_ROWS + 1):
                case = builder.append_basic_block()
                switch.add_case(LONG(kind * TILE_ROWS + rows), case)
                builder.position_at_end(case)
                _emit(Tile(builder, *arguments[2:8]), kind, rows, *arguments[8:])
                builder.branch(done)
        builder.position_at_end(done)

    return types.void(*[types.int64] * 10, types.boolean), generate
