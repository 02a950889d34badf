"""Rounds weights to a few bits, searching for each block's scale and zero. Rows lie across the vector lanes."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from triptych.engine.cpu.kernels.compiling import exact_kernel, for_python, kernel
from triptych.engine.cpu.kernels.primitives import floats_at, larger, use_widest_vectors
from triptych.engine.cpu.kernels.rows import copy, single

BLOCK, ROWS = 32, 64
# Each trial's grid, as how many steps it is wider than the block's values at the bottom and at the top.
TRIALS = (
    (0.0, 0.0),
    (0.3, 0.3),
    (-0.3, 0.0),
    (0.0, -0.3),
    (0.3, -0.2),
    (-0.2, 0.3),
    (-0.45, -0.45),
    (-0.8, -0.1),
    (-0.1, -0.8),
)
LOW, HIGH, SUM_X, STEP, BASE, SUM_Q, SUM_QQ, SUM_QX, BEST_STEP, BEST_BASE, BEST_GAIN, FIELDS = range(12)


@exact_kernel
def _smaller(first: Any, second: Any) -> Any:
    return -larger(-first, -second)


@kernel
def _try_grid(block: int, importance: int, top: Any, total: Any, work: int) -> None:
    """Round to the grid, refit it to those numbers by least squares, and keep the result if it is the best yet."""
    use_widest_vectors()
    state = floats_at(work)
    for lane in range(SUM_Q * ROWS, (SUM_QX + 1) * ROWS):
        state[lane] = 0
    for lane in range(STEP * ROWS, (STEP + 1) * ROWS):
        state[lane] = single(1) / larger(state[lane], single(1e-20))
    for i in range(BLOCK):
        weight, values = floats_at(importance)[i], floats_at(block + 4 * ROWS * i)
        for lane in range(ROWS):
            x = values[lane]
            q = _smaller(top, larger(single(0), np.rint((x - state[BASE * ROWS + lane]) * state[STEP * ROWS + lane])))
            state[SUM_Q * ROWS + lane] += weight * q
            state[SUM_QQ * ROWS + lane] += weight * q * q
            state[SUM_QX * ROWS + lane] += weight * q * x
    for lane in range(ROWS):
        mean_q, mean_x = state[SUM_Q * ROWS + lane] / total, state[SUM_X * ROWS + lane] / total
        spread = larger(state[SUM_QQ * ROWS + lane] - total * mean_q * mean_q, single(1e-3) * total)
        together = state[SUM_QX * ROWS + lane] - total * mean_q * mean_x
        step = together / spread
        base = mean_x - step * mean_q
        # A zero off the grid cannot be stored.
        better = (together * step > state[BEST_GAIN * ROWS + lane]) & (base <= 0) & (base + step * top >= 0)
        state[BEST_STEP * ROWS + lane] = step if better else state[BEST_STEP * ROWS + lane]
        state[BEST_BASE * ROWS + lane] = base if better else state[BEST_BASE * ROWS + lane]
        state[BEST_GAIN * ROWS + lane] = together * step if better else state[BEST_GAIN * ROWS + lane]


@kernel
def _fit(block: int, importance: int, top: Any, trials: int, work: int) -> None:
    state, total = floats_at(work), single(0)
    for lane in range(FIELDS * ROWS):
        state[lane] = 0
    for i in range(BLOCK):
        values, weight = floats_at(block + 4 * ROWS * i), floats_at(importance)[i]
        total += weight
        for lane in range(ROWS):
            state[LOW * ROWS + lane] = _smaller(state[LOW * ROWS + lane], values[lane])
            state[HIGH * ROWS + lane] = larger(state[HIGH * ROWS + lane], values[lane])
            state[SUM_X * ROWS + lane] += weight * values[lane]
    for trial in range(len(TRIALS)):
        below, above = floats_at(trials)[2 * trial], floats_at(trials)[2 * trial + 1]
        for lane in range(ROWS):
            step = (state[HIGH * ROWS + lane] - state[LOW * ROWS + lane]) / (top - below - above)
            state[STEP * ROWS + lane], state[BASE * ROWS + lane] = step, state[LOW * ROWS + lane] - below * step
        if not trial:  # in case no fit can be stored
            copy(work + 4 * STEP * ROWS, work + 4 * BEST_STEP * ROWS, np.int64(2 * ROWS))
        _try_grid(block, importance, top, total, work)
    copy(work + 4 * BEST_STEP * ROWS, work + 4 * STEP * ROWS, np.int64(2 * ROWS))
    _try_grid(block, importance, top, total, work)


def fit_grids(blocks: np.ndarray, importance: np.ndarray, top: float, grids: np.ndarray, start: int, stop: int) -> None:
    """For some of `blocks`, [count, BLOCK, ROWS], write each row's step and base to `grids`, [count, 2, ROWS]."""
    work, trials = np.empty((FIELDS, ROWS), np.float32), np.array(TRIALS, np.float32)
    for index in range(start, stop):
        block, weights = np.int64(blocks[index].ctypes.data), np.int64(importance[index % len(importance)].ctypes.data)
        _fit(block, weights, top, np.int64(trials.ctypes.data), np.int64(work.ctypes.data))
        copy(np.int64(work[BEST_STEP].ctypes.data), np.int64(grids[index].ctypes.data), np.int64(2 * ROWS))
    work[0, 0] = trials[0, 0]  # numba frees an array after its last use by name


@functools.cache
def grid_fitter() -> Callable[..., None]:
    floats = types.float32
    return for_python(fit_grids, floats[:, :, ::1], floats[:, ::1], floats, floats[:, :, ::1], types.int64, types.int64)
