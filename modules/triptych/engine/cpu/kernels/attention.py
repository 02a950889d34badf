"""Attention over the paged KV cache: rotary positions, and how its work is shared among threads.

The arithmetic is called by its address. It is in attention_exact.py, or for quantized models attention_quantized.py.
"""

from typing import Any

import numpy as np

from triptych.engine.cpu.kernels.attention_task import FINISH, Task, share, visible
from triptych.engine.cpu.kernels.attention_tiles import PAGE
from triptych.engine.cpu.kernels.compiling import kernel
from triptych.engine.cpu.kernels.paging import page_at
from triptych.engine.cpu.kernels.primitives import (
    SPINS_BEFORE_YIELDING,
    call_at,
    fetch_add,
    floats_at,
    load_acquire,
    yield_processor,
)
from triptych.engine.cpu.kernels.records import Record
from triptych.engine.cpu.kernels.rows import copy, normalize, rescale, sigmoid, sum_of_squares
from triptych.engine.cpu.kernels.tiles import CACHE_LINE

TEAM_POSITIONS = 1024  # a task that sees fewer is over before threads could share it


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
def store_kv(op: Record, mixer: Record, step: Record, row: Record, index: int) -> None:
    """Rotate one token's queries and keys, cache its keys and values, and group its queries by KV head."""
    dim, group = mixer.head_dim, mixer.heads // mixer.kv_heads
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
        page = page_at(mixer, row.tables, row.position // PAGE)
        call_at(step.store_kv, (key, value, dim, page, head, row.position % PAGE))


@kernel
def attention_turns(mixer: Record, rows: Any, groups: Any, threads: int) -> int:
    """How many times `attend` is to be called: once for each task, which is a group of tokens and a KV head.

    Where long tasks do not divide evenly among the threads, each thread's last turn is in a team for one of the rest.
    """
    tasks = len(groups) * mixer.kv_heads
    start, end = visible(mixer, rows[-1])
    return (tasks + threads - 1) // threads * threads if end - start >= TEAM_POSITIONS else tasks


@kernel
def _finish(op: Record, task: Task, first: int, part: int, parts: int) -> None:
    """Moves rows' outputs to their tokens, through their gates."""
    mixer = task.mixer
    dim, group = mixer.head_dim, mixer.heads // mixer.kv_heads
    for row in range(*share(np.int64(0), task.rows, part, parts)):
        token, head = first + row // group, task.head * group + row % group
        result = op.target + token * op.target_stride + 4 * dim * head
        copy(task.outputs + 4 * dim * row, result, dim)
        if op.second:
            gates = floats_at(op.second + token * op.second_stride + 4 * (mixer.query_step * head + dim))
            for i in range(dim):
                floats_at(result)[i] *= sigmoid(gates[i])


@kernel
def attend(
    op: Record, mixer: Record, step: Record, rows: Any, groups: Any, turn: int, thread: int, threads: int, counters: int
) -> None:
    """`counters` has a zeroed cache line for each thread, of which the second and third numbers are attention's.

    A thread's scratch is its own part, then what a task of its own shares, then what the team of its number shares.
    """
    tasks, own = len(groups) * mixer.kv_heads, step.scratch + thread * step.scratch_stride
    index, parts, tickets, outputs = turn, 1, 0, own + step.own_bytes
    if attention_turns(mixer, rows, groups, threads) > tasks:
        alone, teams = divmod(tasks, threads)
        owner, place = divmod(turn, alone + 1)
        index = owner * alone + place
        if place == alone:
            team = owner % teams
            index, parts = threads * alone + team, (threads + teams - 1) // teams
            tickets = counters + team * CACHE_LINE + 8
            outputs = step.scratch + team * step.scratch_stride + step.own_bytes + step.shared_bytes

    head, at = divmod(index, len(groups))
    first, count, group = groups[at, 0], groups[at, 1], mixer.heads // mixer.kv_heads
    tokens, token_bytes = rows[first : first + count], 4 * mixer.head_dim * group
    start, end = visible(mixer, tokens[0])[0], visible(mixer, tokens[-1])[1]
    queries, shared = op.source + head * op.source_stride + first * token_bytes, outputs + step.output_bytes
    task = Task(mixer, tokens, head, count * group, start, end, queries, outputs, step.coarse, shared, own)

    # A ticket is one part of one stage. A thread waits only for tickets that others hold, never for one to arrive.
    ticket = fetch_add(tickets, 1) if tickets else 0
    while ticket < (FINISH + 1) * parts:
        stage, part = divmod(ticket, parts)
        spins = 0
        while tickets and load_acquire(tickets + 8) < stage * parts:
            spins += 1
            if spins > SPINS_BEFORE_YIELDING:
                yield_processor()
        if stage == FINISH:
            _finish(op, task, first, part, parts)
        else:
            call_at(step.attend, (task, stage, part, parts))
        if tickets:
            fetch_add(tickets + 8, 1)
        ticket = fetch_add(tickets, 1) if tickets else ticket + 1
