"""A checkpoint's safetensors files as a source."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from transformers import PreTrainedModel
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightRenaming, rename_source_key

from triptych.models.tensors.blocks import MXFP4, Blocks, Format
from triptych.models.tensors.source import WHOLE, TensorSource, decoder_prefix

MAPPED_BYTES = 1 << 27  # files are opened afresh after this much, since what was read stays resident until then
ONE_EXPERT = re.compile(r"(.*\.experts)\.(\d+)\.(gate|up|down)_proj\.weight")
NUMBERED_PROJECTION = re.compile(r"(?<=\.experts\.)(\d+)\.(w[123])\.")  # Mixtral's names for the same three
PROJECTIONS = {"w1": "gate_proj", "w2": "down_proj", "w3": "up_proj"}
EMBEDDINGS, HEAD = "embed_tokens.weight", "lm_head.weight"
ROWS_COMPARED = 4096


class SafetensorsSource(TensorSource):
    def __init__(self, files: Iterable[Path], skeleton: PreTrainedModel) -> None:
        renamings = [each for each in get_model_conversion_mapping(skeleton) if isinstance(each, WeightRenaming)]
        expected, prefix = skeleton.state_dict(), decoder_prefix(skeleton)
        self.shapes, self.files = {}, list(files)
        self._places: dict[str, tuple[Path, str]] = {}
        self._open: dict[Path, Any] = {}
        self._mapped = 0
        for path in self.files:
            for key in self._file(path).keys():  # noqa: SIM118
                name, _ = rename_source_key(key, renamings, [], skeleton.base_model_prefix, expected)
                name = NUMBERED_PROJECTION.sub(lambda found: f"{found[1]}.{PROJECTIONS[found[2]]}.", name)
                self._places[name := name.removeprefix(prefix)] = path, key
                self.shapes[name] = tuple(self._file(path).get_slice(key).get_shape())
        self._add_stacks_of_experts()
        if getattr(skeleton.config, "tie_word_embeddings", False) and HEAD in self.shapes:
            self._tie()

    def read(self, name: str, part: slice = WHOLE) -> torch.Tensor:
        if name in self._places:
            return self._read_stored(name, part)
        experts = range(self.shapes[name][0])[part]
        if self.format_of(name):
            return torch.stack([self.read_blocks(name, slice(each, each + 1)).to_float().T for each in experts])
        stem, _, joined = name.removesuffix("_proj").rpartition(".")
        pieces = [
            self._read_stored(f"{stem}.{each}.{kind}_proj.weight") for each in experts for kind in joined.split("_")
        ]
        return torch.cat(pieces).unflatten(0, (len(experts), -1))

    def format_of(self, name: str) -> Format | None:
        return MXFP4 if f"{name}_blocks" in self._places else None

    def read_blocks(self, name: str, part: slice) -> Blocks:
        pairs, exponents = (self._read_stored(f"{name}_{kind}", part).flatten(0, 1) for kind in ("blocks", "scales"))
        quants = torch.stack([pairs & 15, pairs >> 4], dim=-1).flatten(1)
        return Blocks(MXFP4, quants, torch.exp2(exponents.float() - 128).half()[..., None])

    def _read_stored(self, name: str, part: slice = WHOLE) -> torch.Tensor:
        if self._mapped > MAPPED_BYTES:
            self._open, self._mapped = {}, 0
        path, key = self._places[name]
        file = self._file(path)
        tensor = file.get_tensor(key) if part == WHOLE else file.get_slice(key)[part]
        self._mapped += tensor.nbytes
        return tensor

    def _file(self, path: Path) -> Any:
        if path not in self._open:
            self._open[path] = safe_open(path, "pt")
        return self._open[path]

    def _add_stacks_of_experts(self) -> None:
        """Files hold experts one by one, or in MXFP4; modules hold one tensor for them all."""
        for name, shape in list(self.shapes.items()):
            if (found := ONE_EXPERT.fullmatch(name)) and found[3] != "up":
                stack, parts = (f"{found[1]}.down_proj", 1) if found[3] == "down" else (f"{found[1]}.gate_up_proj", 2)
                count = max(int(found[2]) + 1, self.shapes.get(stack, (0,))[0])
                self.shapes[stack] = (count, parts * shape[0], shape[1])
            elif name.endswith("_proj_blocks"):  # [experts, outputs, blocks, pairs]
                self.shapes[name.removesuffix("_blocks")] = (shape[0], 2 * shape[2] * shape[3], shape[1])

    def _tie(self) -> None:
        """One matrix saved under the other name, or under both, is still one."""
        parts = (slice(start, start + ROWS_COMPARED) for start in range(0, self.shapes[HEAD][0], ROWS_COMPARED))
        if EMBEDDINGS not in self.shapes or all(self.read(HEAD, at).equal(self.read(EMBEDDINGS, at)) for at in parts):
            self._places[EMBEDDINGS], self.shapes[EMBEDDINGS] = self._places.pop(HEAD), self.shapes.pop(HEAD)
