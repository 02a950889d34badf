"""Makes the model that the engine runs in place of one that its owner has in memory."""

import copy
from typing import Any

import torch

from triptych.models.model_state import is_instrumented


def stand_in(model: Any) -> Any:
    """It shares the weights, and so follows further training, but does not keep `model` itself alive."""
    if is_instrumented(model):
        # The owner's code must meet the owner's objects, not copies: a hook may look its module up, or fill a list.
        alias = object.__new__(type(model))
        object.__setattr__(alias, "__dict__", vars(model))
        return alias
    # A copy of the layers keeps its mode and its adapters, whatever the owner does during an answer.
    held = (value for module in model.modules() for value in vars(module).values() if isinstance(value, torch.Tensor))
    return copy.deepcopy(model, {id(each): each for each in (*model.parameters(), *model.buffers(), *held)}).eval()
