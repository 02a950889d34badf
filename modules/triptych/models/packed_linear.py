"""16-bit weights for any torch model on the CPU, laid out once for the library that multiplies them."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from triptych.models import hardware

FLOAT16_MAX = torch.finfo(torch.float16).max
USUAL_ROWS = 64


class PackedLinear(nn.Module):
    """float16 weights with float32 arithmetic, by FBGEMM."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.in_features, self.out_features = linear.in_features, linear.out_features
        self.bias = None if linear.bias is None else linear.bias.detach().to(torch.float32, copy=True)
        with warnings.catch_warnings(action="ignore"):
            self._packed = torch.ops.quantized.linear_prepack_fp16(linear.weight.detach().float(), self.bias)

    @functools.cached_property
    def weight(self) -> torch.Tensor:
        """Unpacked only for the few architectures that reach past `forward`."""
        return torch.ops.quantized.linear_unpack_fp16(self._packed)[0]

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return torch.ops.quantized.linear_dynamic_fp16(inputs, self._packed)


class Bfloat16Linear(nn.Module):
    """By oneDNN, which would otherwise lay the weights out again at every call."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.bias = linear.bias
        self._packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), USUAL_ROWS)

    @functools.cached_property
    def weight(self) -> torch.Tensor:
        return self._packed.to_dense()

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return torch.ops.mkldnn._linear_pointwise(inputs, self._packed, self.bias, "none", [], "")


@functools.cache
def kernel_works() -> bool:
    """Builds for other processors have the operator too, and fail only when it is called."""
    linear = nn.utils.skip_init(nn.Linear, 32, 8, bias=False)
    linear.weight.data = torch.arange(256.0).view(8, 32) / 256
    try:
        return torch.allclose(PackedLinear(linear)(torch.ones(2, 32)), linear(torch.ones(2, 32)), rtol=1e-3)
    except (RuntimeError, AttributeError):
        return False


def prepare_for_cpu(model: nn.Module, pack: bool = True) -> None:
    """Make `model` compute in float32, one layer at a time so that no whole float32 copy is ever held."""
    if pack and kernel_works():
        _replace_linears(model, lambda each: PackedLinear(each) if each.weight.abs().max() <= FLOAT16_MAX else each)
    model.float()


def prepare_sound_model(model: Any, dtype: torch.dtype) -> Any:
    """For one that `weights.build` made with this dtype, on any device."""
    if model.device.type == "cpu" and dtype != torch.bfloat16:
        prepare_for_cpu(model, pack=dtype == torch.float16)
    elif model.device.type == "cpu" and hardware.multiplies_bfloat16():
        _replace_linears(model, Bfloat16Linear)
    return model


def _replace_linears(model: nn.Module, make: Callable[[nn.Linear], nn.Module]) -> None:
    for parent in [module for module in model.modules() if type(module) is not nn.Linear]:
        for name in [name for name, child in parent.named_children() if type(child) is nn.Linear]:
            setattr(parent, name, make(getattr(parent, name)))
