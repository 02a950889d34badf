"""Operations on one row at a time."""

from typing import Any

import numpy as np

from triptych.engine.cpu.kernels.compiling import exact_kernel, kernel
from triptych.engine.cpu.kernels.panels import AS_HALVES, AS_SHORTS
from triptych.engine.cpu.kernels.primitives import (
    bytes_at,
    floats_at,
    larger,
    power_of_two,
    round_to_bytes,
    shorts_at,
    use_widest_vectors,
)
from triptych.engine.cpu.kernels.records import Record

single = np.float32


@exact_kernel
def exp(x: Any) -> Any:
    """Good to float32's last bits for x <= 0, and vectorizable, unlike the C library's."""
    x = larger(x, single(-60))  # further down, products turn subnormal and slow
    whole = np.rint(x * single(1.4426950409))
    rest = x - whole * single(0.693359375) + whole * single(2.12194440e-4)
    series = single(1 / 120) + rest * (single(1 / 720) + rest * single(1 / 5040))
    series = single(1 / 2) + rest * (single(1 / 6) + rest * (single(1 / 24) + rest * series))
    return (single(1) + rest * (single(1) + rest * series)) * power_of_two(whole)


@exact_kernel
def sigmoid(x: Any) -> Any:
    small = exp(-abs(x))
    return (single(1) if x > 0 else small) / (single(1) + small)


@kernel
def copy(source: int, target: int, width: int) -> None:
    values, result = floats_at(source), floats_at(target)
    for i in range(width):
        result[i] = values[i]


@kernel
def sum_of_squares(source: int, width: int) -> Any:
    values, squares = floats_at(source), single(0)
    for i in range(width):
        squares += values[i] * values[i]
    return squares


@kernel
def rescale(address: int, width: int, scale: float) -> None:
    values, factor = floats_at(address), single(scale)
    for i in range(width):
        values[i] *= factor


@kernel
def normalize(source: int, weights: int, target: int, width: int, epsilon: float, accumulate: int) -> None:
    values, factors, result = floats_at(source), floats_at(weights), floats_at(target)
    scale = single(1 / np.sqrt(sum_of_squares(source, width) / width + epsilon))
    if accumulate:
        for i in range(width):
            result[i] += values[i] * scale * factors[i]
    elif source == target:  # a loop of its own, since one over two overlapping arrays is not vectorized
        for i in range(width):
            result[i] = result[i] * scale * factors[i]
    else:
        for i in range(width):
            result[i] = values[i] * scale * factors[i]


@exact_kernel
def _gated(gate: Any, up: Any, shape: Any) -> Any:
    """Every activation is a sigmoid of an odd polynomial, tanh's GELU too."""
    slope, cubic, limit, shift = shape
    gate = -larger(-gate, -limit)
    return gate * sigmoid(gate * (slope + cubic * gate * gate)) * (larger(-larger(-up, -limit), -limit) + shift)


@kernel
def activate(op: Record, source: int, second: int, target: int) -> None:
    use_widest_vectors()
    gates, ups, result = floats_at(source), floats_at(second), floats_at(target)
    shape = op.slope, op.cubic, op.limit, op.shift
    if op.interleaved:
        for i in range(op.width):
            result[i] = _gated(gates[2 * i], gates[2 * i + 1], shape)
    else:
        for i in range(op.width):
            result[i] = _gated(gates[i], ups[i], shape)
    if op.row_gate:
        rescale(target, op.width, sigmoid(gates[op.row_gate]))


@kernel
def add(source: int, target: int, width: int) -> None:
    values, result = floats_at(source), floats_at(target)
    for i in range(width):
        result[i] += values[i]


@kernel
def quantize(source: int, target: int, width: int, form: int) -> None:
    use_widest_vectors()
    if form == AS_SHORTS:
        _to_shorts(source, target, width)
    elif form == AS_HALVES:
        _to_halves(source, target, width)
    elif form == 32:
        for block in range(width // 32):
            round_to_bytes(source + 128 * block, target + 32 * block, target + width + 8 * block, 32)
    else:
        for block in range(width // 16):
            round_to_bytes(source + 64 * block, target + 16 * block, target + width + 8 * block, 16)


@kernel
def remainder(source: int, rounded: int, target: int, width: int, block: int) -> None:
    """What rounding a row to bytes left over."""
    for i in range(width):
        step = floats_at(rounded + width)[2 * (i // block)]
        floats_at(target)[i] = floats_at(source)[i] - step * single(bytes_at(rounded)[i])


@exact_kernel
def _nearest_bfloat16(value: Any) -> Any:
    return np.int32((single(value).view(np.int32) + np.int32(0x8000)) & np.int32(-0x10000))


@kernel
def _to_halves(source: int, target: int, width: int) -> None:
    use_widest_vectors()
    values, highs, lows = floats_at(source), shorts_at(target), shorts_at(target + 2 * width + 64)
    for i in range(width):
        high = _nearest_bfloat16(values[i])
        highs[i], lows[i] = high >> 16, _nearest_bfloat16(values[i] - np.int32(high).view(np.float32)) >> 16


@kernel
def _to_shorts(source: int, target: int, width: int) -> None:
    use_widest_vectors()
    values, result = floats_at(source), shorts_at(target)
    peak = single(1e-20)
    for i in range(width):
        peak = larger(peak, abs(values[i]))
    scale = single(32767) / peak
    for i in range(width):
        result[i] = np.int32(np.rint(values[i] * scale))
    floats_at(target + 2 * width)[0] = single(1) / scale
