"""What spans of media come to in a prompt: features for their placeholders, and positions with several axes."""

import inspect
from typing import Any

import numpy as np
import torch
from cachetools import LRUCache

from triptych.engine.runner import Feed
from triptych.models.vision import TOKEN_TYPES
from triptych.types import MediaSpan, Prompt

FEATURE_BYTES_KEPT = 64 << 20
PROMPTS_KEPT = 128


class SpanEncoder:
    """`model` is a transformers model that sees or hears, which needs no text weights, or None."""

    def __init__(self, model: Any = None) -> None:
        self._model = model
        self.has_axes = hasattr(getattr(model, "base_model", None), "get_rope_index")
        # Kept apart from the prefix cache, which misses once anything before a picture changes.
        self._features: LRUCache[bytes, list[torch.Tensor]] = LRUCache(
            FEATURE_BYTES_KEPT, lambda features: min(FEATURE_BYTES_KEPT, sum(each.nbytes for each in features))
        )
        self._coordinates: LRUCache[tuple, np.ndarray] = LRUCache(PROMPTS_KEPT)

    def features(self, feed: Feed) -> tuple[np.ndarray, list[torch.Tensor]]:
        """Which of a feed's tokens are placeholders; their embeddings, then what the first layers add to them."""
        span = feed.span
        assert span
        if span.digest not in self._features:
            self._features[span.digest] = self._encode(span)
        start = span.start - feed.state.length
        slot = self._model.config.audio_token_id if span.medium == "sound" else self._model.config.image_token_id
        slots = np.flatnonzero(feed.tokens[start : start + span.end - span.start] == slot)
        return start + slots, self._features[span.digest]

    def may_move(self, feed: Feed) -> bool:
        """If not, its tokens' positions are simply their places."""
        return bool(feed.prompt.spans)

    def positions(self, feed: Feed) -> np.ndarray:
        """[3, tokens]: time, height and width, which are all one count but in and after some models' pictures."""
        counted = np.arange(feed.state.length, feed.state.length + len(feed.tokens))
        if not (self.has_axes and (pictures := [span for span in feed.prompt.spans if span.medium == "pictures"])):
            return counted[None].repeat(3, 0)
        known, last = self._coordinates_of(feed.prompt, pictures), pictures[-1].end - 1
        return np.where(counted > last, known.max() + counted - last, known[:, counted.clip(max=last)])

    def _encode(self, span: MediaSpan) -> list[torch.Tensor]:
        model = self._model
        inputs = {name: placed(value, model.device, model.dtype) for name, value in span.inputs.items()}
        inputs = {name: value for name, value in inputs.items() if name not in TOKEN_TYPES}
        if span.medium == "sound":
            heard = model.base_model.get_audio_features(**inputs, return_dict=True)
            return [heard.pooler_output[heard.attention_mask]]
        output = model.get_image_features(**inputs, return_dict=True)
        layers = [output.pooler_output, *(getattr(output, "deepstack_features", None) or ())]
        return [torch.cat([each.flatten(0, -2) for each in pictures]) for pictures in layers]

    def _coordinates_of(self, prompt: Prompt, pictures: list[MediaSpan]) -> np.ndarray:
        """Up to the last picture's end. The model itself would keep one offset for all the rows of a batch."""
        key = tuple((span.start, span.end, span.digest) for span in pictures)
        if key not in self._coordinates:
            config, index, end = self._model.config, self._model.base_model.get_rope_index, pictures[-1].end
            ids = torch.tensor([[*prompt.token_ids[:end], 0]])  # some count on a token that closes the picture
            given = {"image_grid_thw": torch.cat([span.inputs["image_grid_thw"] for span in pictures])}
            if "mm_token_type_ids" in inspect.signature(index).parameters:
                given["mm_token_type_ids"] = (ids == config.image_token_id).long()
            else:  # Qwen2.5-Omni, where sound is counted as text is
                ids[(ids == config.audio_token_id) | (ids == config.audio_start_token_id)] = 0
                given["attention_mask"] = torch.ones_like(ids)
            self._coordinates[key] = index(ids, **given)[0][:, 0, :end].numpy()
        return self._coordinates[key]


def placed(value: Any, device: torch.device, dtype: torch.dtype) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    return value.to(device, dtype if value.is_floating_point() else value.dtype)
