"""What numba lacks: pointers and calls by address, float16 stores, atomics, and a way to give up the processor."""

import ctypes
import sys
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

Definition = tuple[Any, Callable]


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
longs_at = _pointer_to(types.int64)


@intrinsic
def half_bits(_: Any, value: Any) -> Definition:
    def generate(_context: Any, builder: ir.IRBuilder, _signature: Any, arguments: Any) -> Any:
        return builder.bitcast(builder.fptrunc(arguments[0], ir.HalfType()), ir.IntType(16))

    return types.int16(types.float32), generate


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
def call_at(_: Any, address: Any, arguments: Any) -> Definition:
    """Calls a C function that returns nothing, with a tuple of arguments of exactly its types."""

    def generate(_context: Any, builder: ir.IRBuilder, _signature: Any, given: Any) -> None:
        values = cgutils.unpack_tuple(builder, given[1])
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        builder.call(builder.inttoptr(given[0], kind.as_pointer()), values)

    return types.void(types.int64, arguments), generate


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
