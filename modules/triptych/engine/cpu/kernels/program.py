"""The compiled loop in which threads work through a step's table of operations.

Each thread starts on its own contiguous share of an operation's tasks, which keeps its reads sequential, and
then helps with the others' shares. So no thread waits for one that is late or has lost its processor, unless
that one is in the middle of a task.
"""

import functools
from collections.abc import Callable

import numpy as np
from numba import from_dtype, types

from triptych.engine.cpu.kernels import records
from triptych.engine.cpu.kernels.attention import attend, store_kv
from triptych.engine.cpu.kernels.compiling import for_python, kernel
from triptych.engine.cpu.kernels.experts import combine, group_at, route, source_row
from triptych.engine.cpu.kernels.low_rank import update, update_tasks
from triptych.engine.cpu.kernels.primitives import call_at, fetch_add, load_acquire, longs_at, yield_processor
from triptych.engine.cpu.kernels.records import Record
from triptych.engine.cpu.kernels.recurrent import CHANNELS_A_TASK, delta_rule, short_convolution
from triptych.engine.cpu.kernels.rows import activate, add, copy, normalize, quantize, remainder, rescale
from triptych.engine.cpu.kernels.tiles import CACHE_LINE
from triptych.engine.cpu.kernels.vectors import LANES

SPINS_BEFORE_YIELDING = 20_000
BYTES_A_CLAIM = 80_000  # of weights, when rows are few: each claim is an atomic, which stalls the stream of reads


def new_counters(ops: int, threads: int) -> np.ndarray:
    """For each operation: the tasks claimed from each thread's share, then the tasks finished and a route's result.

    They are new at each step. So a thread that wakes after its step has ended finds every task claimed, and
    touches no buffer.
    """
    return np.zeros((ops, threads + 1, CACHE_LINE // 8), np.int64)


@kernel
def _product(op: Record, target: int, first: int, rows: int, matrix: int, panel: int) -> None:
    index = matrix * op.panels + panel
    inputs, outputs = op.source + first * op.source_stride, target + first * op.target_stride + 4 * LANES * panel
    weights = op.weights + index * op.panel_bytes
    call_at(
        op.multiply,
        (
            rows,
            inputs,
            op.source_stride,
            weights,
            op.panel_bytes,
            op.width,
            outputs,
            op.target_stride,
            op.accumulate,
            op.scale,
        ),
    )
    for row in range(rows if op.bias else 0):
        add(op.bias + 4 * LANES * index, outputs + row * op.target_stride, np.int64(LANES))


@kernel
def _on_row(op: Record, step: Record, row: int) -> None:
    source, target = op.source + row * op.source_stride, op.target + row * op.target_stride
    if op.kind == records.NORMALIZE:
        for start in range(0, 4 * op.width, 4 * op.width // op.segments):
            normalize(source + start, op.weights, target + start, op.width // op.segments, step.epsilon, op.accumulate)
    elif op.kind == records.ACTIVATE:
        activate(op, source, op.second + row * op.second_stride, target)
    elif op.kind == records.GATHER:
        chosen = source_row(op, row) if op.routing else longs_at(step.logit_rows)[row]
        copy(op.source + chosen * op.source_stride, target, op.width)
    elif op.kind == records.ADD:
        add(source, target, op.width if source != target else 0)
        rescale(target, op.width, np.float64(op.scale))
    elif op.kind == records.COMBINE:
        combine(op, row, target)
    elif op.kind == records.REMAINDER:
        remainder(source, op.second + row * op.second_stride, target, op.width, op.quantized_as)
    if op.quantized:
        quantize(target, op.quantized + row * op.quantized_stride, op.width, op.quantized_as)


def run(
    thread: int, ops: np.ndarray, mixers: np.ndarray, steps: np.ndarray, rows: np.ndarray,
    pieces: np.ndarray, groups: np.ndarray, selected: int, counters: np.ndarray,
) -> None:  # fmt: skip
    """`groups` holds (first row, count) for the tokens that attend together; `selected` rows need logits."""
    step, threads, none = steps[0], counters.shape[1] - 1, np.int64(0)
    scratch = step.scratch + thread * step.scratch_stride
    for index in range(len(ops)):
        op = ops[index]
        kind, mixer = op.kind, mixers[op.mixer]
        count, grain = selected if op.selected else len(rows), 1
        if kind <= records.EXPERT_MATMUL:
            tasks, grain = op.panels * min(1, count), max(2, BYTES_A_CLAIM // op.panel_bytes) if count < 4 else 1
            if kind == records.EXPERT_MATMUL:
                tasks *= counters[op.route, threads, 1]
        elif kind == records.ATTEND:
            tasks = len(groups) * mixer.kv_heads
        elif kind == records.CONVOLVE:
            tasks = len(pieces) * ((mixer.channels + CHANNELS_A_TASK - 1) // CHANNELS_A_TASK)
        elif kind == records.DELTA:
            tasks = len(pieces) * mixer.kv_heads
        elif kind >= records.SHRINK:
            tasks = update_tasks(op, step)
        else:
            tasks = 1 if kind == records.ROUTE else count if kind == records.COMBINE else count * op.copies
        claims = np.int64(counters.ctypes.data) + index * counters.strides[0]
        finished = claims + threads * CACHE_LINE

        done = 0
        for turn in range(threads):
            owner = (thread + turn) % threads
            start, end = tasks * owner // threads, tasks * (owner + 1) // threads
            claimed = claims + owner * CACHE_LINE
            while start + load_acquire(claimed) < end:
                first = start + fetch_add(claimed, grain)
                for task in range(first, min(first + grain, end)):
                    if kind <= records.LOGITS:
                        _product(op, step.logits if kind == records.LOGITS else op.target, none, count, none, task)
                    elif kind == records.EXPERT_MATMUL:
                        group = group_at(op, task // op.panels)
                        _product(op, op.target, group[1], group[2], group[0], task % op.panels)
                    elif kind == records.ATTEND:
                        head, at = divmod(task, len(groups))
                        attend(op, mixer, step, rows, groups[at, 0], groups[at, 1], head, scratch)
                    elif kind == records.CONVOLVE:
                        short_convolution(op, mixer, pieces[task % len(pieces)], task // len(pieces))
                    elif kind == records.DELTA:
                        delta_rule(op, mixer, step, pieces[task % len(pieces)], task // len(pieces), scratch)
                    elif kind == records.ROUTE:
                        counters[index, threads, 1] = route(op, count)
                    elif kind == records.STORE_KV:
                        store_kv(op, mixer, step, rows[task], task)
                    elif kind < records.SHRINK:
                        _on_row(op, step, task)
                    else:
                        update(op, step, task)
                    done += 1
        if done:
            fetch_add(finished, done)
        spins = 0
        while load_acquire(finished) < tasks:
            spins += 1
            if spins > SPINS_BEFORE_YIELDING:
                yield_processor()


@functools.cache
def compiled() -> Callable[..., None]:
    tables = (from_dtype(each)[::1] for each in (records.OP, records.MIXER, records.STEP, records.ROW, records.PIECE))
    return for_python(run, types.int64, *tables, types.int64[:, ::1], types.int64, types.int64[:, :, ::1])
