"""A model whose weights no runner has taken yet."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from transformers import PreTrainedConfig, PreTrainedModel

from triptych.models.tensors.source import ModuleSource, TensorSource


@dataclass(frozen=True)
class StoredModel:
    model_class: Any
    config: PreTrainedConfig
    device: torch.device
    dtype: torch.dtype  # of the arithmetic on a GPU
    open_tensors: Callable[[], TensorSource]  # for a fast runner
    load_whole: Callable[[], PreTrainedModel]  # for the stock one
    obstacle: str = ""  # why only the stock runner can have it

    @classmethod
    def in_memory(cls, model: PreTrainedModel) -> StoredModel:
        obstacle = ""
        is_adapted = any(type(module).__module__.startswith("peft.") for module in model.modules())
        if getattr(model, "is_quantized", False) or is_adapted:
            obstacle = "its linear layers are quantized or adapted"
        elif len({parameter.device for parameter in model.parameters()}) > 1:
            obstacle = "it is spread over several devices"
        return cls(
            type(model), model.config, model.device, model.dtype, lambda: ModuleSource(model), lambda: model, obstacle
        )
