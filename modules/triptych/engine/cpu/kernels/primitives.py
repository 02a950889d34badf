"""What numba lacks: pointers and calls by address, prefetching, atomics, and a way to give up the processor."""

import ctypes
import sys
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from triptych.engine.cpu.kernels.vectors import BYTE, FLOAT, INT, Vectors

Definition = tuple[Any, Callable]
SPINS_BEFORE_YIELDING = 20_000


def _pointer_to(element: Any) -> Any:
    @intrinsic
    def cast(_: Any, address: Any) -> Definition:
        def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
            return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

        return types.CPointer(element)(types.int64), generate

    return cast


floats_at = _pointer_to(types.float32)
shorts_at = _pointer_to(types.int16)
bytes_at = _pointer_to(types.int8)
ints_at = _pointer_to(types.int32)
longs_at = _pointer_to(types.int64)


@intrinsic
def power_of_two(_: Any, exponent: Any) -> Definition:
    """For a whole-numbered float, by writing the exponent's bits."""

    def generate(_context: Any, builder: ir.IRBuilder, _signature: Any, arguments: Any) -> Any:
        word = ir.IntType(32)
        biased = builder.add(builder.fptosi(arguments[0], word), word(127))
        return builder.bitcast(builder.shl(biased, word(23)), ir.FloatType())

    return types.float32(types.float32), generate


@intrinsic
def larger(_: Any, first: Any, second: Any) -> Definition:
    """`max` in the form that LLVM vectorizes."""

    def generate(_context: Any, builder: ir.IRBuilder, _signature: Any, arguments: Any) -> Any:
        single = ir.FloatType()
        maximum = builder.module.declare_intrinsic("llvm.maxnum", [single], ir.FunctionType(single, [single] * 2))
        return builder.call(maximum, arguments, fastmath=("nnan", "nsz"))

    return types.float32(types.float32, types.float32), generate


@intrinsic
def use_widest_vectors(_: Any) -> Definition:
    """In the calling function. LLVM keeps to half of AVX-512's width, to spare a clock that the tiles lower anyway."""

    def generate(_context: Any, builder: ir.IRBuilder, _signature: Any, _arguments: Any) -> None:
        set.add(builder.function.attributes, '"prefer-vector-width"="512"')  # llvmlite's own `add` lacks this one

    return types.void(), generate


@intrinsic(prefer_literal=True)
def round_to_bytes(_: Any, source: Any, target: Any, facts: Any, size: Any) -> Definition:
    """`size` floats as int8, with their step and their sum written to `facts`."""
    count = size.literal_value
    floats, whole = ir.VectorType(ir.FloatType(), count), ir.VectorType(INT, count)

    def generate(_context: Any, builder: ir.IRBuilder, _signature: Any, arguments: Any) -> None:
        code = Vectors(builder, "plain")
        values = code.load(floats, arguments[0])
        sizes = builder.bitcast(code.call(f"llvm.fabs.v{count}f32", floats, values), whole)  # which order as floats do
        peak = builder.bitcast(code.call(f"llvm.vector.reduce.smax.v{count}i32", INT, sizes), FLOAT)
        step = builder.fadd(builder.fmul(peak, FLOAT(1 / 127)), FLOAT(1e-30))
        scaled = builder.fmul(values, code.splat(builder.fdiv(FLOAT(1), step), count))
        rounded = builder.fptosi(code.call(f"llvm.rint.v{count}f32", floats, scaled), whole)
        narrow = builder.trunc(rounded, ir.VectorType(BYTE, count))
        builder.store(narrow, code.pointer(narrow.type, arguments[1]), 1)
        total = builder.sitofp(code.call(f"llvm.vector.reduce.add.v{count}i32", INT, rounded), FLOAT)
        for place, fact in ((0, step), (4, builder.fmul(step, total))):
            builder.store(fact, code.pointer(FLOAT, arguments[2], place), 1)

    return types.void(types.int64, types.int64, types.int64, size), generate


@intrinsic
def call_at(_: Any, address: Any, arguments: Any) -> Definition:
    """Calls a C function that returns nothing, with a tuple of arguments of exactly its types."""

    def generate(_context: Any, builder: ir.IRBuilder, _signature: Any, given: Any) -> None:
        values = cgutils.unpack_tuple(builder, given[1])
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        builder.call(builder.inttoptr(given[0], kind.as_pointer()), values)

    return types.void(types.int64, arguments), generate


@intrinsic
def prefetch(_: Any, address: Any) -> Definition:
    def generate(_context: Any, builder: ir.IRBuilder, _signature: Any, arguments: Any) -> None:
        Vectors(builder, "plain").prefetch(arguments[0])

    return types.void(types.int64), generate


@intrinsic
def fetch_add(_: Any, address: Any, amount: Any) -> Definition:
    def generate(_context: Any, builder: ir.IRBuilder, _signature: Any, arguments: Any) -> Any:
        counter = builder.inttoptr(arguments[0], ir.IntType(64).as_pointer())
        return builder.atomic_rmw("add", counter, arguments[1], "acq_rel")

    return types.int64(types.int64, types.int64), generate


@intrinsic
def load_acquire(_: Any, address: Any) -> Definition:
    def generate(_context: Any, builder: ir.IRBuilder, _signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(builder.inttoptr(arguments[0], ir.IntType(64).as_pointer()), "acquire", 8)

    return types.int64(types.int64), generate


# Bound by name, not by address, so that compiled code stays valid from one process to the next.
if sys.platform == "win32":
    _yield = ctypes.windll.kernel32.SwitchToThread
else:
    _yield = ctypes.CDLL(None).sched_yield
binding.add_symbol("triptych_yield", ctypes.cast(_yield, ctypes.c_void_p).value)
yield_processor = types.ExternalFunction("triptych_yield", types.int32())
