"""The token types that a model's processor would have given it, by which it attends to pictures or routes them."""

from collections.abc import Container
from typing import Any

import torch

from triptych.models.vision import TOKEN_TYPES
from triptych.types import Prompt

# In these, tokens attend past the end of a picture, to later pictures or to all of the prompt.
LOOKING_AHEAD = ("molmo2", "paligemma")


def token_types(config: Any, accepted: Container[str], prompt: Prompt, start: int, end: int) -> dict[str, torch.Tensor]:
    """For a forward pass over the tokens from `start` to `end`, which may go on past the prompt."""
    if config.model_type == "paligemma":  # 0 for the prompt, and 1 for what follows it
        return {"token_type_ids": (torch.arange(end) >= len(prompt.token_ids)).long()[None]}
    pictures = [span for span in prompt.spans if span.medium == "pictures" and span.end <= end]
    types = {}
    for name in (each for each in TOKEN_TYPES if each in accepted and pictures):
        marks = torch.zeros(1, end, dtype=torch.long)
        for span in pictures:
            slots = torch.tensor(prompt.token_ids[span.start : span.end]) == config.image_token_id
            marks[:, span.start : span.end] = span.inputs.get(name, slots)
        # A mask also covers the cached tokens, while a router sees only the new ones.
        types[name] = marks[:, start:] if name.startswith("moe_") else marks
    return types
