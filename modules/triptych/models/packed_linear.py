"""16-bit weights with float32 arithmetic for any torch model on the CPU, where FBGEMM is there to do it."""

import functools
import warnings

import torch
from torch import nn

FLOAT16_MAX = torch.finfo(torch.float16).max


class PackedLinear(nn.Module):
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
        for parent in [module for module in model.modules() if type(module) is not nn.Linear]:
            for name in [name for name, child in parent.named_children() if type(child) is nn.Linear]:
                linear = getattr(parent, name)
                if linear.weight.abs().max() <= FLOAT16_MAX:
                    setattr(parent, name, PackedLinear(linear))
    model.float()
