"""What the fast runners read weights from."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

import torch
from transformers import PreTrainedModel

from triptych.models.tensors.blocks import Blocks, Format

WHOLE = slice(None)


class TensorSource(ABC):
    """Names and layouts are those of transformers' modules, with the text decoder's own counted from it.

    So "layers.0.mlp.up_proj.weight" is the same tensor in a text model and in a vision model.
    """

    shapes: dict[str, tuple[int, ...]]
    files: Sequence[Path] = ()  # that alone decide its tensors, where what is made from them may be kept on disk

    @abstractmethod
    def read(self, name: str, part: slice = WHOLE) -> torch.Tensor:
        """`part` cuts the first dimension. The result may be a view of a file: copy what is to be kept."""

    def format_of(self, name: str) -> Format | None:
        """For a matrix that comes quantized."""
        return None

    def read_blocks(self, name: str, part: slice) -> Blocks:
        """The same as `read`, still quantized, with a row for each output."""
        raise NotImplementedError

    def release(self, name: str, copy: torch.Tensor) -> None:  # noqa: B027
        """A runner now holds `copy`, so a source that holds its tensors in memory may share it."""

    def floats(self, name: str) -> torch.Tensor:
        return self.read(name).to(torch.float32, copy=True)


def decoder_prefix(model: PreTrainedModel) -> str:
    decoder = model.get_decoder()
    return next(f"{name}." for name, module in model.named_modules() if module is decoder)


class ModuleSource(TensorSource):
    """A model that is already in memory."""

    def __init__(self, model: PreTrainedModel) -> None:
        prefix = decoder_prefix(model)
        named = (*model.named_parameters(), *model.named_buffers())
        self._tensors = {name.removeprefix(prefix): tensor for name, tensor in named}
        self.shapes = {name: tuple(tensor.shape) for name, tensor in self._tensors.items()}

    def read(self, name: str, part: slice = WHOLE) -> torch.Tensor:
        tensor = self._tensors[name].data
        return tensor if part == WHOLE else tensor[part]

    def release(self, name: str, copy: torch.Tensor) -> None:
        self._tensors[name].data = copy
