"""Short convolutions, and two scans that follow one: the gated delta rule and Mamba-2.

A layer keeps its last `HISTORY` inputs in a ring. Drafted tokens are run on a copy of a scan's state, and those
that turn out right are run again from the ring in the next step. So a draft can be taken back at no cost.
"""

import numpy as np

from triptych.engine.cpu.kernels.compiling import kernel
from triptych.engine.cpu.kernels.paging import page_at
from triptych.engine.cpu.kernels.primitives import floats_at, use_widest_vectors
from triptych.engine.cpu.kernels.records import Record
from triptych.engine.cpu.kernels.rows import copy, normalize, rescale, sigmoid, single, sum_of_squares

HISTORY = 12  # a kernel's earlier taps, and a draft
CHANNELS_A_TASK = 256


@kernel
def _input_at(op: Record, mixer: Record, piece: Record, position: int) -> int:
    if position >= piece.position:
        return op.source + (piece.first + position - piece.position) * op.source_stride
    return page_at(mixer, piece.tables, np.int64(0)) + 4 * mixer.history_width * (position % HISTORY)


@kernel
def _convolve(op: Record, mixer: Record, piece: Record, position: int, channel: int, width: int, target: int) -> None:
    result = floats_at(target)
    copy(mixer.kernel_bias + 4 * channel, target, width)
    for tap in range(max(0, mixer.taps - 1 - position), mixer.taps):
        inputs = floats_at(_input_at(op, mixer, piece, position + tap + 1 - mixer.taps) + 4 * channel)
        weights = floats_at(mixer.kernel + 4 * (tap * mixer.channels + channel))
        for i in range(width):
            result[i] += inputs[i] * weights[i]


@kernel
def keep_history(op: Record, mixer: Record, piece: Record, channel: int, width: int) -> None:
    end = piece.position + piece.count
    for position in range(max(piece.position, end - HISTORY), end):
        slot = page_at(mixer, piece.tables, np.int64(0)) + 4 * mixer.history_width * (position % HISTORY)
        copy(_input_at(op, mixer, piece, position) + 4 * channel, slot + 4 * channel, width)


@kernel
def _times(target: int, source: int, width: int) -> None:
    result, values = floats_at(target), floats_at(source)
    for i in range(width):
        result[i] *= values[i]


@kernel
def short_convolution(op: Record, mixer: Record, piece: Record, part: int) -> None:
    channel = part * CHANNELS_A_TASK
    width = min(CHANNELS_A_TASK, mixer.channels - channel)
    for row in range(piece.first, piece.first + piece.count):
        source, target = (
            op.source + row * op.source_stride + 4 * channel,
            op.target + row * op.target_stride + 4 * channel,
        )
        _times(source, source + 8 * mixer.channels, width)
        _convolve(op, mixer, piece, piece.position + row - piece.first, channel, width, target)
        _times(target, source + 4 * mixer.channels, width)
    keep_history(op, mixer, piece, channel, width)


@kernel
def _times_silu(target: int, source: int, width: int) -> None:
    result, gates = floats_at(target), floats_at(source)
    for i in range(width):
        result[i] *= gates[i] * sigmoid(gates[i])


@kernel
def _activated(op: Record, mixer: Record, piece: Record, position: int, channel: int, width: int, target: int) -> None:
    _convolve(op, mixer, piece, position, channel, width, target)
    values = floats_at(target)
    for i in range(width):
        values[i] *= sigmoid(values[i])


@kernel
def _state_of(mixer: Record, piece: Record, head: int) -> int:
    before = HISTORY * mixer.history_width + head * mixer.head_dim * mixer.value_dim
    return page_at(mixer, piece.tables, np.int64(0)) + 4 * before


@kernel
def _step_and_decay(mixer: Record, inputs: int, head: int) -> tuple[float, float]:
    """A token's time step, which is a softplus, and how much of the state outlasts it."""
    rate = np.float64(floats_at(inputs)[head] + floats_at(mixer.decay_bias)[head])
    step = max(rate, 0.0) + np.log1p(np.exp(-abs(rate)))
    decay = np.exp(-np.exp(np.float64(floats_at(mixer.log_decay)[head])) * step)
    return step, decay if decay > 1e-12 else 0.0  # no subnormals


@kernel
def _delta_update(state: int, token: int, rows: int, columns: int, decay: float, strength: float) -> None:
    """`token` holds a query, a key and a value, then room for the result."""
    use_widest_vectors()
    queries, keys = floats_at(token), floats_at(token + 4 * rows)
    change, result = floats_at(token + 8 * rows), floats_at(token + 8 * rows + 4 * columns)
    kept, written = single(decay), single(strength)
    for i in range(rows):
        line, weight = floats_at(state + 4 * columns * i), keys[i] * kept
        for j in range(columns):
            change[j] -= line[j] * weight
    for j in range(columns):
        change[j] *= written
        result[j] = 0
    for i in range(rows):
        line, key, query = floats_at(state + 4 * columns * i), keys[i], queries[i]
        for j in range(columns):
            value = line[j] * kept + key * change[j]
            line[j] = value
            result[j] += value * query


@kernel
def delta_rule(op: Record, mixer: Record, step: Record, piece: Record, key_head: int, scratch: int) -> None:
    """The value heads that share one key head. A row is queries, keys, values, strengths, decays, then gates."""
    rows, columns, group = mixer.head_dim, mixer.value_dim, mixer.heads // mixer.kv_heads
    query_at, key_at = key_head * rows, (mixer.kv_heads + key_head) * rows
    strengths_at, decays_at = mixer.channels, (mixer.channels + mixer.history_width) // 2
    result, spare = scratch + 8 * rows + 4 * columns, scratch + 8 * (rows + columns)
    for head in range(key_head * group, (key_head + 1) * group):
        value_at = 2 * mixer.kv_heads * rows + head * columns
        state = _state_of(mixer, piece, head)
        for position in range(piece.settled, piece.position + piece.count):
            if position == piece.settles:
                copy(state, spare, rows * columns)
                state = spare
            _activated(op, mixer, piece, position, query_at, rows, scratch)
            _activated(op, mixer, piece, position, key_at, rows, scratch + 4 * rows)
            _activated(op, mixer, piece, position, value_at, columns, scratch + 8 * rows)
            rescale(scratch, rows, 1 / np.sqrt((sum_of_squares(scratch, rows) + 1e-6) * rows))
            rescale(scratch + 4 * rows, rows, 1 / np.sqrt(sum_of_squares(scratch + 4 * rows, rows) + 1e-6))
            inputs = _input_at(op, mixer, piece, position)
            _, decay = _step_and_decay(mixer, inputs + 4 * decays_at, head)
            strength = np.float64(sigmoid(floats_at(inputs)[strengths_at + head]))
            _delta_update(state, scratch, rows, columns, decay, strength)
            if position >= piece.position:
                target = op.target + (piece.first + position - piece.position) * op.target_stride + 4 * head * columns
                normalize(result, op.weights, target, columns, step.epsilon, np.int64(0))
                _times_silu(target, inputs + 4 * (mixer.history_width + head * columns), columns)
        keep_history(op, mixer, piece, value_at, columns)
    keep_history(op, mixer, piece, query_at, rows)
    keep_history(op, mixer, piece, key_at, rows)
    keep_history(op, mixer, piece, strengths_at + key_head * group, group)
    keep_history(op, mixer, piece, decays_at + key_head * group, group)


@kernel
def _mamba_update(mixer: Record, state: int, token: int, b_and_c: int, decay: float, step: float, skip: float) -> None:
    """`state` is [x, B]. `token` holds x, and then the result."""
    use_widest_vectors()
    size, kept, values = mixer.head_dim, single(decay), floats_at(token)
    b, c = floats_at(b_and_c), floats_at(b_and_c + 4 * size)
    for i in range(mixer.value_dim):
        line, written, total = floats_at(state + 4 * size * i), values[i] * single(step), single(0)
        for j in range(size):
            value = line[j] * kept + written * b[j]
            line[j] = value
            total += value * c[j]
        values[i] = total + values[i] * single(skip)


@kernel
def mamba_scan(op: Record, mixer: Record, piece: Record, part: int, scratch: int) -> None:
    """Some heads of one group. A row is x, B, C, then steps; `op.second` has the gates, and `op.weights` the skips.

    Other tasks read the same B and C from the ring, so it is written only by the next operation.
    """
    size, width, heads = mixer.head_dim, mixer.value_dim, mixer.heads // op.segments
    b_at = mixer.heads * width + part * mixer.kv_heads // op.segments * size
    c_at, end = b_at + mixer.kv_heads * size, piece.position + piece.count
    spare, by_position = scratch + 4 * width, scratch + 4 * width * (1 + size)
    for position in range(piece.settled, end):
        b_and_c = by_position + 8 * size * (position - piece.settled)
        _activated(op, mixer, piece, position, b_at, size, b_and_c)
        _activated(op, mixer, piece, position, c_at, size, b_and_c + 4 * size)
    for head in range(part * heads, (part + 1) * heads):
        state, skip = _state_of(mixer, piece, head), np.float64(floats_at(op.weights)[head])
        for position in range(piece.settled, end):
            if position == piece.settles:
                copy(state, spare, size * width)
                state = spare
            _activated(op, mixer, piece, position, head * width, width, scratch)
            step, decay = _step_and_decay(mixer, _input_at(op, mixer, piece, position) + 4 * mixer.channels, head)
            _mamba_update(mixer, state, scratch, by_position + 8 * size * (position - piece.settled), decay, step, skip)
            if position >= piece.position:
                row = piece.first + position - piece.position
                target = op.target + row * op.target_stride + 4 * head * width
                copy(scratch, target, width)
                _times_silu(target, op.second + row * op.second_stride + 4 * head * width, width)
