"""Linear layers that read one input, run as one matmul where their formats allow."""

import torch
from torch.nn.functional import linear

from triptych.engine.gpu.device_weights import DeviceWeights
from triptych.engine.gpu.forward_pass import Pass
from triptych.engine.gpu.kernels.matmul import MATMUL


class Linear:
    def __init__(self, weights: DeviceWeights, *modules: str) -> None:
        self._modules, self._matmuls = modules, []
        for matrix, names in weights.side_by_side([f"{module}.weight" for module in dict.fromkeys(modules)]):
            own, widths = [name.removesuffix(".weight") for name in names], [weights.shapes[name][0] for name in names]
            biases, bias = [weights.vector(f"{module}.bias", weights.dtype) for module in own], None
            if any(each is not None for each in biases):
                zeros = torch.zeros(sum(widths), dtype=weights.dtype, device=weights.device).split(widths)
                bias = torch.cat([zero if each is None else each for each, zero in zip(biases, zeros, strict=True)])
            self._matmuls.append((matrix, bias, own, widths))

    def __call__(self, inputs: torch.Tensor, step: Pass) -> list[torch.Tensor]:
        """Each module's outputs, which may be views with a wider stride."""
        outputs: dict[str, torch.Tensor] = {}
        for matrix, bias, modules, widths in self._matmuls:
            if matrix.format:
                result = step.kernels[MATMUL](matrix, inputs)
                result = result if bias is None else result.add_(bias)
            else:
                result = linear(inputs, matrix.data, bias)
            outputs.update(zip(modules, result.split(widths, 1) if len(modules) > 1 else [result], strict=True))
        for adapter, own_rows in step.adapters:
            for module, output in outputs.items():
                adapter.add_to(output, "lm_head" if module == "embed_tokens" else module, inputs, own_rows)
        return [outputs[module] for module in self._modules]
