"""Makes a longrope model use its long positions from a sequence's first chunk on.

By itself it goes by the last position of each call, so a prompt read in chunks would start with the short ones.
"""

from typing import Any

import torch
from torch import nn

from triptych.engine.runner import NEVER


class RopeStretcher:
    def __init__(self, model: Any) -> None:
        parameters = getattr(model.config.get_text_config(), "rope_parameters", None) or {}
        kinds = [each for each in (parameters, *parameters.values()) if isinstance(each, dict)]
        switches = [each["original_max_position_embeddings"] for each in kinds if each.get("rope_type") == "longrope"]
        self.switch: int = min(switches, default=NEVER)
        self.active = False
        self._model = model

    def attach(self) -> None:
        for name, module in self._model.get_decoder().named_modules() if self.switch != NEVER else ():
            if name.endswith("rotary_emb"):
                module.register_forward_pre_hook(self._add_far_position, with_kwargs=True)
                module.register_forward_hook(self._drop_far_position)

    def _add_far_position(self, _: nn.Module, args: tuple, kwargs: dict) -> tuple[tuple, dict] | None:
        if not self.active:
            return None
        positions = nn.functional.pad(kwargs.get("position_ids", args[1:2] and args[1]), (0, 1), value=self.switch)
        return (
            (args, kwargs | {"position_ids": positions})
            if "position_ids" in kwargs
            else ((args[0], positions, *args[2:]), kwargs)
        )

    def _drop_far_position(self, _: nn.Module, _args: tuple, output: Any) -> tuple[torch.Tensor, ...] | None:
        return tuple(each[..., :-1, :] for each in output) if self.active else None
