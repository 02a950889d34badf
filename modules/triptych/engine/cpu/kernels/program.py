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
from triptych.engine.cpu.kernels.attention import attend, attention_turns, store_kv
from triptych.engine.cpu.kernels.compiling import for_python, kernel
from triptych.engine.cpu.kernels.experts import combine, route, source_row
from triptych.engine.cpu.kernels.linear import (
    MOST_PREFETCHED,
    STREAMED_ROWS,
    Split,
    first_weights,
    matmul_task,
    prefetch_streams,
    split_matmul,
)
from triptych.engine.cpu.kernels.low_rank import update, update_tasks
from triptych.engine.cpu.kernels.primitives import (
    SPINS_BEFORE_YIELDING,
    fetch_add,
    load_acquire,
    longs_at,
    yield_processor,
)
from triptych.engine.cpu.kernels.records import Record
from triptych.engine.cpu.kernels.recurrent import (
    CHANNELS_A_TASK,
    delta_rule,
    keep_history,
    mamba_scan,
    short_convolution,
)
from triptych.engine.cpu.kernels.rows import activate, add, copy, normalize, quantize, remainder, rescale
from triptych.engine.cpu.kernels.tiles import CACHE_LINE


def new_counters(ops: int, threads: int) -> np.ndarray:
    """For each operation: the tasks claimed from each thread's share, then the tasks finished and a route's result.

    They are new at each step. So a thread that wakes after its step has ended finds every task claimed, and
    touches no buffer.
    """
    return np.zeros((ops, threads + 1, CACHE_LINE // 8), np.int64)


@kernel
def _split(ops: np.ndarray, index: int, rows: int, counters: np.ndarray) -> Split:
    op, threads = ops[index], counters.shape[1] - 1
    if op.kind == records.EXPERT_MATMUL:
        return split_matmul(op, rows * ops[op.route].copies, counters[op.route, threads, 1], threads)
    return split_matmul(op, rows, np.int64(1), threads)


@kernel
def _on_row(op: Record, step: Record, row: int) -> None:
    source, target = op.source + row * op.source_stride, op.target + row * op.target_stride
    if op.kind == records.NORMALIZE:
        for start in range(0, 4 * op.width, 4 * op.width // op.segments):
            weights = op.weights + start * op.segment_weights
            normalize(source + start, weights, target + start, op.width // op.segments, step.epsilon, op.accumulate)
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
    step, threads = steps[0], counters.shape[1] - 1
    scratch = step.scratch + thread * step.scratch_stride
    coming = prefetched = np.int64(0)  # the next matmul, and the bytes fetched of each of its streams
    for index in range(len(ops)):
        op = ops[index]
        kind, mixer = op.kind, mixers[op.mixer]
        count, spacing, grain = selected if op.selected else len(rows), 1, 1
        if kind <= records.EXPERT_MATMUL:
            tasks, spacing, grain = _split(ops, np.int64(index), count, counters)
        elif kind == records.ATTEND:
            tasks = attention_turns(mixer, rows, groups, threads)
        elif kind == records.CONVOLVE:
            tasks = len(pieces) * ((mixer.channels + CHANNELS_A_TASK - 1) // CHANNELS_A_TASK)
        elif kind == records.DELTA:
            tasks = len(pieces) * mixer.kv_heads
        elif kind in (records.MAMBA, records.KEEP_HISTORY):
            tasks = len(pieces) * op.segments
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
                    if kind <= records.EXPERT_MATMUL:
                        matmul_task(op, step.logits if kind == records.LOGITS else op.target, count, spacing, task)
                    elif kind == records.ATTEND:
                        attend(op, mixer, step, rows, groups, task, thread, threads, claims)
                    elif kind == records.CONVOLVE:
                        short_convolution(op, mixer, pieces[task % len(pieces)], task // len(pieces))
                    elif kind == records.DELTA:
                        delta_rule(op, mixer, step, pieces[task % len(pieces)], task // len(pieces), scratch)
                    elif kind == records.MAMBA:
                        mamba_scan(op, mixer, pieces[task % len(pieces)], task // len(pieces), scratch)
                    elif kind == records.KEEP_HISTORY:
                        keep_history(op, mixer, pieces[task], np.int64(0), mixer.history_width)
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

        # Memory would sit idle while this thread waits, so it fetches the weights that it will start on.
        while coming < len(ops) and (coming <= index or ops[coming].kind > records.EXPERT_MATMUL):
            coming, prefetched = coming + 1, np.int64(0)
        is_known = coming < len(ops) and ops[coming].route < index
        if is_known and len(rows) <= STREAMED_ROWS and load_acquire(finished) < tasks:
            ahead = _split(ops, coming, selected if ops[coming].selected else len(rows), counters)
            if ahead.tasks:
                weights = first_weights(ops[coming], ahead.spacing, ahead.tasks * thread // threads)
                while prefetched < MOST_PREFETCHED and load_acquire(finished) < tasks:
                    prefetched = prefetch_streams(ops[coming], ahead.spacing, weights, prefetched)
        spins = 0
        while load_acquire(finished) < tasks:
            spins += 1
            if spins > SPINS_BEFORE_YIELDING:
                yield_processor()


@functools.cache
def compiled() -> Callable[..., None]:
    tables = (from_dtype(each)[::1] for each in (records.OP, records.MIXER, records.STEP, records.ROW, records.PIECE))
    return for_python(run, types.int64, *tables, types.int64[:, ::1], types.int64, types.int64[:, :, ::1])
