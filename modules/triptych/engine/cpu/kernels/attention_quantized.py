"""Attention for quantized models, in 8-bit integers, with more bits wherever a row's attention falls.

Every page is scored with the high bytes of queries and keys. That leaves noise of about 0.1 in a score, which averages
out over pages that each get little attention. A page that gets much of a row's is scored again with the residual bytes,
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
    head_page,
    share,
    sink_of,
    token_of,
    visible,
)
from triptych.engine.cpu.kernels.attention_tiles import (
    FACTORS,
    FACTS,
    PAGE,
    PEAKS,
    QUERY_BYTES,
    QUERY_SCALE,
    QUERY_START,
    QUERY_STARTS,
    RESIDUAL_STEPS,
    STEPS,
    STREAMS,
    TOTALS,
    VECTOR,
    mix_tile,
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
    shorts_at,
    use_widest_vectors,
)
from triptych.engine.cpu.kernels.rows import exp, single
from triptych.engine.cpu.kernels.vectors import INSTRUCTION_SETS, LANES

TILE = 4  # rows
ROWS_TOGETHER = 12 * TILE  # that share one pass over a head's cache
LONGEST = 181  # the length of half a query or key, so that the product of two fits 16 bits
NOISE = 100  # of a score from high bytes alone, in units of the query's scale times the key's
REFINED_SHARE = 0.06  # of a row's attention, above which a page is scored again; less where the noise is high
DROPPED_SHARE = 1 / 64  # of an even share, below which a page's values are not read
HIDDEN = single(-1e30)
KEY_SCALES, VALUE_LOGS, VALUE_INVERSES, SCALES_BYTES = (4 * PAGE * index for index in range(4))
VALUE_FRACTIONS = 254  # in a unit of a value's residual

# A task's shared scratch. Its rows are padded to whole tiles, and its pages are counted from `first`.
Scratch = namedtuple(
    "Scratch",
    "first pages rows"
    " queries query_stride"  # [rows][high bytes, residuals], each as `score_tile` takes it
    " facts fact_stride"  # float32 [rows][FACTS][pages]
    " weights",  # uint8 [pages][rows][PAGE]
)


def head_bytes(dim: int) -> int:
    return 4 * PAGE * dim + SCALES_BYTES


def scratch_bytes(rows: int, dim: int, length: int) -> tuple[int, int]:
    """Shared, and a thread's own."""
    pages = length // PAGE + 1
    row = 2 * (dim + QUERY_BYTES) + FACTS * (4 * pages + 2 * VECTOR) + PAGE * pages
    return (rows + TILE) * row, 4 * PAGE * TILE + 4 * rows + (PAGE + 4) * pages


_head_bytes = kernel(head_bytes)


@kernel
def _scratch(task: Task) -> Scratch:
    first, rows = task.start // PAGE, (task.rows + TILE - 1) // TILE * TILE
    pages = (task.end - 1) // PAGE + 1 - first
    query_stride, fact_stride = 2 * (task.mixer.head_dim + QUERY_BYTES), VECTOR * (pages // LANES + 1 | 1)
    facts = task.shared + rows * query_stride
    return Scratch(
        first, pages, rows, task.shared, query_stride, facts, fact_stride, facts + rows * FACTS * fact_stride
    )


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
def _quantize(source: int, dim: int, highs: int, residuals: int, stride: int, offset: int) -> Any:
    """Writes a query's or key's words `stride` words apart, and returns their scale."""
    numbers, words = floats_at(source), dim // 4
    first = second = pair = single(0)
    for at in range(words):
        a, b, c, d = numbers[at], numbers[at + words], numbers[at + 2 * words], numbers[at + 3 * words]
        first += a * a + b * b
        second += c * c + d * d
        pair = larger(pair, larger(abs(a) + abs(b), abs(c) + abs(d)))  # x86 saturates the sum of two products
    length = single(LONGEST) - np.sqrt(single(dim / 8))  # which leaves room for rounding
    scale = larger(larger(np.sqrt(larger(first, second)) / length, pair / single(126)), single(1e-15))
    gain, fractions = single(1) / scale, _fractions(dim)
    for at in range(words):
        high = residual = 0
        for byte in range(4):
            scaled = numbers[at + byte * words] * gain
            whole = np.rint(scaled)
            high |= (np.int32(whole) + offset & 255) << 8 * byte
            residual |= (np.int32(np.rint((scaled - whole) * fractions)) + offset & 255) << 8 * byte
        ints_at(highs)[at * stride], ints_at(residuals)[at * stride] = high, residual
    return scale


def _store(key: int, value: int, dim: int, page: int, head: int, slot: int) -> None:
    keys = page + head * _head_bytes(dim)
    scales, values = keys + PAGE * dim + 4 * slot, keys + PAGE * dim + SCALES_BYTES
    place = slot // LANES * LANES * dim + 4 * (slot % LANES)
    scale = _quantize(key, dim, keys + place, values + PAGE * dim + place, np.int64(LANES), np.int64(128))
    floats_at(scales + KEY_SCALES)[0] = scale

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
    scale = _quantize(source, dim, highs + QUERY_BYTES, residuals + QUERY_BYTES, np.int64(1), np.int64(0))
    for query, own_scale in ((highs, scale), (residuals, scale / _fractions(dim))):
        numbers, first, second = bytes_at(query + QUERY_BYTES), 0, 0
        for at in range(dim // 4):
            first += numbers[4 * at] + numbers[4 * at + 1]
            second += numbers[4 * at + 2] + numbers[4 * at + 3]
        floats_at(query + QUERY_SCALE)[0] = own_scale
        ints_at(query + QUERY_START)[0] = -128 * (first + second)
        shorts_at(query + QUERY_STARTS)[0], shorts_at(query + QUERY_STARTS)[1] = -128 * first, -128 * second


@kernel
def _mask(task: Task, row: int, page: int, scores: int) -> None:
    start, end = visible(task.mixer, token_of(task, min(row, task.rows - 1)))
    for at in range(min(PAGE, start - PAGE * page)):
        floats_at(scores)[at] = HIDDEN
    for at in range(max(0, end - PAGE * page), PAGE):
        floats_at(scores)[at] = HIDDEN


@kernel
def _four(first: int, stride: int) -> tuple[int, int, int, int]:
    return first, first + stride, first + 2 * stride, first + 3 * stride


@kernel
def _streams(task: Task, pages: Any, offset: int, nbytes: int) -> tuple[int, int, int, int]:
    """A quarter of each of four coming pages. As they move up, each page's quarters follow on as one stream."""
    size, (first, second, third, fourth) = _head_bytes(task.mixer.head_dim), _four(offset, nbytes // 4)
    return (
        head_page(task, pages[3], size) + first,
        head_page(task, pages[2], size) + second,
        head_page(task, pages[1], size) + third,
        head_page(task, pages[0], size) + fourth,
    )


@kernel
def _score(instructions: Any, task: Task, scratch: Scratch, start: int, end: int) -> None:
    use_widest_vectors()
    dim, scores, one = task.mixer.head_dim, task.own, np.int64(1)
    seen_by_all = visible(task.mixer, task.tokens[-1])[0], visible(task.mixer, task.tokens[0])[1]
    for page in range(start, end):
        keys = head_page(task, page, _head_bytes(dim))
        scales, ahead = keys + PAGE * dim, _streams(task, _four(page + 1, one), np.int64(0), PAGE * dim + SCALES_BYTES)
        for row in range(0, scratch.rows, TILE):
            queries = _four(scratch.queries + row * scratch.query_stride, scratch.query_stride)
            places = keys, scales + KEY_SCALES, dim, queries, single(1), scales + VALUE_LOGS, scores
            if row:
                score_tile(instructions, (*places, ()))
            else:
                score_tile(instructions, (*places, ahead))
            if PAGE * page < seen_by_all[0] or PAGE * (page + 1) > seen_by_all[1]:
                for each in range(TILE):
                    _mask(task, row + each, page, scores + 4 * PAGE * each)
            facts = _four(_fact(scratch, row, PEAKS, page), FACTS * scratch.fact_stride)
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
def _refine(instructions: Any, task: Task, scratch: Scratch, row: int, page: int, residuals: int) -> None:
    """Scores a page again, with three products: all but that of the two residuals."""
    use_widest_vectors()
    dim, scores, query = task.mixer.head_dim, task.own, scratch.queries + row * scratch.query_stride
    keys = head_page(task, page, _head_bytes(dim))
    scales, values = keys + PAGE * dim, keys + PAGE * dim + SCALES_BYTES
    for bytes_of_keys, bytes_of_query, factor, addends, ahead in (
        (keys, query, single(1), scales + VALUE_LOGS, values + PAGE * dim),
        (keys, query + scratch.query_stride // 2, single(1), scores, values),
        (values + PAGE * dim, query, single(1) / _fractions(dim), scores, values + 2 * PAGE * dim),
    ):
        places = bytes_of_keys, scales + KEY_SCALES, dim, (bytes_of_query,), factor, addends, scores
        score_tile(instructions, (*places, _four(ahead, PAGE * dim // 4)))
    _mask(task, row, page, scores)
    weights, facts = _weights(scratch, row, page), (_fact(scratch, row, PEAKS, page),)
    soften_tile(instructions, (scores, scales + VALUE_INVERSES, weights, facts, scratch.fact_stride, residuals))


@kernel
def _softmax(instructions: Any, task: Task, scratch: Scratch, row: int) -> None:
    """Refines the pages that need it, and leaves what each page's weights are to be multiplied by."""
    use_widest_vectors()
    dim, token, size = task.mixer.head_dim, token_of(task, row), _head_bytes(task.mixer.head_dim)
    start, end = visible(task.mixer, token)
    first, sink = start // PAGE, sink_of(task, row)
    count = (end - 1) // PAGE + 1 - first
    totals, steps = floats_at(_fact(scratch, row, TOTALS, first)), floats_at(_fact(scratch, row, STEPS, first))
    factors = floats_at(_fact(scratch, row, FACTORS, first))

    # The token's own key stands for the others. Where the noise is great, no page can be ruled out.
    key_scale = floats_at(head_page(task, token.position // PAGE, size) + PAGE * dim + KEY_SCALES)[
        token.position % PAGE
    ]
    noise = single(NOISE) * key_scale * floats_at(scratch.queries + row * scratch.query_stride + QUERY_SCALE)[0]
    least = _weigh(scratch, row, first, count, sink) * single(REFINED_SHARE) * (exp(single(-5) * noise) - single(1e-9))
    residuals = task.own + 4 * PAGE * TILE
    chosen, refined = ints_at(residuals + PAGE * count), 0
    for at in range(count):
        if factors[at] * totals[at] > least:
            _refine(instructions, task, scratch, row, first + at, residuals + PAGE * refined)
            chosen[refined] = first + at
            refined += 1

    total = _weigh(scratch, row, first, count, sink)
    least, scale = total * single(DROPPED_SHARE) / single(count), single(1) / total
    for at in range(count):
        factors[at] = single(0) if factors[at] * totals[at] < least else factors[at] * steps[at] * scale
    for at in range(refined):
        _mix_residuals(instructions, task, scratch, row, np.int64(chosen[at]), residuals + PAGE * at)


@kernel
def _mix_residuals(instructions: Any, task: Task, scratch: Scratch, row: int, page: int, residuals: int) -> None:
    """Adds to a row's output the weights' residuals times the values, and the weights times the values' residuals."""
    use_widest_vectors()
    dim, factor = task.mixer.head_dim, floats_at(_fact(scratch, row, FACTORS, page))[0]
    values = head_page(task, page, _head_bytes(dim)) + PAGE * dim + SCALES_BYTES
    value_residuals, output = values + 2 * PAGE * dim, task.outputs + 4 * dim * row
    for bytes_of_values, weights, step in (
        (values, residuals, floats_at(_fact(scratch, row, RESIDUAL_STEPS, page))[0]),
        (value_residuals, _weights(scratch, row, page), single(1 / VALUE_FRACTIONS)),
    ):
        mix_tile(instructions, (bytes_of_values, dim // LANES, ((weights, factor * step, output),), ()))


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
    dim, pages, count = task.mixer.head_dim, longs_at(task.own + 4 * scratch.rows), 0
    for page in range(scratch.first, scratch.first + scratch.pages):
        pages[count] = page
        count += scratch.rows > TILE or _sort_rows(scratch, page, task.own) > 0
    for at in range(count, count + STREAMS):
        pages[at] = scratch.first
    order, offset = ints_at(task.own), PAGE * dim + SCALES_BYTES + PAGE * LANES * start
    for at in range(count):
        page, coming = pages[at], (pages[at + 1], pages[at + 2], pages[at + 3], pages[at + 4])
        values = head_page(task, page, _head_bytes(dim)) + offset
        ahead = _streams(task, coming, offset, PAGE * LANES * (end - start))
        for first in range(0, _sort_rows(scratch, page, task.own), TILE):
            rows = (
                _mixing(task, scratch, np.int64(order[first]), page, start),
                _mixing(task, scratch, np.int64(order[first + 1]), page, start),
                _mixing(task, scratch, np.int64(order[first + 2]), page, start),
                _mixing(task, scratch, np.int64(order[first + 3]), page, start),
            )
            if first:
                mix_tile(instructions, (values, end - start, rows, ()))
            else:
                mix_tile(instructions, (values, end - start, rows, ahead))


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
        elif stage == SCORE:
            start, end = share(scratch.first, scratch.first + scratch.pages, part, parts)
            _score(instructions, task, scratch, start, end)
        elif stage == SOFTMAX:
            for row in range(*share(zero, task.rows, part, parts)):
                _softmax(instructions, task, scratch, row)
        elif stage == MIX:
            start, end = share(zero, dim // LANES, part, parts)
            _mix(instructions, task, scratch, start, end)

    run_stage.__qualname__ = f"attend_{instruction_set}"  # which names its file in the cache
    return for_kernels(_store, STORE_SIGNATURE), for_kernels(run_stage, STAGE_SIGNATURE)
