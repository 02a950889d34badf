"""Attention over a sequence's cache.

One layer's page for one key-value head is the keys as panels of positions, then the values as panels of
dimensions, so attention is two matrix products.
"""

from typing import Any

import numpy as np

from triptych.engine.cpu.kernels.compiling import kernel
from triptych.engine.cpu.kernels.paging import page_at
from triptych.engine.cpu.kernels.primitives import call_at, floats_at, half_bits, larger, shorts_at, use_widest_vectors
from triptych.engine.cpu.kernels.records import Record
from triptych.engine.cpu.kernels.rows import copy, exp, normalize, rescale, sigmoid, single, sum_of_squares
from triptych.engine.cpu.kernels.vectors import LANES

PAGE = 64  # tokens
DEPTH_GRAIN = 4
NO_SINK = single(-1e30)
FLOAT16_MAX = single(65504)


@kernel
def _head_page(mixer: Record, step: Record, row: Record, head: int, position: int) -> tuple[int, int]:
    """Where a head's keys and values start, in the page that holds `position`."""
    extent = PAGE * mixer.head_dim * step.cache_bytes
    keys = page_at(mixer, row.tables, position // PAGE) + 2 * head * extent
    return keys, keys + extent


@kernel
def _rotate(address: int, angles: int, half: int) -> None:
    firsts, seconds = floats_at(address), floats_at(address + 4 * half)
    cosines, sines = floats_at(angles), floats_at(angles + 4 * half)
    for i in range(half):
        first, second = firsts[i], seconds[i]
        firsts[i] = first * cosines[i] - second * sines[i]
        seconds[i] = second * cosines[i] + first * sines[i]


@kernel
def _position(mixer: Record, step: Record, address: int, norm: int, index: int) -> None:
    if norm:
        normalize(address, norm, address, mixer.head_dim, step.epsilon, np.int64(0))
    _rotate(address, mixer.angles + 4 * mixer.turned * index, mixer.turned // 2)


@kernel
def _store(address: int, index: int, value: Any, size: int) -> None:
    if size == 2:
        shorts_at(address)[index] = half_bits(larger(-larger(-value, -FLOAT16_MAX), -FLOAT16_MAX))
    else:
        floats_at(address)[index] = value


@kernel
def store_kv(op: Record, mixer: Record, step: Record, row: Record, index: int) -> None:
    """Rotate one token's queries and keys, cache its keys and values, and group its queries by key-value head."""
    dim, group, size = mixer.head_dim, mixer.heads // mixer.kv_heads, step.cache_bytes
    heads = op.source + index * op.source_stride
    for head in range(mixer.heads):
        query = op.target + head // group * op.target_stride + 4 * dim * (group * index + head % group)
        copy(heads + 4 * mixer.query_step * head, query, dim)
        _position(mixer, step, query, mixer.query_norm, index)
        rescale(query, dim, np.float64(mixer.scale * row.growth))

    for head in range(mixer.kv_heads * mixer.owns_keys):
        key = heads + 4 * (mixer.query_step * mixer.heads + dim * head)
        value = key + 4 * dim * mixer.kv_heads
        _position(mixer, step, key, mixer.key_norm, index)
        if mixer.normalizes_values:
            rescale(value, dim, 1 / np.sqrt(sum_of_squares(value, dim) / dim + step.epsilon))
        keys, values = _head_page(mixer, step, row, head, row.position)
        slot = row.position % PAGE
        keys += (slot // LANES * dim * LANES + slot % LANES) * size
        for i in range(dim):
            _store(keys, i * LANES, floats_at(key)[i], size)
        for block in range(dim // LANES):
            panel = values + (block * PAGE + slot) * LANES * size
            for lane in range(LANES):
                _store(panel, lane, floats_at(value)[block * LANES + lane], size)


@kernel
def _soften(address: int, start: int, end: int, padded: int, sink: Any) -> Any:
    """Softmax from `start` to `end` but for its scale, which is returned, and zeros around that up to `padded`."""
    use_widest_vectors()
    scores, visible, peak = floats_at(address), floats_at(address + 4 * start), sink
    for i in range(end - start):
        peak = larger(peak, visible[i])
    total = single(0)
    for i in range(end - start):
        visible[i] = exp(visible[i] - peak)
        total += visible[i]
    for i in range(start):
        scores[i] = 0
    for i in range(end, padded):
        scores[i] = 0
    return single(1) / (total + exp(sink - peak))


@kernel
def _visible(mixer: Record, row: Record) -> tuple[int, int]:
    start = max(0, row.position + 1 - mixer.window) if mixer.window else 0
    return start, max(row.position + 1, row.span_end * mixer.sees_whole_spans)


@kernel
def attend(
    op: Record, mixer: Record, step: Record, table: Any, first: int, count: int, head: int, scratch: int
) -> None:
    """`count` consecutive tokens of one sequence, for all the query heads that share one key-value head."""
    dim, group, size = mixer.head_dim, mixer.heads // mixer.kv_heads, step.cache_bytes
    low = _visible(mixer, table[first])[0] // LANES * LANES
    high = (_visible(mixer, table[first + count - 1])[1] + DEPTH_GRAIN - 1) // DEPTH_GRAIN * DEPTH_GRAIN
    rows, queries = count * group, op.source + head * op.source_stride + 4 * dim * group * first
    scores, stride, one = scratch + 4 * dim * rows, step.score_stride, single(1)

    for start in range(low, high, LANES):
        keys = _head_page(mixer, step, table[first], head, start)[0]
        panel, target = keys + start % PAGE * dim * size, scores + 4 * (start - low)
        places = (rows, queries, 4 * dim, panel, dim * LANES * size, dim, target, stride, np.int64(0), one)
        call_at(step.cache_multiply, (*places, np.int64(1), np.int64(0)))
    for each in range(rows):
        start, end = _visible(mixer, table[first + each // group])
        sink = floats_at(mixer.sinks)[head * group + each % group] if mixer.sinks else NO_SINK
        # The row's query has been used, so its place can hold the scale.
        floats_at(queries)[each * dim] = _soften(scores + each * stride, start - low, end - low, high - low, sink)
    start = low
    while start < high:
        depth, weights = min(PAGE - start % PAGE, high - start), scores + 4 * (start - low)
        values = _head_page(mixer, step, table[first], head, start)[1]
        for block in range(dim // LANES):
            panel, target = values + (block * PAGE + start % PAGE) * LANES * size, scratch + 4 * LANES * block
            places = (rows, weights, stride, panel, depth * LANES * size, depth, target, 4 * dim, start - low, one)
            call_at(step.cache_multiply, (*places, np.int64(1), np.int64(0)))
        start += depth

    for each in range(rows):
        token, query_head = first + each // group, head * group + each % group
        result = op.target + token * op.target_stride + 4 * dim * query_head
        copy(scratch + 4 * dim * each, result, dim)
        rescale(result, dim, np.float64(floats_at(queries)[each * dim]))
        if op.second:
            gates = floats_at(op.second + token * op.second_stride + 4 * (mixer.query_step * query_head + dim))
            for i in range(dim):
                floats_at(result)[i] *= sigmoid(gates[i])
