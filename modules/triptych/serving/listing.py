"""What can be told of models from their small files, without loading any."""

import functools
from collections.abc import Iterator
from typing import Any

from triptych.backends.entry import ModelEntry
from triptych.models import generation_config
from triptych.models.hub import Checkpoint, Source, cached_models
from triptych.types import ModelKind, Options


def usable_cached_models() -> Iterator[tuple[str, ModelKind, bool]]:
    """Those in the local Hub cache that could be served: each one's id and kind, and whether it sees."""
    for name, config, folder in cached_models():
        architecture = " ".join(config.get("architectures") or ())
        has_eyes = "vision_config" in config and "ForConditionalGeneration" in architecture
        if config.get("model_type") == "whisper":
            yield name, "transcription", False
        elif (folder / "modules.json").exists():
            yield name, "embedding", False
        elif has_eyes or "ForCausalLM" in architecture or "LMHeadModel" in architecture:
            yield name, "language", has_eyes


def sees(entry: ModelEntry) -> bool:
    """An adapter has no config, and is given the benefit of the doubt."""
    if entry.in_memory:
        return hasattr(entry.in_memory[1], "image_processor")
    config = _read(entry.source, "config.json")
    return config is None or "vision_config" in config


def model_defaults(entry: ModelEntry) -> Options:
    """A remote server applies its model's itself."""
    if entry.url:
        return {}
    pair = entry.in_memory
    config = pair[0].generation_config.to_dict() if pair else _read(entry.source, "generation_config.json") or {}
    return generation_config.as_options(config)


@functools.lru_cache(64)
def _read(source: Source, name: str) -> Any:
    return Checkpoint(source).read_json(name)
