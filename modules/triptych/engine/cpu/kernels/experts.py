"""Sends each row to its experts, sorted so that an expert's rows lie together and its weights are read once.

`routing` holds, as 8-byte cells: for each expert its first sorted row; for each expert in use its number, first row
and count; and for each choice of each row its expert, its weight and its sorted place, beside the row at that place.
"""

from typing import Any

import numpy as np

from triptych.engine.cpu.kernels.compiling import kernel
from triptych.engine.cpu.kernels.primitives import floats_at, longs_at
from triptych.engine.cpu.kernels.records import Record
from triptych.engine.cpu.kernels.rows import exp, single

EXPERT, WEIGHT, PLACE, SOURCE_ROW = range(4)


def routing_bytes(experts: int, choices: int) -> int:
    return 32 * (experts + choices)


@kernel
def _cell(op: Record, choice: int, field: int) -> int:
    return op.routing + 32 * (op.experts + choice) + 8 * field


@kernel
def group_at(op: Record, group: int) -> Any:
    return longs_at(op.routing + 8 * op.experts + 24 * group)


@kernel
def source_row(op: Record, place: int) -> int:
    return longs_at(_cell(op, place, SOURCE_ROW))[0]


@kernel
def _choose(op: Record, row: int) -> None:
    """`op.accumulate` says that the softmax is over all experts; `op.weights` are their own scales."""
    scores, first = floats_at(op.source + row * op.source_stride), row * op.copies
    peak, total = single(0), single(0)
    for choice in range(first, first + op.copies):
        best = 0
        for expert in range(op.experts):
            best = expert if scores[expert] > scores[best] else best
        peak = scores[best] if choice == first else peak
        weight, scores[best] = exp(scores[best] - peak), single(-1e30)
        longs_at(_cell(op, choice, EXPERT))[0], floats_at(_cell(op, choice, WEIGHT))[0] = best, weight
        total += weight
    for expert in range(op.experts * op.accumulate):
        total += exp(scores[expert] - peak)
    for choice in range(first, first + op.copies):
        floats_at(_cell(op, choice, WEIGHT))[0] *= floats_at(op.weights)[longs_at(_cell(op, choice, EXPERT))[0]] / total


@kernel
def route(op: Record, rows: int) -> Any:
    """Returns how many experts are in use."""
    starts = longs_at(op.routing)
    for expert in range(op.experts):
        starts[expert] = 0
    for row in range(rows):
        _choose(op, row)
    for choice in range(rows * op.copies):
        starts[longs_at(_cell(op, choice, EXPERT))[0]] += 1
    groups, start = np.int64(0), 0
    for expert in range(op.experts):
        count, starts[expert] = starts[expert], start
        if count:
            group = group_at(op, groups)
            group[0], group[1], group[2] = expert, start, count
            groups, start = groups + 1, start + count
    for choice in range(rows * op.copies):
        expert = longs_at(_cell(op, choice, EXPERT))[0]
        longs_at(_cell(op, choice, PLACE))[0] = starts[expert]
        longs_at(_cell(op, starts[expert], SOURCE_ROW))[0] = choice // op.copies
        starts[expert] += 1
    return groups


@kernel
def combine(op: Record, row: int, target: int) -> None:
    result = floats_at(target)
    for i in range(0 if op.accumulate else op.width):
        result[i] = 0
    for choice in range(row * op.copies, (row + 1) * op.copies):
        values = floats_at(op.source + longs_at(_cell(op, choice, PLACE))[0] * op.source_stride)
        weight = floats_at(_cell(op, choice, WEIGHT))[0] * op.scale
        for i in range(op.width):
            result[i] += values[i] * weight
