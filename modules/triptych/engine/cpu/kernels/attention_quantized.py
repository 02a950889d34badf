"""Attention for quantized models, in 8-bit integers, with more bits wherever a row's attention falls.

Every page is scored with the high bytes of queries and keys. That leaves noise of about 0.1 in a score, which averages
out over pages that each get little attention. A page that gets much of a row's is refined with the residual bytes,
and one that gets next to none is left out of the row's sum. Each row decides that alone, for whole pages, so its
result does not depend on what it is computed with.

A head's part of a page, with a scale for each token. A word is four bytes that one dot product takes together:

keys        uint8 [PAGE / LANES][dim / 4][LANES] words, of dimensions that are dim / 4 apart, with 128 added
scales      float32 [3][PAGE]: of the keys; the logarithm of the values'; the inverse of the values'
values      int8 [dim / LANES][PAGE / 4][LANES] words, of tokens that are PAGE / 4 apart
residuals   of the keys, then of the values: what rounding them left over, laid out like them

A value's scale joins its score as that logarithm, so that the softmax's weights multiply the values' bytes directly.
"""

import functools
import math
from collections import namedtuple
from typing import Any

import numpy as np
from numba.core.ccallback import CFunc

from triptych.engine.cpu.kernels.attention_task import (
    MIX,
    PREPARE,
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
from triptych.engine.cpu.kernels.attention_tiles import (
    ANY_INSTRUCTIONS,
    FACTORS,
    FACTS,
    PAGE,
    PEAKS,
    QUERY_BYTES,
    QUERY_SCALE,
    RESIDUAL_STEPS,
    STEPS,
    STREAMS,
    TOTALS,
    VECTOR,
    hide_scores,
    mix_tile,
    rescore_tile,
    round_key,
    round_query,
    score_tile,
    soften_tile,
)
from triptych.engine.cpu.kernels.compiling import for_kernels, kernel
from triptych.engine.cpu.kernels.primitives import (
    bytes_at,
    floats_at,
    ints_at,
    larger,
    longs_at,
    prefetch,
    use_widest_vectors,
)
from triptych.engine.cpu.kernels.rows import exp, single
from triptych.engine.cpu.kernels.vectors import INSTRUCTION_SETS, LANES

TILE = 4  # rows
ROWS_TOGETHER = 12 * TILE  # that share one pass over a head's cache
LONGEST = 181  # the length of half a query or key, so that the product of two fits 16 bits
NOISE = 100  # of a score from high bytes alone, in units of the query's scale times the key's
WEIGHT_NOISE = 0.025  # relative, from the linear exp and from rounding weights and values
# These two are as usual, and for a task that is `coarse`.
TOLERANCES = 0.01, 0.2  # a page is refined if its share of a row's attention, times its noise, may be more
DROPPED_SHARES = 1 / 64, 1 / 16  # of an even share, below which a page's values are not read
KEY_SCALES, VALUE_LOGS, VALUE_INVERSES, SCALES_BYTES = (4 * PAGE * index for index in range(4))
VALUE_FRACTIONS = 254  # in a unit of a value's residual

# A task's shared scratch. Its rows are padded to whole tiles, and its pages are counted from `first`.
Scratch = namedtuple(
    "Scratch",
    "first pages rows"
    " queries query_stride"  # [rows][high bytes, residuals], each as `score_tile` takes it
    " facts fact_stride"  # float32 [rows][FACTS][pages]
    " weights to_residuals",  # uint8 [pages][rows][PAGE], and how far it is to as many residuals
)


def head_bytes(dim: int) -> int:
    return 4 * PAGE * dim + SCALES_BYTES


def scratch_bytes(rows: int, dim: int, length: int) -> tuple[int, int]:
    """Shared, and a thread's own."""
    pages = length // PAGE + 1
    row = 2 * (dim + QUERY_BYTES) + FACTS * (4 * pages + 2 * VECTOR) + 2 * PAGE * pages
    return (rows + TILE) * row, 4 * PAGE * TILE + 4 * rows + 8 * pages


_head_bytes = kernel(head_bytes)


@kernel
def _scratch(task: Task) -> Scratch:
    first, rows = task.start // PAGE, (task.rows + TILE - 1) // TILE * TILE
    pages = (task.end - 1) // PAGE + 1 - first
    query_stride, fact_stride = 2 * (task.mixer.head_dim + QUERY_BYTES), VECTOR * (pages // LANES + 1 | 1)
    facts = task.shared + rows * query_stride
    weights = facts + rows * FACTS * fact_stride
    return Scratch(first, pages, rows, task.shared, query_stride, facts, fact_stride, weights, pages * rows * PAGE)


@kernel
def _fact(scratch: Scratch, row: int, kind: int, page: int) -> int:
    return scratch.facts + (FACTS * row + kind) * scratch.fact_stride + 4 * (page - scratch.first)


@kernel
def _weights(scratch: Scratch, row: int, page: int) -> int:
    return scratch.weights + PAGE * ((page - scratch.first) * scratch.rows + row)


@kernel
def _fractions(dim: int) -> Any:
    """In a unit of a query's or key's residual: as many as keep that within `LONGEST` too."""
    return single(2 * LONGEST) / np.sqrt(single(dim // 2)) - single(1)


@kernel
def _scale_of(source: int, dim: int) -> Any:
    """Of a query's or key's high bytes."""
    numbers, words = floats_at(source), dim // 4
    first = second = pair = single(0)
    for at in range(words):
        a, b, c, d = numbers[at], numbers[at + words], numbers[at + 2 * words], numbers[at + 3 * words]
        first += a * a + b * b
        second += c * c + d * d
        pair = larger(pair, larger(abs(a) + abs(b), abs(c) + abs(d)))  # x86 saturates the sum of two products
    length = single(LONGEST) - np.sqrt(single(dim / 8))  # which leaves room for rounding
    return larger(larger(np.sqrt(larger(first, second)) / length, pair / single(126)), single(1e-15))


def _store(key: int, value: int, dim: int, page: int, head: int, slot: int) -> None:
    keys = page + head * _head_bytes(dim)
    scales, values = keys + PAGE * dim + 4 * slot, keys + PAGE * dim + SCALES_BYTES
    place = slot // LANES * LANES * dim + 4 * (slot % LANES)
    floats_at(scales + KEY_SCALES)[0] = scale = _scale_of(key, dim)
    targets = keys + place, values + PAGE * dim + place
    round_key(ANY_INSTRUCTIONS, (key, dim, (single(1) / scale, _fractions(dim)), targets))

    numbers, peak = floats_at(value), single(1e-7)
    for at in range(dim):
        peak = larger(peak, abs(numbers[at]))
    gain = single(127) / peak
    floats_at(scales + VALUE_LOGS)[0], floats_at(scales + VALUE_INVERSES)[0] = -math.log(gain), gain
    for panel in range(dim // LANES):
        words = bytes_at(values + PAGE * LANES * panel + VECTOR * (slot % LANES) + slot // LANES)
        for lane in range(LANES):
            scaled = numbers[LANES * panel + lane] * gain
            words[4 * lane] = np.int32(np.rint(scaled))
            words[4 * lane + 2 * PAGE * dim] = np.int32(np.rint((scaled - np.rint(scaled)) * single(VALUE_FRACTIONS)))


@kernel
def _prepare(task: Task, scratch: Scratch, row: int) -> None:
    dim, highs = task.mixer.head_dim, scratch.queries + row * scratch.query_stride
    residuals, source = highs + scratch.query_stride // 2, task.queries + 4 * dim * min(row, task.rows - 1)
    scale, fractions = _scale_of(source, dim), _fractions(dim)
    floats_at(highs + QUERY_SCALE)[0], floats_at(residuals + QUERY_SCALE)[0] = scale, scale / fractions
    round_query(ANY_INSTRUCTIONS, (source, dim, (single(1) / scale, fractions), (highs, residuals)))


@kernel
def _panels(end: int, page: int) -> int:
    """Of a page's keys, that hold positions before `end`."""
    return (min(PAGE, end - PAGE * page) + LANES - 1) // LANES


@kernel
def _score(instructions: Any, task: Task, scratch: Scratch, start: int, end: int) -> None:
    use_widest_vectors()
    dim, size, scores, one = task.mixer.head_dim, _head_bytes(task.mixer.head_dim), task.own, np.int64(1)
    seen_by_all = visible(task.mixer, task.tokens[-1])[0], visible(task.mixer, task.tokens[0])[1]
    for page in range(start, end):
        keys = head_page(task, page, size)
        scales, panels = keys + PAGE * dim, _panels(task.end, page)
        ahead = streams(task, four(page + 1, one), size, np.int64(0), PAGE * dim + SCALES_BYTES)
        for row in range(0, scratch.rows, TILE):
            queries = four(scratch.queries + row * scratch.query_stride, scratch.query_stride)
            places = keys, (scales + KEY_SCALES, scales + VALUE_LOGS), dim, panels, queries, scores
            if row:
                score_tile(instructions, (*places, ()))
            else:
                score_tile(instructions, (*places, ahead))
            if PAGE * page < seen_by_all[0] or PAGE * (page + 1) > seen_by_all[1]:
                for each in range(TILE):
                    low, high = visible(task.mixer, token_of(task, min(row + each, task.rows - 1)))
                    hide_scores(instructions, (scores + 4 * PAGE * each, low - PAGE * page, high - PAGE * page))
            facts = four(_fact(scratch, row, PEAKS, page), FACTS * scratch.fact_stride)
            weights = _weights(scratch, row, page)
            soften_tile(instructions, (scores, scales + VALUE_INVERSES, weights, facts, scratch.fact_stride))


@kernel
def _weigh(scratch: Scratch, row: int, first: int, count: int, sink: Any) -> Any:
    """Each page's factor, which brings it to the row's peak. Returns the softmax's denominator."""
    peaks, totals = floats_at(_fact(scratch, row, PEAKS, first)), floats_at(_fact(scratch, row, TOTALS, first))
    factors, peak, total = floats_at(_fact(scratch, row, FACTORS, first)), sink, single(0)
    for at in range(count):
        peak = larger(peak, peaks[at])
    for at in range(count):
        factors[at] = exp(peaks[at] - peak)
        total += factors[at] * totals[at]
    return total + exp(sink - peak)


@kernel
def _pages_of(task: Task, row: int) -> tuple[int, int]:
    """The first that the row sees, and how many."""
    start, end = visible(task.mixer, token_of(task, row))
    return start // PAGE, (end - 1) // PAGE + 1 - start // PAGE


@kernel
def _choose(task: Task, scratch: Scratch, row: int) -> Any:
    """Marks the pages to refine with a residual step. Returns the softmax's denominator, or 0 if that will change."""
    dim, position, (first, count) = task.mixer.head_dim, token_of(task, row).position, _pages_of(task, row)
    total = _weigh(scratch, row, first, count, sink_of(task, row))
    # The token's own key stands for the others. A share may be understated by three times the noise.
    key_scales = floats_at(head_page(task, position // PAGE, _head_bytes(dim)) + PAGE * dim + KEY_SCALES)
    query_scale = floats_at(scratch.queries + row * scratch.query_stride + QUERY_SCALE)[0]
    noise = single(NOISE) * key_scales[position % PAGE] * query_scale
    certainty = exp(single(-3) * noise) - single(1e-9)  # below 0 where no page can be ruled out
    least = total * single(TOLERANCES[task.coarse]) * certainty / (noise + single(WEIGHT_NOISE))
    factors, totals = floats_at(_fact(scratch, row, FACTORS, first)), floats_at(_fact(scratch, row, TOTALS, first))
    marks, chosen = floats_at(_fact(scratch, row, RESIDUAL_STEPS, first)), single(0)
    for at in range(count):
        mark = single(1) if factors[at] * totals[at] > least else single(0)
        marks[at] = mark
        chosen += mark
    return single(0) if chosen else total


@kernel
def _refine(instructions: Any, task: Task, scratch: Scratch, row: int, page: int, fetch: bool) -> None:
    use_widest_vectors()
    dim, scores, query = task.mixer.head_dim, task.own, scratch.queries + row * scratch.query_stride
    keys = head_page(task, page, _head_bytes(dim))
    scales, residuals = keys + PAGE * dim, keys + 2 * PAGE * dim + SCALES_BYTES
    for line in range(0, PAGE * dim // 2 if fetch else 0, VECTOR):  # the values' residuals follow the keys'
        for stream in four(residuals + line, PAGE * dim // 2):
            prefetch(stream)
    start, end = visible(task.mixer, token_of(task, row))
    factors, queries = (scales + KEY_SCALES, scales + VALUE_LOGS), (query, query + scratch.query_stride // 2)
    rescore_tile(instructions, ((keys, residuals), factors, dim, _panels(end, page), queries, scores))
    hide_scores(instructions, (scores, start - PAGE * page, end - PAGE * page))
    weights, facts = _weights(scratch, row, page), (_fact(scratch, row, PEAKS, page),)
    places = scores, scales + VALUE_INVERSES, weights, facts, scratch.fact_stride, weights + scratch.to_residuals
    soften_tile(instructions, places)


@kernel
def _settle(task: Task, scratch: Scratch, row: int, total: Any) -> None:
    """Leaves as each page's factor what its weights are to be multiplied by."""
    first, count = _pages_of(task, row)
    total = total or _weigh(scratch, row, first, count, sink_of(task, row))
    least, scale = total * single(DROPPED_SHARES[task.coarse]) / single(count), single(1) / total
    totals, steps = floats_at(_fact(scratch, row, TOTALS, first)), floats_at(_fact(scratch, row, STEPS, first))
    factors = floats_at(_fact(scratch, row, FACTORS, first))
    for at in range(count):
        factors[at] = single(0) if factors[at] * totals[at] < least else factors[at] * steps[at] * scale


@kernel
def _softmax(instructions: Any, task: Task, scratch: Scratch, start: int, end: int) -> None:
    """For the rows from `start` to `end`. They are refined a page at a time, which then stays in the cache."""
    totals, refines = floats_at(task.own + 4 * PAGE), False
    for row in range(start, end):
        totals[row] = _choose(task, scratch, row)
        refines |= totals[row] == 0
    for page in range(scratch.first, scratch.first + scratch.pages * refines):
        fetch = True
        for row in range(start, end):
            if ints_at(_fact(scratch, row, RESIDUAL_STEPS, page))[0]:
                _refine(instructions, task, scratch, row, page, fetch)
                fetch = False
    for row in range(start, end):
        _settle(task, scratch, row, totals[row])


@kernel
def _sort_rows(scratch: Scratch, page: int, order: int) -> int:
    """Lists the rows with those that need the page first, and returns how many do. It has no branch to mispredict."""
    needing, rows = 0, ints_at(order)
    for row in range(scratch.rows):
        rows[needing] = rows[scratch.rows - 1 - (row - needing)] = row
        needing += ints_at(_fact(scratch, row, FACTORS, page))[0] != 0
    return needing


@kernel
def _mixing(task: Task, scratch: Scratch, row: int, page: int, panel: int) -> tuple[int, Any, int]:
    factor = floats_at(_fact(scratch, row, FACTORS, page))[0]
    return _weights(scratch, row, page), factor, task.outputs + 4 * task.mixer.head_dim * row + VECTOR * panel


@kernel
def _mix(instructions: Any, task: Task, scratch: Scratch, start: int, end: int) -> None:
    """The outputs' panels from `start` to `end`. For each page, tiles are made of the rows that need it."""
    use_widest_vectors()
    dim, size = task.mixer.head_dim, _head_bytes(task.mixer.head_dim)
    pages, count = longs_at(task.own + 4 * scratch.rows), 0
    for page in range(scratch.first, scratch.first + scratch.pages):
        pages[count] = page
        count += scratch.rows > TILE or _sort_rows(scratch, page, task.own) > 0
    for at in range(count, count + STREAMS):
        pages[at] = scratch.first
    order, offset = ints_at(task.own), PAGE * dim + SCALES_BYTES + PAGE * LANES * start
    for at in range(count):
        page, coming = pages[at], (pages[at + 1], pages[at + 2], pages[at + 3], pages[at + 4])
        values = head_page(task, page, size) + offset
        ahead = streams(task, coming, size, offset, PAGE * LANES * (end - start))
        needing = _sort_rows(scratch, page, task.own)
        for first in range(0, needing, TILE):
            rows = (
                _mixing(task, scratch, np.int64(order[first]), page, start),
                _mixing(task, scratch, np.int64(order[first + 1]), page, start),
                _mixing(task, scratch, np.int64(order[first + 2]), page, start),
                _mixing(task, scratch, np.int64(order[first + 3]), page, start),
            )
            if first:
                mix_tile(instructions, ((values,), end - start, rows, ()))
            else:
                mix_tile(instructions, ((values,), end - start, rows, ahead))
        for each in range(needing):
            row = np.int64(order[each])
            step = floats_at(_fact(scratch, row, RESIDUAL_STEPS, page))[0]
            if step:  # it was refined: add its weights' residuals by the values, and its weights by theirs
                weights, factor, output = _mixing(task, scratch, row, page, start)
                of_weights = weights + scratch.to_residuals, factor * step, output
                of_values = weights, factor / single(VALUE_FRACTIONS), output
                mix_tile(instructions, ((values, values + 2 * PAGE * dim), end - start, (of_weights, of_values), ()))


@kernel
def _clear(address: int, count: int) -> None:
    for at in range(count):
        floats_at(address)[at] = 0


@functools.cache
def compiled(instruction_set: str) -> tuple[CFunc, CFunc]:
    """What stores a key and a value, and what runs a part of a stage."""
    instructions = list(INSTRUCTION_SETS).index(instruction_set)

    def run_stage(task: Task, stage: int, part: int, parts: int) -> None:
        scratch, dim, zero = _scratch(task), task.mixer.head_dim, np.int64(0)
        if stage == PREPARE:
            for row in range(*share(zero, scratch.rows, part, parts)):
                _prepare(task, scratch, row)
                _clear(task.outputs + 4 * dim * row, dim)
                _clear(_fact(scratch, row, FACTORS, scratch.first), scratch.pages)
                _clear(_fact(scratch, row, RESIDUAL_STEPS, scratch.first), scratch.pages)
        elif stage == SCORE:
            start, end = share(scratch.first, scratch.first + scratch.pages, part, parts)
            _score(instructions, task, scratch, start, end)
        elif stage == SOFTMAX:
            start, end = share(zero, task.rows, part, parts)
            _softmax(instructions, task, scratch, start, end)
        elif stage == MIX:
            start, end = share(zero, dim // LANES, part, parts)
            _mix(instructions, task, scratch, start, end)

    run_stage.__qualname__ = f"attend_{instruction_set}"  # which names its file in the cache
    return for_kernels(_store, STORE_SIGNATURE), for_kernels(run_stage, STAGE_SIGNATURE)
