"""Which description goes with which `model_type`. Nothing else in the engine knows a family's name."""

from collections.abc import Callable

from triptych.engine.families import (
    gemma3,
    gemma4,
    gpt_oss,
    granite,
    lfm2,
    llama,
    mistral,
    mixtral,
    phi3,
    qwen2,
    qwen3,
    qwen3_5,
    smollm3,
)
from triptych.engine.families.conventions import Config
from triptych.engine.families.description import Decoder, UnsupportedError

TEXT_MODELS: dict[str, Callable[[Config], Decoder]] = {
    "gemma3_text": gemma3.describe,
    "gemma4_text": gemma4.describe,
    "gemma4_unified_text": gemma4.describe,
    "gpt_oss": gpt_oss.describe,
    "granite": granite.describe,
    "granitemoe": granite.describe_moe,
    "granitemoehybrid": granite.describe_hybrid,
    "lfm2": lfm2.describe,
    "llama": llama.describe,
    "ministral3": mistral.describe_ministral3,
    "mistral": mistral.describe,
    "mixtral": mixtral.describe,
    "phi3": phi3.describe,
    "qwen2": qwen2.describe,
    "qwen3": qwen3.describe,
    "qwen3_5_moe_text": qwen3_5.describe,
    "qwen3_5_text": qwen3_5.describe,
    "qwen3_moe": qwen3.describe_moe,
    "qwen3_vl_text": qwen3.describe_vl,
    "smollm3": smollm3.describe,
}
# Those around a text model, with what they add to it besides embeddings for pictures.
VISION_MODELS: dict[str, Callable[[Decoder, Config], Decoder] | None] = {
    **dict.fromkeys(("idefics3", "lfm2_vl", "mistral3", "qwen3_5", "qwen3_5_moe", "smolvlm")),
    "gemma3": gemma3.with_vision,
    "gemma4": gemma4.with_vision,
    "gemma4_unified": gemma4.with_vision,
    "qwen3_vl": qwen3.with_vision,
}


def describe(config: Config) -> Decoder:
    text = config.get_text_config()
    if text.model_type not in TEXT_MODELS or config.model_type not in (text.model_type, *VISION_MODELS):
        raise UnsupportedError(f"the {config.model_type} architecture has no description")
    decoder, with_vision = TEXT_MODELS[text.model_type](text), VISION_MODELS.get(config.model_type)
    return with_vision(decoder, config) if with_vision else decoder
