"""A model's GGUF files as a source."""

import math

import numpy as np
import torch
from gguf import GGMLQuantizationType
from transformers import PreTrainedModel

from triptych.errors import ModelLoadError
from triptych.models.gguf import quants
from triptych.models.gguf.header import GgufError, Header
from triptych.models.gguf.placement import Place, place_all
from triptych.models.tensors.blocks import INT8_BY_32, Blocks, Format
from triptych.models.tensors.source import WHOLE, TensorSource, decoder_prefix


class GgufSource(TensorSource):
    def __init__(self, file: Header, skeleton: PreTrainedModel, as_floats: bool = False) -> None:
        """With `as_floats`, no matrix is offered in its blocks."""
        prefix, self._as_floats = decoder_prefix(skeleton), as_floats
        self.shapes = {name.removeprefix(prefix): tuple(each.shape) for name, each in skeleton.state_dict().items()}
        if skeleton.config.tie_word_embeddings:
            del self.shapes["lm_head.weight"]
        self._places = place_all(file, skeleton.config, self.shapes)
        self.files = sorted({tensor.path for tensor in file.tensors.values()})
        self.types = {tensor.type for place in self._places.values() for tensor in place.tensors}
        if unread := sorted(kind.name for kind in self.types if not quants.is_readable(kind)):
            raise GgufError(f"has tensors of the type {unread[0]}, which the gguf package does not decode")

    def read(self, name: str, part: slice = WHOLE) -> torch.Tensor:
        place, shape = self._places[name], self.shapes[name]
        if len(place.tensors[0].shape) == 3 and shape[1] > 1:
            values = torch.stack([self._floats(place, slice(at, at + 1)) for at in range(shape[0])[part]])
            values = values.mT if place.transposed else values
        elif len(shape) == 2 == len(place.tensors[0].shape) and place.axis == 0:
            values = self._floats(place, part)
        else:
            values = self._small(place).reshape(shape)[part]
        self._require_numbers(name, values)
        return values

    def format_of(self, name: str) -> Format | None:
        place = self._places[name]
        if self._as_floats or all(each.type in quants.FLOATS for each in place.tensors):
            return None
        return quants.served_format(kind) if (kind := _kept_type(place)) else INT8_BY_32

    def read_blocks(self, name: str, part: slice) -> Blocks:
        place = self._places[name]
        if kind := _kept_type(place):
            rows = np.concatenate([rows for rows, _ in self._rows(place, part)])
            blocks = quants.as_blocks(rows[place.rows] if _is_stack(place) and place.rows is not None else rows, kind)
            if (columns := place.columns) is not None:
                size = blocks.format.block
                blocks = Blocks(blocks.format, blocks.quants[:, columns], blocks.scales[:, columns[::size] // size])
        else:
            blocks = quants.widened(self._floats(place, part))
        self._require_numbers(name, blocks.scales)
        return blocks

    def _floats(self, place: Place, part: slice) -> torch.Tensor:
        pieces = [quants.as_floats(rows, kind) for rows, kind in self._rows(place, part)]
        values = torch.cat(pieces) if len(pieces) > 1 else pieces[0]
        if _is_stack(place) and place.rows is not None:
            return values[place.rows]
        return values if place.columns is None else values[:, place.columns]

    def _rows(self, place: Place, part: slice) -> list[tuple[np.ndarray, GGMLQuantizationType]]:
        """The bytes of some rows of a matrix, or of one expert's, from each tensor that holds any."""
        if _is_stack(place):
            return [(each.read_rows(part.start * each.shape[1], each.shape[1]), each.type) for each in place.tensors]
        if place.rows is not None:
            (tensor,), rows = place.tensors, place.rows[part]
            return [(tensor.read_rows(int(rows.min()), int(np.ptp(rows)) + 1)[rows - rows.min()], tensor.type)]
        height, pieces = place.tensors[0].shape[0], []
        start, stop, _ = part.indices(height * len(place.tensors))
        for index, tensor in enumerate(place.tensors):
            first, end = max(start - index * height, 0), min(stop - index * height, height)
            if first < end:
                pieces.append((tensor.read_rows(first, end - first), tensor.type))
        return pieces

    def _small(self, place: Place) -> torch.Tensor:
        """A vector, a convolution's kernel, or the biases of a stack of experts."""
        pieces = [
            quants.as_floats(each.read_rows(0, math.prod(each.shape[:-1])), each.type).view(each.shape)
            for each in place.tensors
        ]
        values = torch.cat(pieces, place.axis)
        values = values if place.rows is None else values.index_select(place.axis, torch.from_numpy(place.rows))
        return place.undo(values) if place.undo else values

    def _require_numbers(self, name: str, values: torch.Tensor) -> None:
        if not all(each.isfinite() for each in values.aminmax()):
            raise ModelLoadError(f"{self._places[name].tensors[0].path.name} is damaged: {name} holds non-numbers.")


def _is_stack(place: Place) -> bool:
    return len(place.tensors[0].shape) == 3


def _kept_type(place: Place) -> GGMLQuantizationType | None:
    """Blocks stay as they are where there is one type of them, and no block's columns are parted."""
    (kind, *others), columns = {each.type for each in place.tensors}, place.columns
    whole = columns is None or (np.diff(columns.reshape(-1, 32)) == 1).all()
    return kind if kind in quants.KEPT and not others and whole else None
