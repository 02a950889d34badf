"""Matmuls on Intel's matrix unit (AMX), which multiplies bfloat16 many times as fast as vectors multiply floats.

Weights that were published as bfloat16 stay so. Each input is split into two bfloat16 numbers, which together keep 16
of its bits and are two lines of a tile. Sums are float32. One row goes the same way as a hundred, so its result never
depends on its batch.
"""

import ctypes
import functools
import sys
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.ccallback import CFunc
from numba.extending import intrinsic

from triptych.engine.cpu.kernels.compiling import exact_kernel, for_kernels
from triptych.engine.cpu.kernels.panels import MATMUL_SIGNATURE
from triptych.engine.cpu.kernels.primitives import Definition, floats_at, use_widest_vectors
from triptych.engine.cpu.kernels.vectors import BYTE, INT, LANES, LONG, Vectors

BAND = 8  # rows of a tile. Inputs are read in whole bands, so their buffers have so many rows to spare
BANDS_AT_ONCE = 4  # of the eight tiles, these hold sums, two hold inputs and two weights
DEPTH_A_TILE, TILE_BYTES, LINE = 32, 1024, 64
STREAM_AHEAD = 4096
ARCH_PRCTL, REQUEST_PERMISSION, TILE_DATA = 158, 0x1023, 18
# The tiles' sizes, for each count of rows up to a band. A product takes a cycle for each line.
LAYOUTS = b"".join(
    bytes([1, *[0] * 15, *[LINE, 0] * 8, *[0] * 16, *[2 * rows] * 6, 16, 16, *[0] * 8]) for rows in range(1, BAND + 1)
)


@functools.cache
def is_usable() -> bool:
    """Linux lends it to a process only when asked."""
    if sys.platform != "linux" or not binding.get_host_cpu_features().get("amx-bf16"):
        return False
    return ctypes.CDLL(None).syscall(ARCH_PRCTL, REQUEST_PERMISSION, TILE_DATA) == 0


@exact_kernel
def _one_panel(
    rows: int, inputs: int, input_stride: int, panel: int, panel_bytes: int, depth: int,
    outputs: int, output_stride: int, accumulate: int, scale: float,
) -> None:  # fmt: skip
    """All rows by one panel, fetching what follows the panel meanwhile."""
    sums, bands = _take_tiles(min(rows, BAND) - 1), (rows + BAND - 1) // BAND
    sweeps = (bands + BANDS_AT_ONCE - 1) // BANDS_AT_ONCE
    ahead, lines = panel + (STREAM_AHEAD if sweeps == 1 else panel_bytes), (TILE_BYTES // LINE + sweeps - 1) // sweeps
    first = 0
    for sweep in range(sweeps):
        count = bands // sweeps + (sweep < bands % sweeps)
        _sweep(count, (inputs + first * input_stride, input_stride // 2, panel, depth, ahead, lines, sums))
        ahead += depth // DEPTH_A_TILE * lines * LINE
        for row in range(min(count * BAND, rows - first)):
            own, target = floats_at(sums + 2 * LINE * row), floats_at(outputs + (first + row) * output_stride)
            if accumulate:
                for lane in range(LANES):
                    target[lane] += (own[lane] + own[LANES + lane]) * scale
            else:
                for lane in range(LANES):
                    target[lane] = (own[lane] + own[LANES + lane]) * scale
        first += count * BAND


def _matmul(
    rows: int, inputs: int, input_stride: int, panel: int, panel_bytes: int, depth: int,
    outputs: int, output_stride: int, accumulate: int, scale: float, count: int, spacing: int,
) -> None:  # fmt: skip
    use_widest_vectors()
    for index in range(count):
        weights, columns = panel + index * spacing * panel_bytes, outputs + index * spacing * 4 * LANES
        _one_panel(rows, inputs, input_stride, weights, panel_bytes, depth, columns, output_stride, accumulate, scale)


@functools.cache
def amx_matmul() -> CFunc:
    binding.initialize_native_asmparser()
    return for_kernels(_matmul, MATMUL_SIGNATURE)


def _assembly(builder: ir.IRBuilder, lines: list[str], *operands: Any) -> None:
    kind = ir.FunctionType(ir.VoidType(), [each.type for each in operands])
    builder.asm(kind, "\n".join(lines), "r," * len(operands) + "~{memory}", operands, True)


@intrinsic
def _take_tiles(_: Any, layout: Any) -> Definition:
    """Torch may have laid them out otherwise on this thread. Returns room on the stack for their sums."""

    def generate(_context: Any, builder: ir.IRBuilder, _signature: Any, arguments: Any) -> Any:
        layouts = cgutils.global_constant(builder, "tile_layouts", cgutils.make_bytearray(LAYOUTS))
        _assembly(
            builder, ["ldtilecfg ($0,$1,1)"], builder.ptrtoint(layouts, LONG), builder.mul(arguments[0], LONG(LINE))
        )
        sums = cgutils.alloca_once(builder, ir.ArrayType(BYTE, BANDS_AT_ONCE * TILE_BYTES), zfill=False)
        sums.align = LINE
        return builder.ptrtoint(sums, LONG)

    return types.int64(types.int64), generate


@intrinsic
def _sweep(_: Any, count: Any, places: Any) -> Definition:
    """sums[count * BAND, 2, LANES] = inputs @ panel."""

    def generate(_context: Any, builder: ir.IRBuilder, _signature: Any, arguments: Any) -> None:
        done = builder.append_basic_block()
        values, switch = cgutils.unpack_tuple(builder, arguments[1]), builder.switch(arguments[0], done)
        for bands in range(1, BANDS_AT_ONCE + 1):
            switch.add_case(LONG(bands), case := builder.append_basic_block())
            builder.position_at_end(case)
            _emit_sweep(Vectors(builder, "plain"), bands, *values)
            builder.branch(done)
        builder.position_at_end(done)

    return types.void(types.int64, places), generate


def _emit_sweep(code: Vectors, bands: int, *places: Any) -> None:
    builder, (inputs, stride, panel, depth, ahead, lines, sums) = code.builder, places

    def load(tile: int, address: Any, row_stride: Any) -> None:
        _assembly(builder, [f"tileloadd ($0,$1,1), %tmm{tile}"], address, row_stride)

    def add(step: Any, weights: int) -> None:
        """Tiles are not renamed, so loads take turns between two, and need not wait for the last product."""
        load(weights, code.offset(panel, step, TILE_BYTES), LONG(LINE))
        for band in range(bands):
            start = code.offset(inputs, 2 * BAND * band, stride)
            load(given := 4 + (band + weights * bands) % 2, code.offset(start, step, LINE), stride)
            _assembly(builder, [f"tdpbf16ps %tmm{weights}, %tmm{given}, %tmm{band}"])

    _assembly(builder, [f"tilezero %tmm{band}" for band in range(bands)])
    with cgutils.for_range(builder, builder.udiv(depth, LONG(DEPTH_A_TILE))) as loop:
        with cgutils.for_range(builder, lines) as line:
            address = code.offset(ahead, code.offset(line.index, loop.index, lines), LINE)
            code.call("llvm.prefetch.p0", ir.VoidType(), code.pointer(BYTE, address), INT(0), INT(2), INT(1))
        with builder.if_else(builder.trunc(loop.index, ir.IntType(1))) as turns:
            for weights, turn in zip((6, 7), turns, strict=True):
                with turn:
                    add(loop.index, weights)
    for band in range(bands):
        _assembly(builder, [f"tilestored %tmm{band}, ($0,$1,1)"], code.offset(sums, band, TILE_BYTES), LONG(LINE))
