"""A decoder's matrices, packed a few rows at a time and laid end to end in the order that a step reads them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from triptych.engine.cpu.allocation import allocate
from triptych.engine.cpu.kernels import matrix_unit
from triptych.engine.cpu.kernels.matmul import unpacker
from triptych.engine.cpu.kernels.panels import panel_bytes, stride_of
from triptych.engine.cpu.kernels.vectors import LANES
from triptych.engine.cpu.packing import pack_blocks, pack_floats
from triptych.engine.disk_copy import DiskCopy
from triptych.engine.families.description import UnsupportedError
from triptych.engine.graph.inventory import MatrixUse
from triptych.engine.quantizing import VERSION, Recipe
from triptych.models.tensors.blocks import BFLOAT16, FLOAT16, Format
from triptych.models.tensors.source import WHOLE, TensorSource

WEIGHTS_AT_A_TIME = 1 << 19  # keeps the temporaries in cache


@dataclass(frozen=True)
class Matrix:
    use: MatrixUse
    format: Format
    rows: int  # of each expert, where it is a stack of them
    depth: int
    panels: np.ndarray  # [panels, bytes]


class PackedWeights(TensorSource):
    """As a source it gives the weights as they are served, so that a check needs no allowance for quantizing."""

    def __init__(self, uses: list[MatrixUse], source: TensorSource, recipe: Recipe, instructions: str) -> None:
        self.shapes, self.instructions = source.shapes, instructions
        self._source = source
        layout = [
            (use, source.format_of(use.name) or self._format_for(use, recipe), *self._shape_of(use)) for use in uses
        ]
        if any(
            depth % stride_of(stored) or depth % 32 or (count > 1 and rows % LANES)
            for _, stored, count, rows, depth in layout
        ):
            raise UnsupportedError("the model's widths are not whole vectors")
        shapes = [(count * -(-rows // LANES), panel_bytes(stored, depth)) for _, stored, count, rows, depth in layout]
        self.memory = memory = allocate(sum(map(math.prod, shapes)))
        self.matrices: dict[str, Matrix] = {}
        for (use, stored, _, rows, depth), shape in zip(layout, shapes, strict=True):
            panels, memory = memory[: math.prod(shape)].reshape(shape), memory[math.prod(shape) :]
            self.matrices[use.name] = Matrix(use, stored, rows, depth, panels)
        on_disk = None
        if recipe.precision == "int4" and source.files:
            formats = [(use.name, stored) for use, stored, *_ in layout]
            on_disk = DiskCopy(source.files, recipe.precision, f"{VERSION} {formats}")
        if not (on_disk and on_disk.read_into(torch.from_numpy(self.memory))):
            for matrix in self.matrices.values():
                self._pack(matrix, recipe)
            if on_disk:
                on_disk.write(torch.from_numpy(self.memory))
        self.on_disk = on_disk

    @property
    def is_quantized(self) -> bool:
        return any(matrix.format.scales != "none" for matrix in self.matrices.values())

    def forget_source(self) -> None:
        """Once every plan is made: it may hold open files, or a whole model."""
        del self._source

    def read(self, name: str, part: slice = WHOLE) -> torch.Tensor:
        if not (matrix := self.matrices.get(name)):
            return self._source.read(name, part)
        start, stop, _ = part.indices(self.shapes[name][0])
        if len(self.shapes[name]) == 2:
            return torch.from_numpy(self.unpack(matrix, start, stop))
        stack = torch.from_numpy(self.unpack(matrix, start * matrix.rows, stop * matrix.rows))
        return stack.unflatten(0, (-1, matrix.rows)).transpose(1, 1 + matrix.use.transposed)

    def unpack(self, matrix: Matrix, start: int, stop: int) -> np.ndarray:
        """Rows as float32."""
        panels = matrix.panels[start // LANES : -(-stop // LANES)]
        columns = np.empty((matrix.depth, len(panels) * LANES), np.float32)
        unpack = unpacker(matrix.format, self.instructions).ctypes
        unpack(panels.ctypes.data, len(panels), panels.shape[1], matrix.depth, columns.ctypes.data)
        return columns.T[start % LANES :][: stop - start]

    def _format_for(self, use: MatrixUse, recipe: Recipe) -> Format:
        stored = recipe.format_for(use)
        suits_matrix_unit = stored == FLOAT16 and self.instructions == "avx512vnni" and matrix_unit.is_usable()
        return (
            BFLOAT16 if suits_matrix_unit and self._source.read(use.name, slice(1)).dtype == torch.bfloat16 else stored
        )

    def _shape_of(self, use: MatrixUse) -> tuple[int, int, int]:
        *count, rows, depth = self.shapes[use.name]
        return math.prod(count), *((depth, rows) if use.transposed else (rows, depth))

    def _pack(self, matrix: Matrix, recipe: Recipe) -> None:
        name, target, source = matrix.use.name, torch.from_numpy(matrix.panels), self._source
        for part, rows in self._parts(matrix):
            here, target = target[: -(-rows // LANES)], target[-(-rows // LANES) :]
            if source.format_of(name):
                pack_blocks(here, source.read_blocks(name, part))
                continue
            weights = source.read(name, part)
            weights = (weights.mT if matrix.use.transposed else weights).flatten(0, -2)
            if matrix.format.scales == "none":
                pack_floats(here, weights, matrix.format)
            else:
                pack_blocks(here, recipe.quantize(weights, matrix.use, matrix.format))

    def _parts(self, matrix: Matrix) -> Iterator[tuple[slice, int]]:
        """Slices of the source's first dimension, each with the rows that it holds."""
        first, *others = self.shapes[matrix.use.name]
        if len(others) == 2:
            return ((slice(expert, expert + 1), matrix.rows) for expert in range(first))
        step = 4 * LANES * max(1, WEIGHTS_AT_A_TIME // (4 * LANES * matrix.depth))
        return ((slice(start, min(first, start + step)), min(step, first - start)) for start in range(0, first, step))
