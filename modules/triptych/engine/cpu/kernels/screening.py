"""For cpu/head_screen.py: packs the head's 2-bit copy, and computes the logits that may be a row's highest."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.extending import intrinsic

from triptych.engine.cpu.kernels import records
from triptych.engine.cpu.kernels.compiling import for_python, kernel
from triptych.engine.cpu.kernels.linear import ONE_PANEL
from triptych.engine.cpu.kernels.panels import bit_runs, stride_bytes
from triptych.engine.cpu.kernels.primitives import Definition, call_at, floats_at, larger, use_widest_vectors
from triptych.engine.cpu.kernels.rows import single, sum_of_squares
from triptych.engine.cpu.kernels.vectors import BYTE, FLOAT, FLOATS, INTS, LANES, Value, Vectors
from triptych.models.tensors.blocks import Format

INT2 = Format("int2", 2, "bytes")
PANELS_A_RUN = 8  # that are ruled out at once


def _emit_packing(code: Vectors, weights: Value, mean: Value, blocks: Value, panel: Value) -> None:
    """Rounds float32 [depth, LANES], less `mean`. A grid spans its block and zero, so no weight is clipped."""
    builder = code.builder

    def math(name: str, *vectors: Value) -> Value:
        return code.call(f"llvm.{name}.v{LANES}f32", FLOATS, *vectors)

    def read(block: Value) -> tuple[list[Value], Value, Value]:
        """Its values, how far they reach below zero, and its step."""
        own, centres = code.offset(weights, block, 4 * LANES * INT2.block), code.offset(mean, block, 4 * INT2.block)
        values, low, high = [], FLOATS(None), FLOATS(None)
        for at in range(INT2.block):
            value = builder.fsub(code.load(FLOATS, own, 4 * LANES * at), code.splat(code.load(FLOAT, centres, 4 * at)))
            low = builder.select(builder.fcmp_ordered("<", low, value), low, value)
            high = builder.select(builder.fcmp_ordered(">", high, value), high, value)
            values.append(value)
        return values, builder.fneg(low), builder.fmul(builder.fsub(high, low), FLOATS(1 / 3))

    def store(vector: Value, block: Value, offset: int) -> None:
        builder.store(vector, code.pointer(vector.type, code.offset(panel, block, stride_bytes(INT2)), offset), 1)

    widest = cgutils.alloca_once_value(builder, FLOATS(1e-20))
    with cgutils.for_range(builder, blocks) as loop:
        builder.store(math("maxnum", builder.load(widest), read(loop.index)[2]), widest)
    row_scale = builder.fmul(builder.load(widest), FLOATS(1 / 254.99))
    store(row_scale, blocks, 0)
    with cgutils.for_range(builder, blocks) as loop:
        values, below, step = read(loop.index)
        scale = math("maxnum", math("ceil", builder.fdiv(step, row_scale)), FLOATS(1))
        inverse = builder.fdiv(FLOATS(1), builder.fmul(scale, row_scale))
        zero = math("rint", builder.fmul(builder.fmul(below, inverse), FLOATS(64)))
        shift, words = builder.fadd(builder.fmul(zero, FLOATS(1 / 64)), FLOATS(0.5)), [INTS(None)] * 2
        for at, value in enumerate(values):
            number = builder.fptosi(code.multiply_add(value, inverse, shift), INTS)
            [run] = bit_runs(INT2.bits)[at // 4]
            words[run.vector] = builder.or_(words[run.vector], builder.shl(number, INTS(8 * (at % 4) + run.first)))
        for index, word in enumerate(words):
            store(word, loop.index, 4 * LANES * index)
        for index, byte in enumerate((scale, zero)):
            store(builder.fptoui(byte, ir.VectorType(BYTE, LANES)), loop.index, (8 + index) * LANES)


@intrinsic
def _pack_panel(_: Any, weights: Any, mean: Any, blocks: Any, panel: Any) -> Definition:
    def generate(_context: Any, builder: ir.IRBuilder, _signature: Any, arguments: Any) -> None:
        _emit_packing(Vectors(builder, "plain"), *arguments)

    return types.void(*[types.int64] * 4), generate


def pack(unpack: int, head: np.ndarray, mean: np.ndarray, panels: np.ndarray, scratch: np.ndarray) -> None:
    """`unpack` is the address of the unpacker for `head`'s panels, and `scratch` holds one as floats."""
    weights, depth = np.int64(scratch.ctypes.data), len(mean)
    for index in range(len(panels)):
        call_at(unpack, (np.int64(head[index].ctypes.data), np.int64(1), head.shape[1], depth, weights))
        _pack_panel(weights, np.int64(mean.ctypes.data), depth // 32, np.int64(panels[index].ctypes.data))


@kernel
def _highest(logits: int, count: int) -> Any:
    use_widest_vectors()
    values, peak = floats_at(logits), single(-1e30)
    for i in range(count):
        peak = larger(peak, values[i])
    return peak


@kernel
def _to_bounds(logits: int, margins: int, count: int, shift: Any, length: Any) -> Any:
    """Returns the highest of them."""
    use_widest_vectors()
    values, own, peak = floats_at(logits), floats_at(margins), single(-1e30)
    for i in range(count):
        bound = values[i] + shift + length * own[i]
        values[i], peak = bound, larger(peak, bound)
    return peak


@kernel
def _dot(first: int, second: int, count: int) -> Any:
    total = single(0)
    for i in range(count):
        total += floats_at(first)[i] * floats_at(second)[i]
    return total


@kernel
def _compute(head: records.Record, row: int, logits: int, panel: int) -> None:
    inputs = np.int64(1), head.source + row * head.source_stride, head.source_stride
    weights = head.weights + panel * head.panel_bytes, head.panel_bytes, head.width
    outputs = logits + 4 * LANES * panel, head.target_stride, np.int64(0)
    call_at(head.multiply, (*inputs, *weights, *outputs, head.scale, *ONE_PANEL))


def refine(ops: np.ndarray, hidden: np.ndarray, mean: np.ndarray, margins: np.ndarray, logits: np.ndarray) -> int:
    """Each row's estimates become upper bounds, and then true logits wherever a bound reaches the highest true one.

    The last of `ops` is the head's matmul. Returns how many panels it computed.
    """
    head, tokens, run = ops[-1], len(margins), PANELS_A_RUN * LANES
    peaks, computed = np.empty((tokens + run - 1) // run, np.float32), 0
    for row in range(len(logits)):
        inputs, own = np.int64(hidden[row].ctypes.data), np.int64(logits[row].ctypes.data)
        shift = head.scale * _dot(inputs, np.int64(mean.ctypes.data), head.width)
        length = head.scale * np.sqrt(sum_of_squares(inputs, head.width))
        for index, start in enumerate(range(0, tokens, run)):
            margin = np.int64(margins.ctypes.data) + 4 * start
            peaks[index] = _to_bounds(own + 4 * start, margin, min(run, tokens - start), shift, length)

        best, likeliest = single(-np.inf), int(peaks.argmax())
        for turn in range(len(peaks)):
            index = (likeliest + turn) % len(peaks)
            if peaks[index] < best:
                continue
            for start in range(index * run, min(tokens, (index + 1) * run), LANES):
                count = min(LANES, tokens - start)
                if not _highest(own + 4 * start, count) < best:
                    _compute(head, np.int64(row), own, start // LANES)
                    best, computed = max(best, _highest(own + 4 * start, count)), computed + 1
    return computed


@functools.cache
def packer() -> Callable[..., None]:
    panels, floats = types.uint8[:, ::1], types.float32[::1]
    return for_python(pack, types.int64, panels, floats, panels, floats)


@functools.cache
def refiner() -> Callable[..., int]:
    floats = types.float32
    return for_python(refine, from_dtype(records.OP)[::1], floats[:, :], floats[::1], floats[::1], floats[:, ::1])
