"""Attention for Whisper's decoder, whose time goes on reading each window's keys and values again for every token."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numba import types

from triptych.engine.cpu.kernels.compiling import for_kernels, for_python, kernel
from triptych.engine.cpu.kernels.primitives import bytes_at, fetch_add, floats_at, larger, longs_at, use_widest_vectors
from triptych.engine.cpu.kernels.rows import exp, single

WIDTH = 64  # of a head, in every size of Whisper
# A token's row of the table. Its cache is [layers, 2, heads, ROOM, WIDTH], in float32, or with SCALES in int8.
CACHE, SCALES, ROOM, START, STOP, COLUMNS = range(6)
_CLAIMED, _JOINED, _TOKENS, _HEADS, _LAYER, _TABLE, _QUERIES, _SCRATCH, _LONGEST = range(9)


@kernel
def _look(query: int, keys: Any, values: Any, count: int, scratch: int) -> None:
    """Over `count` positions. The result takes the query's place."""
    use_widest_vectors()
    own, scores, peak, total = floats_at(query), floats_at(scratch), single(-1e30), single(0)
    for at in range(count):
        score = single(0)
        for i in range(WIDTH):
            score += own[i] * single(keys[at * WIDTH + i])
        scores[at] = score
    for at in range(count):
        peak = larger(peak, scores[at])
    for at in range(count):
        scores[at] = exp(scores[at] - peak)
        total += scores[at]
    for i in range(WIDTH):
        own[i] = 0
    for at in range(0, count - 3, 4):
        a, b, c, d, first = scores[at], scores[at + 1], scores[at + 2], scores[at + 3], at * WIDTH
        for i in range(WIDTH):
            near = a * single(values[first + i]) + b * single(values[first + WIDTH + i])
            own[i] += near + c * single(values[first + 2 * WIDTH + i]) + d * single(values[first + 3 * WIDTH + i])
    for at in range(count // 4 * 4, count):
        for i in range(WIDTH):
            own[i] += scores[at] * single(values[at * WIDTH + i])
    for i in range(WIDTH):
        own[i] /= total


@kernel
def _scale(address: int, scales: int) -> None:
    for i in range(WIDTH):
        floats_at(address)[i] *= floats_at(scales)[i]


def _work(address: int) -> None:
    """Each thread claims heads of tokens until none is left."""
    job = longs_at(address)
    heads, scratch = job[_HEADS], job[_SCRATCH] + 4 * job[_LONGEST] * fetch_add(address + 8 * _JOINED, 1)
    while True:
        task = fetch_add(address + 8 * _CLAIMED, 1)
        if task >= job[_TOKENS] * heads:
            return
        head, token = divmod(task, job[_TOKENS])  # a draft's tokens then find the head's keys in cache
        row, query = longs_at(job[_TABLE] + 8 * COLUMNS * token), job[_QUERIES] + 4 * WIDTH * (token * heads + head)
        of_keys, count = 2 * heads * job[_LAYER] + head, row[STOP] - row[START]
        keys, values = WIDTH * (of_keys * row[ROOM] + row[START]), WIDTH * ((of_keys + heads) * row[ROOM] + row[START])
        if row[SCALES]:
            _scale(query, row[SCALES] + 4 * WIDTH * of_keys)
            _look(query, bytes_at(row[CACHE] + keys), bytes_at(row[CACHE] + values), count, scratch)
            _scale(query, row[SCALES] + 4 * WIDTH * (of_keys + heads))
        else:
            _look(query, floats_at(row[CACHE] + 4 * keys), floats_at(row[CACHE] + 4 * values), count, scratch)


def _store_kv(news: np.ndarray, table: np.ndarray, layer: int) -> None:
    """`news` is [tokens, 2 * heads, WIDTH]: keys, then values. Each goes to its token's last position."""
    for token in range(len(news)):
        row, cache = table[token], floats_at(table[token, CACHE])
        for head in range(news.shape[1]):
            place = ((layer * news.shape[1] + head) * row[ROOM] + row[STOP] - 1) * WIDTH
            for i in range(WIDTH):
                cache[place + i] = news[token, head, i]


def _round(source: np.ndarray, target: np.ndarray, scales: np.ndarray) -> None:
    """[steps, heads * WIDTH] as int8 [heads, steps, WIDTH], with a scale for each channel."""
    use_widest_vectors()
    scales[:] = 1e-20
    for at in range(len(source)):
        for i in range(len(scales)):
            scales[i] = larger(scales[i], abs(source[at, i]))
    gains = single(127) / scales
    scales /= single(127)
    for at in range(len(source)):
        for head in range(len(target)):
            given, gain, rounded = source[at, head * WIDTH :], gains[head * WIDTH :], target[head, at]
            for i in range(WIDTH):
                rounded[i] = np.int8(np.int32(np.rint(given[i] * gain[i])))


class WhisperKernels:
    def __init__(self) -> None:
        floats, table = types.float32, types.int64[:, ::1]
        self.store_kv = for_python(_store_kv, floats[:, :, ::1], table, types.int64)
        self.round = for_python(_round, floats[:, ::1], types.int8[:, :, ::1], floats[::1])
        self._work = for_kernels(_work, types.void(types.int64))

    def attend(self, queries: np.ndarray, table: np.ndarray, layer: int) -> None:
        """`queries` is [tokens, heads, WIDTH], scaled already, and is overwritten with the result."""
        threads, longest = torch.get_num_threads(), int(table[:, STOP].max())
        scratch = np.empty((threads, longest), np.float32)
        places = (each.ctypes.data for each in (table, queries, scratch))
        job = np.array([0, 0, *queries.shape[:2], layer, *places, longest], np.int64)
        if on_all := _on_torchs_threads():
            on_all(self._work.address, job.ctypes.data, threads, 0)
        else:
            self._work.ctypes(job.ctypes.data)


@functools.cache
def _on_torchs_threads() -> Callable[..., None] | None:
    """They spin between its operations, so threads of our own would have to fight them for the cores."""
    try:
        run = ctypes.CDLL(None).GOMP_parallel
    except (AttributeError, OSError, TypeError):
        return None
    run.argtypes, run.restype = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint), None
    return run
