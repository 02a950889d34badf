"""The inner loops of quantized attention, as LLVM IR. Each works on one page, for one row or a tile of rows.

Both matmuls multiply bytes. Their operands are scaled so that half of a dot product always fits 16 bits, which saves
AVX2 from widening each product, and doubles its speed. Every instruction set computes the same integers.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from triptych.engine.cpu.kernels.primitives import Definition
from triptych.engine.cpu.kernels.vectors import (
    BYTE,
    FLOAT,
    FLOATS,
    INSTRUCTION_SETS,
    INT,
    INTS,
    LANES,
    LONG,
    QUADS,
    SHORTS,
    Value,
    Vectors,
)

Operation = Callable[[Value, Value], Value]
PAGE = 4 * LANES  # tokens
VECTOR = 4 * LANES  # bytes, and a cache line
STREAMS = 4  # that are prefetched side by side: one core reads memory a third faster so than as one
# A quantized query starts with its scale, and with what cancels the keys' offset of 128 in sums of 32 and of 16 bits.
QUERY_SCALE, QUERY_START, QUERY_STARTS, QUERY_BYTES = 0, 4, 8, 16
LARGEST_WEIGHT = 127  # Arm's dot product takes it as signed
WEIGHTS_SUM = 32767 // 127 - PAGE // 4  # of half a page, each of whose weights may round up
PEAKS, TOTALS, STEPS, RESIDUAL_STEPS, FACTORS, FACTS = range(6)  # what is known of each page, for each row
MANTISSA = 1 << 23
ROUNDER = float(MANTISSA)  # adding it leaves a small number, rounded, in the float's low bits
LINEAR_BIAS = 0.0573  # the mean of log2(1 + x) - x
LINEAR_HEADROOM = 0.137  # below its peak, the linear exp is exact here: the best score of a page is put there
EXP2_CUBIC = (0.07802391, -0.0080032, 0.47776742, 0.4521372)  # 2 ** (x - 1) from 1 to 2, highest power first


class AttentionTiles(Vectors):
    """`ahead` is nothing, or `STREAMS` addresses from each of which a quarter as much is prefetched as is read."""

    def score(
        self, keys: Value, key_scales: Value, dim: Value, queries: list[Value], factor: Value, addends: Value,
        scores: Value, ahead: list[Value],
    ) -> None:  # fmt: skip
        """scores[queries, PAGE] = factor * queries @ keys + addends[PAGE]."""
        builder = self.builder
        self.align_stack()
        scales = [builder.fmul(self.load(FLOAT, query, QUERY_SCALE), factor) for query in queries]
        turns = builder.udiv(dim, LONG(4 * STREAMS))
        with cgutils.for_range(builder, LONG(PAGE // LANES)) as panel:
            lanes = builder.mul(panel.index, LONG(VECTOR))
            later = [self.offset(each, lanes, builder.add(turns, LONG(1))) for each in ahead]
            dots = self._dots(self.offset(keys, builder.mul(panel.index, dim), LANES), queries, turns, later, True)
            key_scale, addend = (self.load(FLOATS, each, lanes) for each in (key_scales, addends))
            for row, (dot, scale) in enumerate(zip(dots, scales, strict=True)):
                score = self.multiply_add(builder.fmul(dot, key_scale), self.splat(scale), addend)
                self._store(score, builder.add(scores, lanes), 4 * PAGE * row)
            for each in later:  # one line more, for the scales
                self._fetch(self.offset(each, turns, VECTOR))

    def soften(
        self, scores: Value, inverses: Value, weights: Value, facts: list[Value], fact_stride: Value,
        residuals: Value | None = None,
    ) -> None:  # fmt: skip
        """weights[facts, PAGE] = exp(scores - peak) / step, as bytes. With `residuals`, for one row, it is precise.

        A row's total is exp(...) @ inverses. Each stage is written for all rows, which hide each other's latency.
        """
        builder, panels, height, precise = self.builder, range(PAGE // LANES), len(facts), residuals is not None

        def place(row: int, panel: int) -> int:
            return 4 * PAGE * row + VECTOR * panel

        def note(index: int, by_row: Value) -> None:
            for row, address in enumerate(facts):
                self._store(builder.extract_element(by_row, INT(row)), self.offset(address, index, fact_stride))

        def loaded(row: int) -> list[Value]:
            return [self.load(FLOATS, scores, place(row, panel)) for panel in panels]

        kind = ir.VectorType(FLOAT, height)
        peaks = self._fold(self._larger, [functools.reduce(self._larger, loaded(row)) for row in range(height)])
        peaks = builder.fadd(self._larger(peaks, kind(-1e20)), kind(0 if precise else LINEAR_HEADROOM))
        note(PEAKS, peaks)
        totals, halves = [], []
        for row in range(height):
            powers = [self._exp(each, peaks, row, precise) for each in loaded(row)]
            total = FLOATS(None)
            for panel, power in enumerate(powers):
                self._store(power, scores, place(row, panel))
                inverse = self.load(FLOATS, inverses, VECTOR * panel)
                total = self.multiply_add(power, inverse, total) if panel else builder.fmul(power, inverse)
            totals.append(self._halved(builder.fadd, total))
            halves.append(self._heavier_half(powers))
        note(STEPS, steps := self._steps(halves))
        gains = builder.fdiv(kind(1), steps)
        note(TOTALS, self._fold(builder.fadd, totals))
        for row in range(height):
            powers, gain = loaded(row), self.shuffle(gains, [row] * LANES)
            if precise:
                scaled = [builder.fmul(each, gain) for each in powers]
                wholes = [self.call(f"llvm.floor.v{LANES}f32", FLOATS, each) for each in scaled]
                rests = [builder.fsub(each, whole) for each, whole in zip(scaled, wholes, strict=True)]
                note(RESIDUAL_STEPS, step := self._steps([self._heavier_half(rests)]))
                self._round(rests, self.shuffle(builder.fdiv(kind(1), step), [0] * LANES), residuals, PAGE * row)
                powers, gain = wholes, FLOATS(1)
            self._round(powers, gain, weights, PAGE * row)

    def mix(self, values: Value, panels: Value, rows: list[list[Value]], ahead: list[Value]) -> None:
        """For each row of (weights, factor, output): output[panels x LANES] += factor * weights[PAGE] @ values."""
        with cgutils.for_range(self.builder, panels) as panel:
            later = [self.offset(each, panel.index, PAGE * LANES // STREAMS) for each in ahead]
            stored, turns = self.offset(values, panel.index, PAGE * LANES), LONG(PAGE // (4 * STREAMS))
            dots = self._dots(stored, [row[0] for row in rows], turns, later, False)
            for dot, (_, factor, output) in zip(dots, rows, strict=True):
                target = self.offset(output, panel.index, VECTOR)
                self._store(self.multiply_add(dot, self.splat(factor), self.load(FLOATS, target)), target)

    def _dots(self, panel: Value, rows: list[Value], turns: Value, ahead: list[Value], of_keys: bool) -> list[Value]:
        """Each row's bytes times [turns x STREAMS][LANES][4], as floats. On x86, keys and weights are unsigned."""
        builder, bits = self.builder, INSTRUCTION_SETS[self.instructions][1]
        widens = self.instructions in ("avx512vnni", "avxvnni", "dotprod")
        signed, kind = bits == 128, INTS if widens else SHORTS
        sums = []
        for row in rows:
            start = self.load(INT, row, QUERY_START if widens else QUERY_STARTS) if of_keys and not signed else INT(0)
            sums.append(cgutils.alloca_once(builder, kind))
            builder.store(builder.bitcast(self.splat(start), kind), sums[-1])
        with cgutils.for_range(builder, turns) as turn:
            for step in range(STREAMS):
                place = self.offset(LONG(VECTOR * step), turn.index, VECTOR * STREAMS)
                stored = self.load(QUADS, panel, place)
                stored = builder.xor(stored, QUADS(-128)) if of_keys and signed else stored
                if ahead:
                    self._fetch(self.offset(ahead[step], turn.index, VECTOR))
                for row, total in zip(rows, sums, strict=True):
                    word = self.load(INT, self.offset(row, turn.index, 4 * STREAMS), QUERY_BYTES * of_keys + 4 * step)
                    own = builder.bitcast(self.splat(word), QUADS)
                    pair = (stored, own) if of_keys else (own, stored)
                    if widens:
                        name = "llvm.aarch64.neon.sdot.v4i32.v16i8" if signed else f"llvm.x86.avx512.vpdpbusd.{bits}"
                        added = self._by_registers(name, INTS, builder.load(total), *pair)
                    else:
                        added = builder.add(builder.load(total), self._pair_bytes(*pair))
                    builder.store(self.pinned(added), total)
        totals = [builder.load(total) for total in sums]
        return [builder.sitofp(total if widens else self._sum_of_pairs(total), FLOATS) for total in totals]

    def _exp(self, scores: Value, peaks: Value, row: int, precise: bool) -> Value:
        """exp(scores - peak), by writing a float's bits: linear between powers of two, to 3%, or precise to 0.01%."""
        builder, slope = self.builder, MANTISSA / math.log(2)
        if precise:
            below = builder.fsub(scores, self.shuffle(peaks, [row] * LANES))
            moved = self.multiply_add(below, FLOATS(slope), FLOATS(127.0 * MANTISSA))
        else:
            starts = builder.fsub(peaks.type((127 - LINEAR_BIAS) * MANTISSA), builder.fmul(peaks, peaks.type(slope)))
            moved = self.multiply_add(scores, FLOATS(slope), self.shuffle(starts, [row] * LANES))
        bits = builder.fptosi(self._larger(moved, FLOATS(None)), INTS)
        if not precise:
            return builder.bitcast(bits, FLOATS)
        fraction = builder.bitcast(builder.or_(builder.and_(bits, INTS(MANTISSA - 1)), INTS(127 * MANTISSA)), FLOATS)
        series = FLOATS(EXP2_CUBIC[0])
        for coefficient in EXP2_CUBIC[1:]:
            series = self.multiply_add(series, fraction, FLOATS(coefficient))
        return builder.fmul(series, builder.bitcast(builder.and_(bits, INTS(-MANTISSA)), FLOATS))

    def _larger(self, first: Value, second: Value) -> Value:
        larger = self.call(f"llvm.maxnum.v{first.type.count}f32", first.type, first, second)
        larger.fastmath.add("nnan")  # which makes one instruction of it
        return larger

    def _halved(self, operation: Operation, vector: Value) -> Value:
        half = vector.type.count // 2
        return operation(self.shuffle(vector, range(half)), self.shuffle(vector, range(half, 2 * half)))

    def _fold(self, operation: Operation, rows: list[Value]) -> Value:
        """A vector with a lane for each row, which is all of the row's lanes combined, in a fixed order."""
        while rows[0].type.count > 8:
            rows = [self._halved(operation, row) for row in rows]
        height, rows = len(rows), (rows * 4)[:4]
        while len(rows) > 1:  # these shuffles stay within 128 bits, where they are cheap
            pairs, evens = zip(rows[::2], rows[1::2], strict=True), (0, 2, 8, 10, 4, 6, 12, 14)
            rows = [operation(*(self.shuffle(a, [at + odd for at in evens], b) for odd in (0, 1))) for a, b in pairs]
        return self.shuffle(self._halved(operation, rows[0]), range(height))

    def _heavier_half(self, panels: list[Value]) -> Value:
        """Lanes whose sum is at least that of either half of the page."""
        builder = self.builder
        return self._larger(*(self._halved(builder.fadd, builder.fadd(*panels[at : at + 2])) for at in (0, 2)))

    def _steps(self, halves: list[Value]) -> Value:
        """For each row, the least with which weights of at most 1 fit bytes, and each half's sum `WEIGHTS_SUM`."""
        sums = self._fold(self.builder.fadd, halves)
        return self._larger(self.builder.fmul(sums, sums.type(1 / WEIGHTS_SUM)), sums.type(1 / LARGEST_WEIGHT))

    def _round(self, panels: list[Value], gain: Value, base: Value, offset: int) -> None:
        """Stores them times `gain`, as bytes [LANES][panels]."""
        builder = self.builder
        first, *others = (builder.bitcast(self.multiply_add(each, gain, FLOATS(ROUNDER)), INTS) for each in panels)
        words = builder.and_(first, INTS(255))
        for index, panel in enumerate(others, start=1):
            words = builder.or_(words, builder.shl(panel, INTS(8 * index)))
        self._store(words, base, offset)

    def _store(self, value: Value, base: Value, offset: Value | int = 0) -> None:
        self.builder.store(value, self.pointer(value.type, base, offset), 1)

    def _fetch(self, address: Value) -> None:
        self.call("llvm.prefetch.p0", ir.VoidType(), self.pointer(BYTE, address), INT(0), INT(3), INT(1))


def _unpacked(builder: ir.IRBuilder, kind: types.Type, value: Value) -> Any:
    if not isinstance(kind, types.BaseTuple):
        return value
    return [_unpacked(builder, each, builder.extract_value(value, index)) for index, each in enumerate(kind)]


def _for_numba(method: Callable[..., None]) -> Any:
    """To be called with a constant index into the instruction sets, and a tuple of the method's arguments."""

    @intrinsic(prefer_literal=True)
    def emit(_: Any, instructions: Any, given: Any) -> Definition:
        def generate(_context: Any, builder: ir.IRBuilder, _signature: Any, arguments: Any) -> None:
            code = AttentionTiles(builder, list(INSTRUCTION_SETS)[instructions.literal_value])
            method(code, *_unpacked(builder, given, arguments[1]))

        return types.void(instructions, given), generate

    return emit


score_tile = _for_numba(AttentionTiles.score)
soften_tile = _for_numba(AttentionTiles.soften)
mix_tile = _for_numba(AttentionTiles.mix)
