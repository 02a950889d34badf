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
    head_page,
    share,
    sink_of,
    token_of,
    visible,
)
from triptych.engine.cpu.kernels.attention_tiles import PAGE, VECTOR
from triptych.engine.cpu.kernels.compiling import for_kernels, kernel
from triptych.engine.cpu.kernels.primitives import call_at, floats_at, larger, use_widest_vectors
from triptych.engine.cpu.kernels.rows import copy, exp, rescale, single
from triptych.engine.cpu.kernels.tiles import TILE_ROWS
from triptych.engine.cpu.kernels.vectors import LANES

ROWS_TOGETHER = 4 * TILE_ROWS  # that share one pass over a head's cache
DEPTH_GRAIN = 4


def head_bytes(dim: int) -> int:
    return 8 * PAGE * dim


def scratch_bytes(rows: int, dim: int, length: int) -> tuple[int, int]:
    """Shared, and a thread's own."""
    return rows * (4 * length + 3 * VECTOR), 0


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
def _multiply(task: Task, inputs: Any, panel: int, depth: int, outputs: Any, accumulate: int) -> None:
    """`inputs` and `outputs` are each an address and a stride."""
    places = task.rows, *inputs, panel, VECTOR * depth, depth, *outputs, accumulate
    call_at(task.multiply, (*places, single(1), np.int64(1), np.int64(0)))


def _run_stage(task: Task, stage: int, part: int, parts: int) -> None:
    """Once a row's query has been used, its place holds the softmax's scale."""
    dim, size, zero = task.mixer.head_dim, _head_bytes(task.mixer.head_dim), np.int64(0)
    low, high = task.start // LANES * LANES, (task.end + DEPTH_GRAIN - 1) // DEPTH_GRAIN * DEPTH_GRAIN
    panels = (high - low + LANES - 1) // LANES
    scores, stride = task.shared, VECTOR * (panels | 1)
    if stage == SCORE:
        for panel in range(*share(zero, panels, part, parts)):
            position = low + LANES * panel
            keys = head_page(task, position // PAGE, size) + 4 * dim * (position % PAGE)
            _multiply(task, (task.queries, 4 * dim), keys, dim, (scores + VECTOR * panel, stride), zero)
    elif stage == SOFTMAX:
        for row in range(*share(zero, task.rows, part, parts)):
            start, end = visible(task.mixer, token_of(task, row))
            scale = _softmax(scores + row * stride, start - low, end - low, high - low, sink_of(task, row))
            floats_at(task.queries)[row * dim] = scale
    elif stage == MIX:
        first, last = share(zero, dim // LANES, part, parts)
        position = low
        while position < high:
            depth, weights = min(PAGE - position % PAGE, high - position), scores + 4 * (position - low)
            values = head_page(task, position // PAGE, size) + 4 * PAGE * dim + VECTOR * (position % PAGE)
            for panel in range(first, last):
                outputs = task.outputs + VECTOR * panel, 4 * dim
                _multiply(task, (weights, stride), values + VECTOR * PAGE * panel, depth, outputs, position - low)
            position += depth
        for row in range(task.rows):
            scale = floats_at(task.queries)[row * dim]
            rescale(task.outputs + 4 * dim * row + VECTOR * first, LANES * (last - first), np.float64(scale))


@functools.cache
def compiled() -> tuple[CFunc, CFunc]:
    """What stores a key and a value, and what runs a part of a stage."""
    return for_kernels(_store, STORE_SIGNATURE), for_kernels(_run_stage, STAGE_SIGNATURE)
