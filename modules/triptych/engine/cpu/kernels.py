"""The operations of a decoder step, each cut into tasks that any thread may take.

Buffers are passed as addresses and strides are in bytes. One layer's cache for one key-value head is the
keys as panels of positions, then the values as panels of dimensions, so attention is two matrix products.
"""

from typing import Any

import numpy as np
from numba import njit

from triptych.engine.cpu.primitives import floats_at, half_bits, larger, power_of_two, shorts_at
from triptych.engine.cpu.tiles import FLOAT16, FLOAT32, LANES, TILE_ROWS, UNROLL, tile

Record = Any  # one element of a structured array: see program.py
single = np.float32
kernel = njit(fastmath={"contract", "reassoc", "nsz", "arcp"}, error_model="numpy", _nrt=False, no_cpython_wrapper=True)
# Reassociation would undo the two-part subtraction in `exp`.
exact_kernel = njit(fastmath={"contract"}, error_model="numpy", _nrt=False, no_cpython_wrapper=True, forceinline=True)

STREAM_AHEAD = 2048
VALUE_CHUNK = 256  # positions summed at a time, so that their values stay in the first-level cache


@exact_kernel
def exp(x: Any) -> Any:
    """Good to float32's last bits for x <= 0, and vectorizable, unlike the C library's."""
    x = larger(x, single(-60))  # further down, products turn subnormal and slow
    whole = np.rint(x * single(1.4426950409))
    rest = x - whole * single(0.693359375) + whole * single(2.12194440e-4)
    series = single(1 / 120) + rest * (single(1 / 720) + rest * single(1 / 5040))
    series = single(1 / 2) + rest * (single(1 / 6) + rest * (single(1 / 24) + rest * series))
    return (single(1) + rest * (single(1) + rest * series)) * power_of_two(whole)


@kernel
def multiply(
    stored: int, rows: int, inputs: int, input_stride: int, panel: int, panel_bytes: int, depth: int,
    outputs: int, output_stride: int, accumulate: bool,
) -> None:  # fmt: skip
    """All rows by one panel, fetching what follows the panel meanwhile."""
    tiles = (rows + TILE_ROWS - 1) // TILE_ROWS
    share = panel_bytes // tiles
    # One tile just streams. Several take a share each of the next panel, so memory never sits idle.
    ahead = panel + (STREAM_AHEAD if tiles == 1 else panel_bytes)
    step = 16 * share // depth
    row = 0
    for left in range(tiles, 0, -1):
        height = (rows - row + left - 1) // left
        source, target = inputs + row * input_stride, outputs + row * output_stride
        tile(stored, height, source, input_stride, panel, depth, ahead, step, target, output_stride, accumulate)
        row += height
        ahead += share


@kernel
def product(op: Record, rows: int, panel: int, target: int) -> None:
    outputs = target + 4 * LANES * panel
    weights = op.weights + panel * op.panel_bytes
    multiply(
        op.stored, rows, op.source, op.source_stride, weights, op.panel_bytes, op.width,
        outputs, op.target_stride, op.accumulate != 0,
    )  # fmt: skip
    if op.bias:
        bias = floats_at(op.bias + 4 * LANES * panel)
        for row in range(rows):
            values = floats_at(outputs + row * op.target_stride)
            for lane in range(LANES):
                values[lane] += bias[lane]


@kernel
def normalize(source: int, weights: int, target: int, width: int, epsilon: float) -> None:
    values, gains, result = floats_at(source), floats_at(weights), floats_at(target)
    squares = single(0)
    for i in range(width):
        squares += values[i] * values[i]
    scale = single(1 / np.sqrt(squares / width + epsilon))
    for i in range(width):
        result[i] = values[i] * scale * gains[i]


@kernel
def gate(source: int, target: int, width: int) -> None:
    """SiLU of the row's first half, times its second half."""
    values, result = floats_at(source), floats_at(target)
    for i in range(width):
        x = values[i]
        small = exp(-abs(x))
        result[i] = x * (single(1) if x > 0 else small) / (single(1) + small) * values[width + i]


@kernel
def quantize(source: int, target: int, width: int) -> None:
    """A row as int16, followed by its scale."""
    values, result = floats_at(source), shorts_at(target)
    peak = single(1e-20)
    for i in range(width):
        peak = larger(peak, abs(values[i]))
    scale = single(32767) / peak
    for i in range(width):
        result[i] = np.int32(np.rint(values[i] * scale))
    floats_at(target + 2 * width)[0] = single(1) / scale


@kernel
def rotate(address: int, angles: int, half: int) -> None:
    values, turns = floats_at(address), floats_at(angles)  # cosines, then sines
    for i in range(half):
        first, second = values[i], values[half + i]
        values[i] = first * turns[i] - second * turns[half + i]
        values[half + i] = second * turns[i] + first * turns[half + i]


@kernel
def head_cache(step: Record, row: Record, layer: int, head: int) -> tuple[int, int, int]:
    """Where a head's keys and values start, and the size of one number there."""
    size = 4 if step.cache_stored == FLOAT32 else 2
    extent = row.capacity * step.head_dim * size
    keys = row.cache + (layer * step.kv_heads + head) * 2 * extent
    return keys, keys + extent, size


@kernel
def store(address: int, index: int, value: Any, stored: int) -> None:
    if stored == FLOAT16:
        shorts_at(address)[index] = half_bits(value)
    else:
        floats_at(address)[index] = value


@kernel
def remember(op: Record, step: Record, row: Record, index: int) -> None:
    """Rotate one token's queries and keys, cache its keys and values, and group its queries by key-value head."""
    dim, group = step.head_dim, step.heads // step.kv_heads
    heads = op.source + index * op.source_stride
    for head in range(step.heads + step.kv_heads):
        address = heads + 4 * dim * head
        if op.weights:
            normalize(address, op.weights + (0 if head < step.heads else 4 * dim), address, dim, step.epsilon)
        rotate(address, step.angles + 4 * dim * index, dim // 2)

    scale = single(1 / np.sqrt(dim))
    block, lane = row.position // LANES, row.position % LANES
    for head in range(step.kv_heads):
        queries = floats_at(heads + 4 * dim * group * head)
        grouped = floats_at(op.target + head * op.target_stride + 4 * dim * group * index)
        for i in range(group * dim):
            grouped[i] = queries[i] * scale
        keys, values, _ = head_cache(step, row, op.layer, head)
        key = floats_at(heads + 4 * dim * (step.heads + head))
        value = floats_at(heads + 4 * dim * (step.heads + step.kv_heads + head))
        for i in range(dim):
            store(keys, (block * dim + i) * LANES + lane, key[i], step.cache_stored)
            store(values, (i // LANES * row.capacity + row.position) * LANES + i % LANES, value[i], step.cache_stored)


@kernel
def soften(address: int, visible: int, padded: int) -> None:
    """Softmax over the first `visible` scores, and zeros up to `padded`."""
    scores = floats_at(address)
    peak = scores[0]
    for i in range(visible):
        peak = larger(peak, scores[i])
    total = single(0)
    for i in range(visible):
        scores[i] = exp(scores[i] - peak)
        total += scores[i]
    scale = single(1) / total
    for i in range(visible):
        scores[i] *= scale
    for i in range(visible, padded):
        scores[i] = 0


@kernel
def attend(op: Record, step: Record, row: Record, first: int, count: int, head: int, scratch: int) -> None:
    """`count` consecutive tokens of one sequence, for all the query heads that share one key-value head."""
    dim, group, stored = step.head_dim, step.heads // step.kv_heads, step.cache_stored
    keys, values, size = head_cache(step, row, op.layer, head)
    rows, length = count * group, (row.position + count + UNROLL - 1) // UNROLL * UNROLL
    queries = op.source + head * op.source_stride + 4 * dim * group * first
    scores, stride = scratch + 4 * dim * rows, step.score_stride

    panel_bytes = dim * LANES * size
    for block in range((length + LANES - 1) // LANES):
        panel, target = keys + block * panel_bytes, scores + 4 * LANES * block
        multiply(stored, rows, queries, 4 * dim, panel, panel_bytes, dim, target, stride, False)
    for each in range(rows):
        soften(scores + each * stride, row.position + each // group + 1, length)
    for block in range(dim // LANES):
        for start in range(0, length, VALUE_CHUNK):
            depth = min(VALUE_CHUNK, length - start)
            panel, target = values + (block * row.capacity + start) * LANES * size, scratch + 4 * LANES * block
            weights, panel_bytes = scores + 4 * start, depth * LANES * size
            multiply(stored, rows, weights, stride, panel, panel_bytes, depth, target, 4 * dim, start > 0)

    for token in range(count):
        mixed = floats_at(scratch + 4 * dim * group * token)
        result = floats_at(op.target + (first + token) * op.target_stride + 4 * dim * group * head)
        for i in range(group * dim):
            result[i] = mixed[i]
