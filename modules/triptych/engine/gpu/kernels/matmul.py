"""The matmuls that cuBLAS does not have: with quantized weights, and with each row's own experts."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch.nn.functional import linear

from triptych.engine.gpu.kernels.pairs import Pair
from triptych.engine.gpu.kernels.triton_language import Pointer, Scalar, Tile, jit, power_of_two, tl
from triptych.engine.gpu.matrix import SIGNED_ZERO, DeviceMatrix

FEW_ROWS = 16  # of an expert, up to which its tiles are narrow
WEIGHTS_AT_A_TIME = 1 << 25  # that the fallbacks widen
# Converting an integer is slow. Put at bit 15 of the float 256.0, a number up to 255 is added to that. As an argument
# it stays in a register, and is joined to the number by the instruction that masks it.
RAISED = 0x43800000


class Routes(NamedTuple):
    """Every row's experts. Where many rows meet the same ones they are sorted, so that each is read once."""

    experts: torch.Tensor  # [rows * used]
    order: torch.Tensor | None
    bounds: torch.Tensor | None  # of each expert's part of `order`

    @classmethod
    def of(cls, chosen: torch.Tensor, count: int) -> Routes:
        if len(chosen) == 1 or 2 * chosen.numel() <= count:
            return cls(chosen.flatten(), None, None)
        ranked, order = chosen.flatten().sort()
        every = torch.arange(count + 1, dtype=ranked.dtype, device=ranked.device)
        return cls(chosen.flatten(), order, torch.searchsorted(ranked, every, out_int32=True))


def _widen_fallback(matrix: DeviceMatrix, rows: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return matrix.read(rows).to(dtype)


def _multiply_fallback(matrix: DeviceMatrix, inputs: torch.Tensor) -> torch.Tensor:
    step = max(1, WEIGHTS_AT_A_TIME // matrix.depth)
    parts = (matrix.read(slice(at, at + step)).to(inputs.dtype) for at in range(0, matrix.rows, step))
    return torch.cat([linear(inputs, part) for part in parts], 1)


def _experts_fallback(
    matrix: DeviceMatrix, bias: torch.Tensor | None, inputs: torch.Tensor, routes: Routes
) -> torch.Tensor:
    """A row for each choice. `inputs` has one too, or one for each token."""
    target, copies = inputs.new_empty(len(routes.experts), matrix.rows), len(routes.experts) // len(inputs)
    for expert in routes.experts.unique().tolist():
        [own], rows = torch.where(routes.experts == expert), slice(expert * matrix.rows, (expert + 1) * matrix.rows)
        weights = matrix.read(rows).to(inputs.dtype) if matrix.format else matrix.data[rows]
        target[own] = linear(inputs[own // copies], weights, None if bias is None else bias[expert])
    return target


@jit
def _bits_at(units: Tile, BITS: tl.constexpr, PLACE: tl.constexpr) -> Tile:
    """Each unit's eight numbers, moved up by `PLACE` bits."""
    units, shifts = units.to(tl.int32)[:, :, None], PLACE - BITS * tl.arange(0, 8)[None, None, :]
    moved = tl.where(shifts < 0, units >> tl.maximum(-shifts, 0), units << tl.maximum(shifts, 0))
    return moved & ((1 << BITS) - 1 << PLACE)


@jit
def _units(
    low: Pointer, high: Pointer, scales: Pointer, row_scales: Pointer, table: Pointer, raised: Scalar,
    rows: Tile, start: Scalar, BYTES: tl.constexpr, DEPTH: tl.constexpr, STEP: tl.constexpr, FORMAT: tl.constexpr,
) -> Tile:  # fmt: skip
    """`STEP` columns of some rows, in units of eight: numbers as [rows, units, 8], and each unit's step and offset.

    `FORMAT` is (bits, kind of scales, size of a block, zero): see `Format`.
    """
    rows, units = rows.to(tl.int64)[:, None], start // 8 + tl.arange(0, STEP // 8)[None, :]
    inside = units < DEPTH // 8
    if FORMAT[0] == 8:
        at = (rows * BYTES + 8 * units)[:, :, None] + tl.arange(0, 8)[None, None, :]
        numbers = tl.load(low + at, inside[:, :, None], 0).to(tl.int32) << 15
    else:
        numbers = _bits_at(tl.load(low + rows * (BYTES // 4) + units, inside, 0), 4, 15)
    if table is not None:
        numbers = tl.load(table + (numbers >> 15)) << 15
    numbers |= raised
    if high is not None:
        numbers |= _bits_at(tl.load(high + rows * (BYTES // (FORMAT[0] - 4)) + units, inside, 0), FORMAT[0] - 4, 19)
    blocks = units // (FORMAT[2] // 8)
    if FORMAT[1] == "half":
        step = tl.load(scales + rows * (BYTES // 2) + blocks, inside, 0).to(tl.float32)
        offset = step * (256 + FORMAT[3])
    elif FORMAT[1] == "halves":
        step = tl.load(scales + rows * (BYTES // 2) + 2 * blocks, inside, 0).to(tl.float32)
        offset = 256 * step + tl.load(scales + rows * (BYTES // 2) + 2 * blocks + 1, inside, 0).to(tl.float32)
    else:
        row_scale = tl.load(row_scales + rows * (BYTES // 4))
        step = row_scale * tl.load(scales + rows * BYTES + 2 * blocks, inside, 0).to(tl.float32)
        zero = tl.load(scales + rows * BYTES + 2 * blocks + 1, inside, 0).to(tl.float32)
        offset = step * (256 + zero * ((1 << FORMAT[0]) / 256))
    return numbers.to(tl.float32, bitcast=True), step, offset


@jit
def _joined(numbers: Tile, step: Tile, offset: Tile) -> Tile:
    weights = numbers * step[:, :, None] - offset[:, :, None]
    return tl.reshape(weights, [numbers.shape[0], numbers.shape[1] * numbers.shape[2]])


@jit
def _widen(
    low: Pointer, high: Pointer, scales: Pointer, row_scales: Pointer, table: Pointer, raised: Scalar,
    BYTES: tl.constexpr, DEPTH: tl.constexpr, FORMAT: tl.constexpr, rows: Pointer, target: Pointer, STEP: tl.constexpr,
) -> None:  # fmt: skip
    row, start = tl.program_id(0) + tl.arange(0, 1), tl.program_id(1) * STEP
    units = _units(low, high, scales, row_scales, table, raised, tl.load(rows + row), start, BYTES, DEPTH, STEP, FORMAT)
    columns = start + tl.arange(0, STEP)[None, :]
    tl.store(target + row.to(tl.int64)[:, None] * DEPTH + columns, _joined(*units), columns < DEPTH)


@jit
def _multiply(
    low: Pointer, high: Pointer, scales: Pointer, row_scales: Pointer, table: Pointer, raised: Scalar,
    BYTES: tl.constexpr, DEPTH: tl.constexpr, FORMAT: tl.constexpr, bias: Pointer, inputs: Pointer, target: Pointer,
    count: Scalar, width: Scalar, experts: Pointer, order: Pointer, bounds: Pointer, COPIES: tl.constexpr,
    EXPERTS: tl.constexpr, LANES: tl.constexpr, LINES: tl.constexpr, OUTPUTS: tl.constexpr, STEP: tl.constexpr,
) -> None:  # fmt: skip
    """A program has `OUTPUTS` rows of one expert's matrix, and up to `LINES` inputs."""
    tile, expert = tl.program_id(1), 0
    lines = tile * LINES + tl.arange(0, LINES)
    if order is not None:
        every = tl.minimum(tl.arange(0, LANES), EXPERTS)
        tiles = tl.cdiv(tl.load(bounds + tl.minimum(every + 1, EXPERTS)) - tl.load(bounds + every), LINES)
        is_earlier = tl.cumsum(tiles, 0) <= tile
        expert = tl.sum(is_earlier.to(tl.int32))
        if expert >= EXPERTS:
            return
        lines += tl.load(bounds + expert) - LINES * tl.sum(tl.where(is_earlier, tiles, 0))
        count = tl.load(bounds + expert + 1)
    elif experts is not None:
        expert = tl.load(experts + tile)
    live, lines = lines < count, tl.minimum(lines, count - 1).to(tl.int64)
    if order is not None:
        lines = tl.load(order + lines)
    outputs = tl.program_id(0) * OUTPUTS + tl.arange(0, OUTPUTS)
    rows, sources = expert * width + tl.minimum(outputs, width - 1), inputs + (lines // COPIES * DEPTH)[:, None]

    total = tl.zeros([OUTPUTS, LINES if LINES > 1 else STEP // 8], tl.float32)
    for start in range(0, DEPTH, STEP):
        columns = start + tl.arange(0, STEP)[None, :]
        values = tl.load(sources + columns, columns < DEPTH, 0.0)
        if scales is None:
            weights = tl.load(low + rows.to(tl.int64)[:, None] * DEPTH + columns, columns < DEPTH, 0.0)
        else:
            numbers, step, offset = _units(
                low, high, scales, row_scales, table, raised, rows, start, BYTES, DEPTH, STEP, FORMAT
            )
        if LINES > 1:
            if scales is not None:
                weights = _joined(numbers, step, offset).to(values.dtype)
            total = tl.dot(weights, tl.trans(values), total, input_precision="ieee")
        else:
            by_unit = tl.reshape(values, [1, STEP // 8, 8]).to(tl.float32)
            if scales is None:
                total += tl.sum(tl.reshape(weights, [OUTPUTS, STEP // 8, 8]) * by_unit, 2)
            else:  # a unit's scale is applied once, to its sum
                total += step * tl.sum(numbers * by_unit, 2) - offset * tl.sum(by_unit, 2)
    result = tl.sum(total, 1)[:, None] if LINES == 1 else total
    if bias is not None:
        result += tl.load(bias + rows).to(tl.float32)[:, None]
    tl.store(target + lines[None, :] * width + outputs[:, None], result, live[None, :] & (outputs < width)[:, None])


def _most_rows(device: torch.device) -> tuple[int, int]:
    """That are each multiplied alone, and that are multiplied here at all: more go to cuBLAS, with widened weights.

    Triton does not use the tensor cores of a T4.
    """
    return (8, 8) if device.type == "cuda" and torch.cuda.get_device_capability(device)[0] < 8 else (2, 64)


def _spread(matrix: DeviceMatrix) -> tuple:
    if not (stored := matrix.format):
        return matrix.data, None, None, None, None, None, 0, matrix.depth, None
    low, high, scales, row_scales = matrix.planes
    form = stored.bits, stored.scales, stored.block, stored.zero + SIGNED_ZERO * (stored.bits == 8)
    planes = low, high if high.numel() else None, scales, row_scales
    return *planes, matrix.table, RAISED, matrix.data.stride(0), matrix.depth, form


def _widen_kernel(matrix: DeviceMatrix, rows: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    target, step = rows.new_empty(len(rows), matrix.depth, dtype=dtype), min(2048, power_of_two(max(64, matrix.depth)))
    _widen[len(rows), -(-matrix.depth // step)](*_spread(matrix), rows, target, step)
    return target


def _launch(
    matrix: DeviceMatrix, bias: torch.Tensor | None, inputs: torch.Tensor, routes: Routes | None
) -> torch.Tensor:
    count = len(routes.experts) if routes else len(inputs)
    target, is_sorted = inputs.new_empty(count, matrix.rows), bool(routes and routes.order is not None)
    if not is_sorted and (routes or count <= _most_rows(inputs.device)[0]):
        tiles, lines, outputs, step = count, 1, 8, 1024
    else:
        lines = FEW_ROWS if count <= FEW_ROWS * matrix.experts else 64
        tiles, outputs, step = -(-count // lines) + is_sorted * min(count, matrix.experts), 64, 256 // inputs.itemsize
    _multiply[-(-matrix.rows // outputs), tiles](
        *_spread(matrix), bias, inputs.contiguous(), target, count, matrix.rows, *routes or (None, None, None),
        count // len(inputs), matrix.experts, power_of_two(matrix.experts + 1),
        lines, outputs, min(step, power_of_two(max(64, matrix.depth))), num_stages=2 if matrix.format else 3,
    )  # fmt: skip
    return target


def _multiply_kernel(matrix: DeviceMatrix, inputs: torch.Tensor) -> torch.Tensor:
    if len(inputs) <= _most_rows(inputs.device)[1]:
        return _launch(matrix, None, inputs, None)
    target, step = inputs.new_empty(len(inputs), matrix.rows), power_of_two(2 * WEIGHTS_AT_A_TIME // matrix.depth)
    every_row = torch.arange(matrix.rows, device=inputs.device)
    for rows, part in zip(every_row.split(step), target.split(step, 1), strict=True):
        torch.mm(inputs, _widen_kernel(matrix, rows, inputs.dtype).T, out=part)
    return target


LOOK_UP = Pair("quantized look-up", _widen_fallback, _widen_kernel)
MATMUL = Pair("quantized matmul", _multiply_fallback, _multiply_kernel)
EXPERT_MATMUL = Pair("experts' matmul", _experts_fallback, _launch, fallback_waits=True)
