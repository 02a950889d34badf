"""What spans of media come to in a prompt: features for their placeholders, and positions with several axes."""

from typing import Any

import numpy as np
import torch
from cachetools import LRUCache

from triptych.engine.runner import Feed
from triptych.types import MediaSpan, Prompt

FEATURE_BYTES_KEPT = 64 << 20
PROMPTS_KEPT = 128


class SpanEncoder:
    """`model` is a transformers model that sees, which needs no text weights, or None."""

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
        slots = np.flatnonzero(feed.tokens[start : start + span.end - span.start] == self._model.config.image_token_id)
        return start + slots, self._features[span.digest]

    def positions(self, feed: Feed) -> np.ndarray:
        """[3, tokens]: time, height and width, which are all one count but in and after some models' pictures."""
        counted = np.arange(feed.state.length, feed.state.length + len(feed.tokens))
        if not (self.has_axes and feed.prompt.spans):
            return counted[None].repeat(3, 0)
        known, last = self._coordinates_of(feed.prompt), feed.prompt.spans[-1].end - 1
        return np.where(counted > last, known.max() + counted - last, known[:, counted.clip(max=last)])

    def _encode(self, span: MediaSpan) -> list[torch.Tensor]:
        model = self._model
        inputs = {name: placed(value, model.device, model.dtype) for name, value in span.inputs.items()}
        output = model.get_image_features(**inputs, return_dict=True)
        layers = [output.pooler_output, *(getattr(output, "deepstack_features", None) or ())]
        return [torch.cat([each.flatten(0, -2) for each in pictures]) for pictures in layers]

    def _coordinates_of(self, prompt: Prompt) -> np.ndarray:
        """Up to the last span's end. The model itself would keep one offset for all the rows of a batch."""
        key = tuple((span.start, span.end, span.digest) for span in prompt.spans)
        if key not in self._coordinates:
            ids = torch.tensor([prompt.token_ids[: prompt.spans[-1].end]])
            coordinates, _ = self._model.base_model.get_rope_index(
                ids,
                mm_token_type_ids=(ids == self._model.config.image_token_id).long(),
                image_grid_thw=torch.cat([span.inputs["image_grid_thw"] for span in prompt.spans]),
            )
            self._coordinates[key] = coordinates[:, 0].numpy()
        return self._coordinates[key]


def placed(value: Any, device: torch.device, dtype: torch.dtype) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    return value.to(device, dtype if value.is_floating_point() else value.dtype)
