"""The inner loops of quantized attention, as LLVM IR. Each works on one page, for one row or a tile of rows.

Both matmuls multiply bytes. Their operands are scaled so that half of a dot product always fits 16 bits, which saves
AVX2 from widening each product, and doubles its speed. Every instruction set computes the same integers.
"""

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

PAGE = 4 * LANES  # tokens
VECTOR = 4 * LANES  # bytes, and a cache line
UNROLLED = 4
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
    """A method's parameters before `/` are Python's, and the others are values in the compiled code."""

    def score(
        self, height: int, fetches: int, /, keys: Value, key_scales: Value, queries: Value, query_stride: Value,
        dim: Value, factor: Value, addends: Value, scores: Value, ahead: Value,
    ) -> None:  # fmt: skip
        """scores[height, PAGE] = factor * queries @ keys + addends[PAGE]."""
        builder = self.builder
        self.align_stack()
        rows = [self.offset(queries, row, query_stride) for row in range(height)]
        scales = [builder.fmul(self.load(FLOAT, row, QUERY_SCALE), factor) for row in rows]
        with cgutils.for_range(builder, LONG(PAGE // LANES)) as panel:
            place, lanes = (
                builder.mul(panel.index, builder.mul(dim, LONG(LANES))),
                builder.mul(panel.index, LONG(VECTOR)),
            )
            later = builder.add(ahead, place) if fetches else None
            dots = self._dots(builder.add(keys, place), rows, builder.udiv(dim, LONG(4)), later, of_keys=True)
            key_scale, addend = (self.load(FLOATS, each, lanes) for each in (key_scales, addends))
            for row, (dot, scale) in enumerate(zip(dots, scales, strict=True)):
                score = self.multiply_add(builder.fmul(dot, key_scale), self.splat(scale), addend)
                self._store(score, builder.add(scores, lanes), 4 * PAGE * row)
            for kind in range(3 * fetches):
                self._fetch(builder.add(self.offset(ahead, dim, PAGE), lanes), 4 * PAGE * kind)

    def soften(
        self, height: int, precise: int, /, scores: Value, inverses: Value, weights: Value, residuals: Value,
        facts: Value, fact_stride: Value, row_stride: Value,
    ) -> None:  # fmt: skip
        """weights[height, PAGE] = exp(scores - peak) / step, as bytes.

        A row's facts are its peak, exp(...) @ inverses, and its step.
        Each stage is written for all rows before the next, so that they hide each other's latency.
        """
        builder, panels = self.builder, range(PAGE // LANES)

        def place(row: int, panel: int) -> int:
            return 4 * PAGE * row + VECTOR * panel

        def note(row: int, index: int, fact: Value) -> None:
            self._store(fact, self.offset(self.offset(facts, row, row_stride), index, fact_stride))

        peaks, steps = [], []
        for row in range(height):
            a, b, c, d = (self.load(FLOATS, scores, place(row, panel)) for panel in panels)
            peak = self._fold(self._larger, self._larger(self._larger(a, b), self._larger(c, d)))
            peaks.append(builder.fadd(self._larger(peak, FLOAT(-1e20)), FLOAT(0 if precise else LINEAR_HEADROOM)))
            note(row, PEAKS, peaks[-1])
        for row, peak in enumerate(peaks):
            powers = [self._exp(self.load(FLOATS, scores, place(row, panel)), peak, precise) for panel in panels]
            total = FLOATS(None)
            for panel, power in enumerate(powers):
                self._store(power, scores, place(row, panel))
                inverse = self.load(FLOATS, inverses, VECTOR * panel)
                total = self.multiply_add(power, inverse, total) if panel else builder.fmul(power, inverse)
            note(row, TOTALS, self._fold(builder.fadd, total))
            steps.append(self._step(powers))
            note(row, STEPS, steps[-1])
        for row, step in enumerate(steps):
            powers = [self.load(FLOATS, scores, place(row, panel)) for panel in panels]
            if precise:
                scaled = [builder.fdiv(each, self.splat(step)) for each in powers]
                wholes = [self.call(f"llvm.floor.v{LANES}f32", FLOATS, each) for each in scaled]
                rests = [builder.fsub(each, whole) for each, whole in zip(scaled, wholes, strict=True)]
                note(row, RESIDUAL_STEPS, residual_step := self._step(rests))
                self._round(rests, residual_step, residuals, PAGE * row)
                powers, step = wholes, FLOAT(1)
            self._round(powers, step, weights, PAGE * row)

    def mix(
        self, height: int, fetches: int, /, values: Value, panels: Value, weights: Value, factors: Value,
        factor_stride: Value, outputs: Value, output_stride: Value, ahead: Value,
    ) -> None:  # fmt: skip
        """outputs[height, panels x LANES] += factors[height] * weights[height, PAGE] @ values."""
        builder = self.builder
        rows = [self.offset(weights, row, PAGE) for row in range(height)]
        with cgutils.for_range(builder, panels) as panel:
            later = self.offset(ahead, panel.index, PAGE * LANES) if fetches else None
            dots = self._dots(
                self.offset(values, panel.index, PAGE * LANES), rows, LONG(PAGE // 4), later, of_keys=False
            )
            for row, dot in enumerate(dots):
                factor = self.splat(self.load(FLOAT, self.offset(factors, row, factor_stride)))
                target = self.offset(self.offset(outputs, row, output_stride), panel.index, VECTOR)
                self._store(self.multiply_add(dot, factor, self.load(FLOATS, target)), target)

    def _dots(self, panel: Value, rows: list[Value], steps: Value, ahead: Value | None, of_keys: bool) -> list[Value]:
        """Each row's bytes times a panel of [steps][LANES][4], as floats. On x86, keys and weights are unsigned."""
        builder, bits = self.builder, INSTRUCTION_SETS[self.instructions][1]
        widens = self.instructions in ("avx512vnni", "avxvnni", "dotprod")
        signed, kind = bits == 128, INTS if widens else SHORTS
        sums = []
        for row in rows:
            start = self.load(INT, row, QUERY_START if widens else QUERY_STARTS) if of_keys and not signed else INT(0)
            sums.append(cgutils.alloca_once(builder, kind))
            builder.store(builder.bitcast(self.splat(start), kind), sums[-1])
        with cgutils.for_range(builder, builder.udiv(steps, LONG(UNROLLED))) as turn:
            for step in range(UNROLLED):
                place = self.offset(LONG(VECTOR * step), turn.index, VECTOR * UNROLLED)
                stored = self.load(QUADS, panel, place)
                stored = builder.xor(stored, QUADS(-128)) if of_keys and signed else stored
                if ahead is not None:
                    self._fetch(ahead, place)
                for row, total in zip(rows, sums, strict=True):
                    word = self.load(INT, self.offset(row, turn.index, 4 * UNROLLED), QUERY_BYTES * of_keys + 4 * step)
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

    def _exp(self, scores: Value, peak: Value, precise: int) -> Value:
        """exp(scores - peak), by writing a float's bits: linear between powers of two, to 3%, or precise to 0.01%."""
        builder, slope = self.builder, MANTISSA / math.log(2)
        one = FLOAT(MANTISSA * (127 - (0 if precise else LINEAR_BIAS)))
        if precise:
            moved = self.multiply_add(builder.fsub(scores, self.splat(peak)), FLOATS(slope), self.splat(one))
        else:
            moved = self.multiply_add(
                scores, FLOATS(slope), self.splat(builder.fsub(one, builder.fmul(peak, FLOAT(slope))))
            )
        bits = builder.fptosi(self._larger(moved, FLOATS(None)), INTS)
        if not precise:
            return builder.bitcast(bits, FLOATS)
        fraction = builder.bitcast(builder.or_(builder.and_(bits, INTS(MANTISSA - 1)), INTS(127 * MANTISSA)), FLOATS)
        series = FLOATS(EXP2_CUBIC[0])
        for coefficient in EXP2_CUBIC[1:]:
            series = self.multiply_add(series, fraction, FLOATS(coefficient))
        return builder.fmul(series, builder.bitcast(builder.and_(bits, INTS(-MANTISSA)), FLOATS))

    def _larger(self, first: Value, second: Value) -> Value:
        return self.builder.select(self.builder.fcmp_ordered(">", first, second), first, second)

    def _fold(self, operation: Callable[[Value, Value], Value], vector: Value) -> Value:
        """The lanes combined in a fixed order."""
        while half := vector.type.count // 2:
            vector = operation(self.shuffle(vector, range(half)), self.shuffle(vector, range(half, 2 * half)))
        return self.builder.extract_element(vector, INT(0))

    def _step(self, panels: list[Value]) -> Value:
        """The least with which a page of weights, none above 1, fits bytes, and each half's sum `WEIGHTS_SUM`."""
        builder = self.builder
        halves = (self._fold(builder.fadd, builder.fadd(*panels[at : at + 2])) for at in (0, 2))
        return self._larger(builder.fmul(self._larger(*halves), FLOAT(1 / WEIGHTS_SUM)), FLOAT(1 / LARGEST_WEIGHT))

    def _round(self, panels: list[Value], step: Value, base: Value, offset: int) -> None:
        """Stores them in units of `step`, as bytes [LANES][panels]."""
        builder = self.builder
        gain = self.splat(builder.fdiv(FLOAT(1), step))
        first, *others = (builder.bitcast(self.multiply_add(each, gain, FLOATS(ROUNDER)), INTS) for each in panels)
        words = builder.and_(first, INTS(255))
        for index, panel in enumerate(others, start=1):
            words = builder.or_(words, builder.shl(panel, INTS(8 * index)))
        self._store(words, base, offset)

    def _store(self, value: Value, base: Value, offset: Value | int = 0) -> None:
        self.builder.store(value, self.pointer(value.type, base, offset), 1)

    def _fetch(self, base: Value, offset: Value | int) -> None:
        self.call("llvm.prefetch.p0", ir.VoidType(), self.pointer(BYTE, base, offset), INT(0), INT(3), INT(1))


def _for_numba(method: Callable[..., None]) -> Any:
    """To be called with constants, which are an index into the instruction sets and two options, and then a tuple."""

    @intrinsic(prefer_literal=True)
    def emit(_: Any, instructions: Any, height: Any, option: Any, places: Any) -> Definition:
        def generate(_context: Any, builder: ir.IRBuilder, _signature: Any, arguments: Any) -> None:
            code = AttentionTiles(builder, list(INSTRUCTION_SETS)[instructions.literal_value])
            method(code, height.literal_value, option.literal_value, *cgutils.unpack_tuple(builder, arguments[3]))

        return types.void(instructions, height, option, places), generate

    return emit


score_tile = _for_numba(AttentionTiles.score)
soften_tile = _for_numba(AttentionTiles.soften)
mix_tile = _for_numba(AttentionTiles.mix)
