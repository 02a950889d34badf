"""Which format each matrix gets under a setting, and the rounding to it."""

import torch

from triptych.engine.families.inventory import MatrixUse
from triptych.models.tensors.blocks import FLOAT16, FLOAT32, INT8, INT8_BY_32, Blocks, Format
from triptych.models.tensors.source import TensorSource


class Recipe:
    def __init__(self, precision: str, source: TensorSource) -> None:
        self.precision = precision
        self._source = source

    def format_for(self, use: MatrixUse) -> Format:
        if self.precision == "float32":
            return FLOAT32
        if self.precision == "float16" or use.role == "control":
            return FLOAT16
        depth = self._source.shapes[use.name][-2 if use.transposed else -1]
        return INT8_BY_32 if depth % INT8.block else INT8

    def quantize(self, weights: torch.Tensor, use: MatrixUse, stored: Format) -> Blocks:
        blocks = weights.float().unflatten(1, (-1, stored.block))
        scales = (blocks.abs().amax(-1, keepdim=True) / 127).half().clamp(min=2**-24)
        rounded = (blocks / scales).round_().clamp_(-127, 127).to(torch.int8)
        return Blocks(stored, rounded.flatten(1).contiguous(), scales)
