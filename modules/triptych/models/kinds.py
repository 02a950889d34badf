"""Which kind of model a folder holds, from its small files. Imports nothing heavy."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from triptych.types import ModelKind

TRANSCRIBES = ("ForCTC", "ForTDT", "ForRNNT")  # how such an architecture's name ends
GEMMA4 = ("gemma4", "gemma4_unified")
AUDIO_INPUT_MODELS = (*GEMMA4, "granite_speech", "qwen2_5_omni", "qwen2_audio", "voxtral")  # that chat about recordings
HEARS = ("input_feat", "num_mel_bins", "conv_kernel")  # in the config of an encoder that takes no text


def kind_in(folder: Path) -> ModelKind | None:
    """None where its config does not tell, or it is of no kind that is served."""
    config = read_object(folder / "config.json")
    architecture = " ".join(config.get("architectures") or ())
    if config.get("model_type") == "whisper" or architecture.endswith(TRANSCRIBES):
        return "transcription"
    if config.get("model_type") == "csm":
        return "speech"
    if config.get("model_type") in AUDIO_INPUT_MODELS:
        return "language"
    made_as = read_object(folder / "config_sentence_transformers.json").get("model_type")
    if made_as == "CrossEncoder" or ("ForSequenceClassification" in architecture and _labels(config) == 1):
        return "reranking"
    if (folder / "modules.json").exists():
        return "embedding"
    from_text = config.get("is_encoder_decoder") and config.keys().isdisjoint(HEARS)
    generates = ("vision_config" in config or from_text) and "ForConditionalGeneration" in architecture
    return "language" if generates or "ForCausalLM" in architecture or "LMHeadModel" in architecture else None


def hears_by(config: dict[str, Any]) -> bool:
    """Gemma's larger sizes do not."""
    return config.get("model_type") in AUDIO_INPUT_MODELS and config.get("audio_config", True) is not None


def read_object(path: Path) -> dict[str, Any]:
    """A file that is missing or damaged tells nothing here. Loading names the fault."""
    with suppress(OSError, ValueError):
        if isinstance(document := json.loads(path.read_text("utf-8-sig")), dict):
            return document
    return {}


def _labels(config: dict[str, Any]) -> int:
    return len(config.get("id2label") or ()) or config.get("num_labels", 2)
