"""A decoder step as a table of operations, and the compiled loop in which threads work through it.

Each thread starts on its own contiguous share of an operation's tasks, which keeps its reads sequential, and
then helps with the others' shares. So no thread waits for one that is late or has lost its processor, unless
that one is in the middle of a task.
"""

import hashlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numba import njit

from triptych.engine.cpu.kernels import Record, attend, gate, kernel, normalize, product, quantize, remember
from triptych.engine.cpu.primitives import fetch_add, load_acquire, yield_processor

NORMALIZE, GATE, QUANTIZE, PRODUCT, REMEMBER, ATTEND, SELECT, LOGITS = range(8)
CACHE_LINE = 64
SPINS_BEFORE_YIELDING = 20_000


def _record(integers: str, floats: str = "") -> np.dtype:
    return np.dtype([(name, np.int64) for name in integers.split()] + [(name, np.float64) for name in floats.split()])


# `quantized` is where an operation that feeds an int8 product also leaves its rows as int16.
OP = _record(
    "kind layer width source source_stride target target_stride quantized quantized_stride"
    " weights bias stored panels panel_bytes accumulate"
)
STEP = _record("heads kv_heads head_dim cache_stored angles logits scratch scratch_stride score_stride", "epsilon")
ROW = _record("position cache capacity")


def new_counters(ops: int, threads: int) -> np.ndarray:
    """For each operation: the tasks claimed from each thread's share, then the tasks finished."""
    return np.zeros((ops, threads + 1, CACHE_LINE // 8), np.int64)


@kernel
def _prepare_row(op: Record, step: Record, source_row: int, row: int) -> None:
    source, target = op.source + source_row * op.source_stride, op.target + row * op.target_stride
    if op.kind == GATE:
        gate(source, target, op.width)
    elif op.kind != QUANTIZE:
        normalize(source, op.weights, target, op.width, step.epsilon)
    if op.quantized:
        quantize(target, op.quantized + row * op.quantized_stride, op.width)


def _compile(sources: str) -> Callable[..., None]:
    def run(
        thread: int, ops: np.ndarray, steps: np.ndarray, rows: np.ndarray,
        groups: np.ndarray, wanted: np.ndarray, counters: np.ndarray,
    ) -> None:  # fmt: skip
        """`groups` holds (first row, count) for the tokens that attend together; `wanted`, the rows to get logits."""
        _ = sources  # numba's cache key covers this closure, but not the other files compiled in
        step, threads = steps[0], counters.shape[1] - 1
        scratch = step.scratch + thread * step.scratch_stride
        for index in range(len(ops)):
            op = ops[index]
            count = len(wanted) if op.kind >= SELECT else len(rows)
            tasks, grain = count, 1
            if op.kind == ATTEND:
                tasks = len(groups) * step.kv_heads
            elif op.panels:
                tasks, grain = (op.panels if count else 0), (2 if count < 4 else 1)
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
                        if op.panels:
                            product(op, count, task, step.logits if op.kind == LOGITS else op.target)
                        elif op.kind == ATTEND:
                            head, group = divmod(task, len(groups))
                            attend(op, step, rows[groups[group, 0]], groups[group, 0], groups[group, 1], head, scratch)
                        elif op.kind == REMEMBER:
                            remember(op, step, rows[task], task)
                        else:
                            _prepare_row(op, step, wanted[task] if op.kind == SELECT else task, task)
                        done += 1
            if done:
                fetch_add(finished, done)
            spins = 0
            while load_acquire(finished) < tasks:
                spins += 1
                if spins > SPINS_BEFORE_YIELDING:
                    yield_processor()

    try:
        return njit(nogil=True, error_model="numpy", cache=True)(run)
    except RuntimeError:  # no folder to cache in
        return njit(nogil=True, error_model="numpy")(run)


_here = Path(__file__).parent
_sources = b"".join((_here / name).read_bytes() for name in ("kernels.py", "primitives.py", "tiles.py"))
run = _compile(hashlib.sha256(_sources).hexdigest())
