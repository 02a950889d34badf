"""A model in detail, for those who list it: its size, family and template, from its files' headers."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from triptych.backends.entry import ModelEntry
from triptych.models.gguf import naming
from triptych.models.gguf.checkpoint import first_file
from triptych.models.kinds import read_object
from triptych.serving.listing import TEMPLATE_FILES, first_template, header_of
from triptych.serving.pool import Residence
from triptych.settings import Settings
from triptych.types import ModelStatus, Options

WEIGHT_FILES = ("model*.safetensors", "*.safetensors", "*_model*.bin")  # the first that matches counts
PRECISIONS = {"float32": "F32", "float16": "F16", "bfloat16": "BF16"}


@dataclass(frozen=True)
class OnDisk:
    """Whatever the files do not say, or where there are none, is empty."""

    nbytes: int = 0
    modified: float = 0.0
    format: str = ""
    family: str = ""
    parameters: int = 0
    precision: str = ""  # in GGUF's words
    context_length: int | None = None
    width: int | None = None
    template: str = ""


@dataclass(frozen=True)
class ModelFacts:
    status: ModelStatus
    files: OnDisk
    residence: Residence | None
    defaults: Options
    settings: Settings  # that it is loaded with

    @property
    def context_length(self) -> int | None:
        """As it is served, or would be."""
        own, cap = self.files.context_length, self.settings.context_length
        return self.status.context_length or (min(own, cap) if own and cap and self.status.kind == "language" else own)

    @property
    def precision(self) -> str:
        """What `auto` chooses is known once the model is loaded."""
        asked = self.settings.quantization if self.status.kind == "language" else "none"
        quantization = self.status.quantization or asked
        return self.files.precision if quantization in ("auto", "none") else quantization.upper()


def read_files(entry: ModelEntry) -> OnDisk:
    """A file that is missing or damaged tells nothing. The Hub is not asked."""
    found = OnDisk()
    if not (entry.url or entry.in_memory):
        with suppress(OSError):
            found = _in_gguf(first_file(entry.source)) if entry.source.is_gguf else _in_folder(entry.source.location())
    return replace(found, template=first_template(entry.chat_template) or found.template)


def _in_gguf(first: Path | None) -> OnDisk:
    if not (first and (header := header_of(first))):
        return OnDisk()
    paths = [first.with_name(name) for name in naming.parts_of(first.name)]
    headers = filter(None, [header, *map(header_of, paths[1:])])
    tag = naming.tag_of(first.name)
    return replace(
        _sized(paths),
        format="gguf",
        family=header.architecture,
        parameters=sum(math.prod(tensor.shape) for each in headers for tensor in each.tensors.values()),
        precision="" if tag == first.name else tag,
        context_length=_count(header.get("context_length")),
        width=_count(header.get("embedding_length")),
        template=header.chat_template or "",
    )


def _in_folder(folder: Path | None) -> OnDisk:
    if not folder:
        return OnDisk()
    paths = next(filter(None, (list(folder.glob(pattern)) for pattern in WEIGHT_FILES)), [])
    config = read_object(folder / "config.json")
    text = config | (config["text_config"] if isinstance(config.get("text_config"), dict) else {})
    return replace(
        _sized(paths),
        format="pytorch" if paths and paths[0].suffix == ".bin" else "safetensors",
        family=str(config.get("model_type") or ""),
        parameters=sum(map(_parameters_in, paths)),
        precision=PRECISIONS.get(str(text.get("dtype") or text.get("torch_dtype")), ""),
        context_length=_count(text.get("max_position_embeddings")),
        width=_count(text.get("hidden_size")),
        template=first_template(*(str(folder / name) for name in TEMPLATE_FILES)),
    )


def _sized(paths: list[Path]) -> OnDisk:
    facts = [path.stat() for path in paths]
    return OnDisk(sum(each.st_size for each in facts), max((each.st_mtime for each in facts), default=0.0))


def _parameters_in(path: Path) -> int:
    with suppress(SafetensorError), safe_open(path, "numpy") as file:
        return sum(math.prod(file.get_slice(name).get_shape()) for name in file.keys())  # noqa: SIM118
    return 0


def _count(value: Any) -> int | None:
    return value if isinstance(value, int) else None
