"""transformers' modules with no weights in them, to be filled only where they are needed."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel

from triptych.models import hardware
from triptych.models.tensors.source import TensorSource
from triptych.models.tensors.stored_model import StoredModel


def build_skeleton(model_class: Any, config: PreTrainedConfig, **options: Any) -> PreTrainedModel:
    """Its parameters are on the meta device. Its buffers, such as rotary frequencies, are real."""
    with hardware.building:
        with torch.device("meta"):
            model = model_class._from_config(copy.deepcopy(config), dtype=torch.float32, **options)
        for module in model.modules():
            module._is_hf_initialized = False
            for name, buffer in module.named_buffers(recurse=False):
                setattr(module, name, torch.zeros_like(buffer, device="cpu"))
        model.initialize_weights()
    return model.eval().requires_grad_(False)


def fill(
    model: PreTrainedModel,
    source: TensorSource,
    device: torch.device,
    prefix: str,
    dtype_for: Callable[[str], torch.dtype | None],
) -> None:
    """Give a skeleton copies of its weights. Those whose name, less `prefix`, gets no dtype stay empty."""
    stored = model.state_dict().keys()
    for path, module in model.named_modules():
        for own, tensor in (*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)):
            full_name = f"{path}.{own}".lstrip(".")
            if full_name not in stored:
                setattr(module, own, tensor.to(device))
            elif dtype := dtype_for(name := full_name.removeprefix(prefix)):
                value = source.read(name).to(device, dtype if tensor.is_floating_point() else None, copy=True)
                setattr(module, own, nn.Parameter(value, False) if isinstance(tensor, nn.Parameter) else value)


def media_encoders(stored: StoredModel, source: TensorSource) -> PreTrainedModel | None:
    """The model with only what encodes pictures and sound, for a runner that has the text decoder's weights itself."""
    if not any(getattr(stored.config, part, None) for part in ("vision_config", "audio_config")):
        return None
    model = build_skeleton(stored.model_class, stored.config)
    unused = (model.get_decoder(), model.get_output_embeddings())
    for parent in (model, model.base_model):
        for name in [name for name, child in parent.named_children() if child in unused]:
            setattr(parent, name, None)
    # On the CPU it comes as narrow as it is stored, and is widened a layer at a time later.
    fill(
        model,
        source,
        stored.device,
        "",
        lambda name: source.read(name).dtype if stored.device.type == "cpu" else stored.dtype,
    )
    return model
