"""Loads what prepares a vision model's pictures."""

import copy
import inspect
import logging
from typing import Any

import transformers
from transformers.models.auto.processing_auto import PROCESSOR_MAPPING

from triptych.models.hub import Checkpoint

logger = logging.getLogger(__name__)

# SmolVLM2's insists on a package that only its videos need. For pictures it does as the one that it was made from.
STAND_INS = {"SmolVLMProcessor": "Idefics3Processor"}


def load_processor(checkpoint: Checkpoint, config: Any, tokenizer: Any, trust: dict[str, bool]) -> Any:
    """None where pictures cannot be prepared, so that the model can still chat."""
    try:
        try:
            processor = transformers.AutoProcessor.from_pretrained(checkpoint.folder, **trust)
        except ImportError:
            processor = _without_its_video_part(checkpoint, config, tokenizer, trust)
        if hasattr(processor, "image_token") and hasattr(getattr(config, "thinker_config", config), "image_token_id"):
            return processor
        reason = "it has no placeholder token for them"
    except (ImportError, OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        reason = " ".join(str(error).split())[:300]
    logger.warning("%s will take no pictures: %s", checkpoint.source.name, reason)
    return None


def _without_its_video_part(checkpoint: Checkpoint, config: Any, tokenizer: Any, trust: dict[str, bool]) -> Any:
    """That part needs torchvision, and is never used: a video comes as its frames."""
    own = PROCESSOR_MAPPING[type(config)].__name__
    whole = getattr(transformers, STAND_INS.get(own, own))

    def check_part(processor: Any, name: str, part: Any) -> Any:
        return None if name == "video_processor" else whole.check_argument_for_proper_class(processor, name, part)

    for_pictures = type(whole.__name__, (whole,), {"check_argument_for_proper_class": check_part})
    saved, _ = whole.get_processor_dict(checkpoint.folder)
    pictures = transformers.AutoImageProcessor.from_pretrained(checkpoint.folder, **trust)
    given = saved | {"image_processor": pictures, "tokenizer": copy.deepcopy(tokenizer), "video_processor": None}
    accepted = inspect.signature(whole).parameters
    if "feature_extractor" in accepted:
        given["feature_extractor"] = transformers.AutoFeatureExtractor.from_pretrained(checkpoint.folder, **trust)
    return for_pictures(**{name: given[name] for name in accepted if name in given})
