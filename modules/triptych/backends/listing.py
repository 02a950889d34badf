"""Which of the models in the local Hub cache could be served, judged without loading any."""

from collections.abc import Iterator

from triptych.models.hub import cached_models
from triptych.types import ModelKind


def usable_cached_models() -> Iterator[tuple[str, ModelKind, bool]]:
    """Each one's id and kind, and whether it sees."""
    for name, config, folder in cached_models():
        architecture = " ".join(config.get("architectures") or ())
        sees = "vision_config" in config and "ForConditionalGeneration" in architecture
        if config.get("model_type") == "whisper":
            yield name, "transcription", False
        elif (folder / "modules.json").exists():
            yield name, "embedding", False
        elif sees or "ForCausalLM" in architecture or "LMHeadModel" in architecture:
            yield name, "language", sees
