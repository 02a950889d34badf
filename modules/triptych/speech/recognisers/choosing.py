"""Loads the recogniser that a checkpoint holds."""

from contextlib import suppress
from typing import Any

import torch
import transformers
from huggingface_hub import metadata_load

from triptych.errors import InvalidRequestError
from triptych.models import hardware, weights
from triptych.models.hub import Checkpoint, Loading
from triptych.models.kinds import TRANSCRIBES
from triptych.models.names import Source
from triptych.models.packed_linear import prepare_sound_model
from triptych.settings import Settings
from triptych.speech.recognisers.ctc import Ctc
from triptych.speech.recognisers.recogniser import Recogniser
from triptych.speech.recognisers.transducer import Transducer
from triptych.speech.recognisers.whisper import Whisper


def load_recogniser(source: Source, settings: Settings, loading: Loading) -> Recogniser[Any]:
    checkpoint = Checkpoint(source)
    config = checkpoint.read_json("config.json") or {}
    is_whisper = config.get("model_type") == "whisper"
    name = "WhisperForConditionalGeneration" if is_whisper else "".join((config.get("architectures") or [])[:1])
    with hardware.building:
        model_class = getattr(transformers, name, None) if is_whisper or name.endswith(TRANSCRIBES) else None
    if not model_class:
        message = f"{source.name} is no Whisper, Parakeet or CTC model, so it cannot transcribe."
        raise InvalidRequestError(message, param="model")
    device = hardware.choose_device(settings.device)
    dtype = hardware.choose_dtype(settings.dtype, device)
    if device.type == "cpu" and settings.dtype == "auto" and hardware.multiplies_bfloat16():
        dtype = torch.bfloat16
    loading.admit(weights.served_bytes(checkpoint, dtype))
    model = prepare_sound_model(weights.build(model_class, checkpoint, loading, device, dtype), dtype)
    if is_whisper:
        return Whisper(checkpoint, model, exact=settings.dtype != "auto")
    return (Ctc if name.endswith("CTC") else Transducer)(checkpoint, model, _languages(checkpoint))


def _languages(checkpoint: Checkpoint) -> frozenset[str]:
    """Only the model's card tells."""
    listed: Any = ()
    with suppress(Exception):  # it may have none, or anything in it
        listed = (metadata_load(checkpoint.fetch("README.md")) or {}).get("language") or ()
    codes = frozenset(map(str, listed if isinstance(listed, list | tuple) else [listed]))
    return codes if all(len(code) == 2 for code in codes) else frozenset()
