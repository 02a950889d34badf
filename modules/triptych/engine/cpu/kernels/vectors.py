"""Writes LLVM IR over vectors of 16 lanes, with the integer dot products that each processor has."""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from llvmlite import binding, ir
from numba.core import cgutils

LANES = 16
Value = Any
BYTE, SHORT, INT, LONG = (ir.IntType(bits) for bits in (8, 16, 32, 64))
FLOAT = ir.FloatType()
FLOATS, HALVES, INTS = (ir.VectorType(lane, LANES) for lane in (FLOAT, ir.HalfType(), INT))
SHORTS = ir.VectorType(SHORT, 2 * LANES)  # two for each lane
QUADS = ir.VectorType(BYTE, 4 * LANES)  # four consecutive bytes for each lane

# Best first: the features that each needs, and the bits in its registers.
INSTRUCTION_SETS = {
    "avx512vnni": (("avx512vnni", "avx512bw"), 512),
    "avx512": (("avx512bw",), 512),
    "avxvnni": (("avxvnni",), 256),
    "avx2": (("avx2",), 256),
    "dotprod": (("dotprod",), 128),
    "plain": ((), 128),
}


def on_arm() -> bool:
    return binding.get_process_triple().startswith(("aarch64", "arm64"))


def best_instruction_set() -> str | None:
    """None for a processor with neither AVX2 nor NEON."""
    features = binding.get_host_cpu_features()
    if not on_arm() and not all(features.get(name) for name in ("avx2", "fma", "f16c")):
        return None
    return next(name for name, (needed, _) in INSTRUCTION_SETS.items() if all(map(features.get, needed)))


@dataclass
class Vectors:
    builder: ir.IRBuilder
    instructions: str

    def load(self, kind: ir.Type, base: Value, offset: Value | int = 0) -> Value:
        return self.builder.load(self.pointer(kind, base, offset), align=1)

    def prefetch(self, base: Value, offset: int = 0) -> None:
        self.call("llvm.prefetch.p0", ir.VoidType(), self.pointer(BYTE, base, offset), INT(0), INT(3), INT(1))

    def pointer(self, kind: ir.Type, base: Value, offset: Value | int = 0) -> Value:
        start = self.builder.inttoptr(base, BYTE.as_pointer())
        moved = self.builder.gep(start, [LONG(offset) if isinstance(offset, int) else offset])
        return self.builder.bitcast(moved, kind.as_pointer())

    def offset(self, base: Value, index: Value | int, step: Value | int) -> Value:
        index, step = (LONG(each) if isinstance(each, int) else each for each in (index, step))
        return self.builder.add(base, self.builder.mul(index, step))

    def shuffle(self, vector: Value, lanes: Any, second: Value | None = None) -> Value:
        return self.builder.shuffle_vector(vector, second or vector, ir.VectorType(INT, len(lanes))(list(lanes)))

    def splat(self, scalar: Value, count: int = LANES) -> Value:
        single = self.builder.insert_element(ir.VectorType(scalar.type, 1)(ir.Undefined), scalar, INT(0))
        return self.shuffle(single, [0] * count)

    def call(self, name: str, returns: ir.Type, *arguments: Value) -> Value:
        signature = ir.FunctionType(returns, [argument.type for argument in arguments])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, signature, name), arguments)

    def multiply_add(self, first: Value, second: Value, total: Value) -> Value:
        return self.call(f"llvm.fmuladd.v{LANES}f32", FLOATS, first, second, total)

    def dot_pairs(self, first: Value, second: Value) -> Value:
        """Each lane's two products, summed. LLVM makes one instruction of this where the processor has it."""
        wide = ir.VectorType(INT, 2 * LANES)
        products = self.builder.mul(self.builder.sext(first, wide), self.builder.sext(second, wide))
        return self.builder.add(*(self.shuffle(products, range(half, 2 * LANES, 2)) for half in (0, 1)))

    def dot_quads(self, steps: Iterable[Iterable[tuple[Value, Value]]], largest: int) -> list[Value]:
        """Sums of each lane's four products. A step has, for each sum, weights up to `largest` and signed bytes.

        Steps are taken one by one, so that a generator's loads are written just where they are needed.
        """
        builder, bits = self.builder, INSTRUCTION_SETS[self.instructions][1]
        totals: defaultdict[int, Value] = defaultdict(lambda: INTS(None))
        if self.instructions in ("avx512vnni", "avxvnni", "dotprod"):
            name = "llvm.aarch64.neon.sdot.v4i32.v16i8" if bits == 128 else f"llvm.x86.avx512.vpdpbusd.{bits}"
            for step in steps:
                for row, (weights, values) in enumerate(step):
                    totals[row] = self.pinned(self._by_registers(name, INTS, totals[row], weights, values))
            return list(totals.values())
        together = 32767 // (2 * 127 * largest)  # before a sum of 16 bits could overflow
        for _, group in itertools.groupby(enumerate(steps), lambda step: step[0] // together):
            sums: defaultdict[int, Value] = defaultdict(lambda: SHORTS(None))
            for _, step in group:
                for row, (weights, values) in enumerate(step):
                    sums[row] = self.pinned(builder.add(sums[row], self._pair_bytes(weights, values)))
            for row, pairs in sums.items():
                totals[row] = builder.add(totals[row], self._sum_of_pairs(pairs))
        return list(totals.values())

    def pinned(self, vector: Value) -> Value:
        """The same vector, computed by here. Left free, LLVM reorders a tile until 16 registers cannot hold it."""
        if INSTRUCTION_SETS[self.instructions][1] != 256:
            return vector
        size = vector.type.count // 2
        halves = [self.shuffle(vector, range(start, start + size)) for start in (0, size)]
        low, high = (
            self.builder.asm(ir.FunctionType(half.type, [half.type]), "", "=x,0", [half], True) for half in halves
        )
        return self.shuffle(low, range(2 * size), high)

    def align_stack(self) -> None:
        """Or registers would be spilled across cache lines."""
        slot = cgutils.alloca_once(self.builder, BYTE)
        slot.align = 64
        self.builder.asm(ir.FunctionType(ir.VoidType(), [slot.type]), "", "r", [slot], True)

    def look_up(self, table: tuple[int, ...], nibbles: Value) -> Value:
        names = {512: "llvm.x86.avx512.pshuf.b.512", 256: "llvm.x86.avx2.pshuf.b", 128: "llvm.x86.ssse3.pshuf.b.128"}
        name = "llvm.aarch64.neon.tbl1.v16i8" if on_arm() else names[INSTRUCTION_SETS[self.instructions][1]]
        return self._by_registers(name, QUADS, QUADS(list(table) * 4), nibbles)

    def _sum_of_pairs(self, shorts: Value) -> Value:
        if self.instructions == "plain":
            return self.dot_pairs(shorts, SHORTS(1))
        name = "llvm.x86.avx512.pmaddw.d.512" if self.instructions == "avx512" else "llvm.x86.avx2.pmadd.wd"
        return self._by_registers(name, INTS, shorts, SHORTS(1))

    def _pair_bytes(self, weights: Value, values: Value) -> Value:
        builder = self.builder
        if self.instructions != "plain":
            name = "llvm.x86.avx512.pmaddubs.w.512" if self.instructions == "avx512" else "llvm.x86.avx2.pmadd.ub.sw"
            return self._by_registers(name, SHORTS, weights, values)
        wide = ir.VectorType(SHORT, 4 * LANES)
        products = builder.mul(builder.sext(weights, wide), builder.sext(values, wide))
        return builder.add(*(self.shuffle(products, range(half, 4 * LANES, 2)) for half in (0, 1)))

    def _by_registers(self, name: str, returns: ir.VectorType, *vectors: Value) -> Value:
        """An instruction over 512 bits, as one call for each register that they take."""
        count = 512 // INSTRUCTION_SETS[self.instructions][1]

        def part(vector: Value, index: int) -> Value:
            return self.shuffle(vector, range(index * (size := vector.type.count // count), (index + 1) * size))

        narrow = ir.VectorType(returns.element, returns.count // count)
        parts = [self.call(name, narrow, *(part(each, index) for each in vectors)) for index in range(count)]
        while len(parts) > 1:
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [self.shuffle(low, range(2 * low.type.count), high) for low, high in pairs]
        return parts[0]
