"""Attention in float32, as two matmuls. Unquantized answers should equal transformers' own, and fewer bits flip ties.

A head's part of a page is keys [PAGE / LANES][dim][LANES], then values [dim / LANES][PAGE][LANES].
"""

import functools
from typing import Any

import numpy as np
from numba.core.ccallback import CFunc

from triptych.engine.cpu.kernels.attention_task import (
    MIX,
    SCORE,
    SOFTMAX,
    STAGE_SIGNATURE,
    STORE_SIGNATURE,
    Task,
    four,
    head_page,
    share,
    sink_of,
    streams,
    token_of,
    visible,
)
from triptych.engine.cpu.kernels.attention_tiles import ANY_INSTRUCTIONS, FLOAT_ROWS, PAGE, STREAMS, VECTOR, float_tile
from triptych.engine.cpu.kernels.compiling import for_kernels, kernel
from triptych.engine.cpu.kernels.primitives import floats_at, larger, use_widest_vectors
from triptych.engine.cpu.kernels.rows import copy, exp, rescale, single
from triptych.engine.cpu.kernels.vectors import LANES

ROWS_TOGETHER = 4 * FLOAT_ROWS  # that share one pass over a head's cache


def head_bytes(dim: int) -> int:
    return 8 * PAGE * dim


def scratch_bytes(rows: int, dim: int, length: int) -> tuple[int, int]:
    """Shared, and a thread's own."""
    return rows * (4 * (length + PAGE) + VECTOR), 0


_head_bytes = kernel(head_bytes)


def _store(key: int, value: int, dim: int, page: int, head: int, slot: int) -> None:
    keys = page + head * _head_bytes(dim)
    column = floats_at(keys + VECTOR * dim * (slot // LANES) + 4 * (slot % LANES))
    for at in range(dim):
        column[at * LANES] = floats_at(key)[at]
    for panel in range(dim // LANES):
        copy(value + VECTOR * panel, keys + 4 * PAGE * dim + VECTOR * (panel * PAGE + slot), np.int64(LANES))


@kernel
def _softmax(address: int, start: int, end: int, padded: int, sink: Any) -> Any:
    """From `start` to `end`, but for its scale, which is returned, and with zeros around that up to `padded`."""
    use_widest_vectors()
    scores, seen, peak = floats_at(address), floats_at(address + 4 * start), sink
    for i in range(end - start):
        peak = larger(peak, seen[i])
    total = single(0)
    for i in range(end - start):
        seen[i] = exp(seen[i] - peak)
        total += seen[i]
    for i in range(start):
        scores[i] = 0
    for i in range(end, padded):
        scores[i] = 0
    return single(1) / (total + exp(sink - peak))


@kernel
def _multiply(
    rows: int, inputs: Any, panel: int, depth: int, outputs: Any, accumulate: bool, ahead: Any, skip: int
) -> None:
    """All rows by one panel. `inputs` and `outputs` are each an address and a stride; `skip` moves each of `ahead`."""
    use_widest_vectors()
    ahead = ahead[0] + skip, ahead[1] + skip, ahead[2] + skip, ahead[3] + skip
    for row in range(0, rows, FLOAT_ROWS):
        source, target = (inputs[0] + row * inputs[1], inputs[1]), (outputs[0] + row * outputs[1], outputs[1])
        float_tile(ANY_INSTRUCTIONS, (min(FLOAT_ROWS, rows - row), source, panel, depth, target, accumulate, ahead))


def _run_stage(task: Task, stage: int, part: int, parts: int) -> None:
    """Once a row's query has been used, its place holds the softmax's scale."""
    dim, size, zero, one = task.mixer.head_dim, _head_bytes(task.mixer.head_dim), np.int64(0), np.int64(1)
    first_page, end_page = task.start // PAGE, (task.end - 1) // PAGE + 1
    low, high = PAGE * first_page, (task.end + STREAMS - 1) // STREAMS * STREAMS
    scores, stride = task.shared, 4 * PAGE * (end_page - first_page) + VECTOR
    if stage == SCORE:
        for page in range(*share(first_page, end_page, part, parts)):
            keys, ahead = head_page(task, page, size), streams(task, four(page + 1, one), size, zero, size // 2)
            for at in range(0, min(PAGE, high - PAGE * page), LANES):
                queries, outputs = (task.queries, 4 * dim), (scores + 4 * (PAGE * page + at - low), stride)
                _multiply(task.rows, queries, keys + 4 * dim * at, dim, outputs, np.bool_(False), ahead, dim * at)
    elif stage == SOFTMAX:
        for row in range(*share(zero, task.rows, part, parts)):
            start, end = visible(task.mixer, token_of(task, row))
            scale = _softmax(scores + row * stride, start - low, end - low, high - low, sink_of(task, row))
            floats_at(task.queries)[row * dim] = scale
    elif stage == MIX:
        first, last = share(zero, dim // LANES, part, parts)
        offset, panel_bytes = size // 2 + VECTOR * PAGE * first, VECTOR * PAGE
        for page in range(first_page, end_page):
            values = head_page(task, page, size) + offset
            ahead = streams(task, four(page + 1, one), size, offset, panel_bytes * (last - first))
            weights, depth = (scores + 4 * (PAGE * page - low), stride), min(PAGE, high - PAGE * page)
            for at in range(last - first):
                outputs, skip = (task.outputs + VECTOR * (first + at), 4 * dim), at * panel_bytes
                _multiply(task.rows, weights, values + skip, depth, outputs, page > first_page, ahead, skip // STREAMS)
        for row in range(task.rows):
            scale = floats_at(task.queries)[row * dim]
            rescale(task.outputs + 4 * dim * row + VECTOR * first, LANES * (last - first), np.float64(scale))


@functools.cache
def compiled() -> tuple[CFunc, CFunc]:
    """What stores a key and a value, and what runs a part of a stage."""
    return for_kernels(_store, STORE_SIGNATURE), for_kernels(_run_stage, STAGE_SIGNATURE)
