"""Loads Qwen2.5-Omni as its thinker, which is a language model like any other, and the parts that speak for it."""

from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import torch
import transformers

from triptych.models.hub import Checkpoint
from triptych.models.packed_linear import prepare_for_cpu

SPEAKERS_FILE = "spk_dict.pt"


@dataclass
class SpeechOutput:
    speakers: dict[str, dict[str, Any]]
    talker: Any = field(default=None, repr=False)  # these two come with the weights
    token2wav: Any = field(default=None, repr=False)

    @classmethod
    def of(cls, checkpoint: Checkpoint, config: Any) -> "SpeechOutput | None":
        if not getattr(config, "enable_audio_output", False):
            return None
        return cls(torch.load(checkpoint.fetch(SPEAKERS_FILE), "cpu", weights_only=True))

    def take_from(self, whole: Any, dtype: torch.dtype) -> None:
        self.talker, self.token2wav = whole.talker, whole.token2wav.float()  # narrower, it gives noise
        if whole.device.type == "cpu" and dtype != torch.bfloat16 and not getattr(whole, "is_quantized", False):
            prepare_for_cpu(self.talker, pack=dtype == torch.float16)


def whole_omni() -> Any:
    """Its own `from_pretrained` cannot also report which weights were missing."""
    own = transformers.Qwen2_5OmniForConditionalGeneration
    return SimpleNamespace(from_pretrained=super(own, own).from_pretrained, _model_mapping={})
