"""The blocks that work on each token alone."""

import torch

from triptych.engine.families.description import Dense, Experts, LayerInput
from triptych.engine.gpu.device_weights import DeviceWeights
from triptych.engine.gpu.kernels.activation import ACTIVATE
from triptych.engine.gpu.kernels.matmul import EXPERT_MATMUL, Routes
from triptych.engine.gpu.kernels.norm import NORM
from triptych.engine.gpu.kernels.routing import ROUTE
from triptych.engine.gpu.linear import Linear, Pass


class DenseFeedForward:
    def __init__(self, part: Dense, weights: DeviceWeights) -> None:
        self._part, self._down = part, Linear(weights, part.down)
        self._gate_up = Linear(weights, *part.gate_up)
        self._output_gate = Linear(weights, part.output_gate) if part.output_gate else None

    def __call__(self, inputs: torch.Tensor, step: Pass) -> torch.Tensor:
        outputs = self._gate_up(inputs, step)
        gates, ups = outputs if len(outputs) == 2 else outputs[0].chunk(2, 1)
        [result] = self._down(step.kernels[ACTIVATE](gates, ups, self._part.activation), step)
        return result.mul_(self._output_gate(inputs, step)[0].sigmoid()) if self._output_gate else result


class LayerInputFeedForward:
    def __init__(self, part: LayerInput, weights: DeviceWeights, layer: int) -> None:
        self._activation, self._layer = part.activation, layer
        self._gate, self._down = Linear(weights, part.gate), Linear(weights, part.down)

    def __call__(self, inputs: torch.Tensor, step: Pass) -> torch.Tensor:
        [gates] = self._gate(inputs, step)
        return self._down(step.kernels[ACTIVATE](gates, step.layer_inputs[self._layer], self._activation), step)[0]


class ExpertsFeedForward:
    def __init__(self, part: Experts, weights: DeviceWeights, epsilon: float) -> None:
        self._part, self._epsilon, self._dtype = part, epsilon, weights.dtype
        self._router = Linear(weights, part.router)
        self._gains = weights.norm_weights(part.router_norm), weights.norm_weights(part.norm)
        self._gate_up, self._down = (
            (weights.matrix(name), weights.vector(f"{name}_bias", weights.dtype)) for name in (part.gate_up, part.down)
        )
        self._count = self._down[0].experts
        self._scales = (weights.floats(part.scales) if part.scales else torch.ones(self._count)).to(weights.device)

    def __call__(self, inputs: torch.Tensor, step: Pass) -> torch.Tensor:
        part, kernels = self._part, step.kernels
        routed, inputs = (
            inputs.to(self._dtype) if gains is None else kernels[NORM](inputs, gains, self._epsilon, self._dtype)
            for gains in self._gains
        )
        chosen, weights = kernels[ROUTE](self._router(routed, step)[0], self._scales, part.used, part.renormalizes)
        routes = Routes.of(chosen, self._count)
        both = kernels[EXPERT_MATMUL](*self._gate_up, inputs, routes)
        gates, ups = (both[:, ::2], both[:, 1::2]) if part.interleaved else both.chunk(2, 1)
        results = kernels[EXPERT_MATMUL](*self._down, kernels[ACTIVATE](gates, ups, part.activation), routes)
        return (weights[:, None] @ results.unflatten(0, chosen.shape))[:, 0]
