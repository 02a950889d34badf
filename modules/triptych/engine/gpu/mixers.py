"""The blocks through which a token sees earlier ones. Each takes normalized rows, and returns its result."""

import torch

from triptych.engine.families.description import Activation, Attention, Convolution, DeltaRule
from triptych.engine.gpu.device_weights import DeviceWeights
from triptych.engine.gpu.kernels.activation import ACTIVATE
from triptych.engine.gpu.kernels.attention import ATTEND
from triptych.engine.gpu.kernels.norm import NORM
from triptych.engine.gpu.kernels.paging import Pieces
from triptych.engine.gpu.kernels.positions import STORE_KV, Heads
from triptych.engine.gpu.kernels.recurrence import CONVOLVE, DELTA_RULE
from triptych.engine.gpu.linear import Linear, Pass

Place = tuple[int, int]  # a store, and a layer of it
SILU = Activation("silu")


class AttentionMixer:
    def __init__(self, part: Attention, weights: DeviceWeights, place: Place, epsilon: float) -> None:
        self._part, self._place, self._epsilon = part, place, epsilon
        self._qkv, self._output = Linear(weights, *part.qkv), Linear(weights, part.output)
        ones = torch.ones(part.head_dim, device=weights.device) if part.normalizes_values else None
        self._gains = weights.norm_weights(part.query_norm), weights.norm_weights(part.key_norm), ones
        self._sinks = weights.vector(part.sinks) if part.sinks else None

    def __call__(self, inputs: torch.Tensor, step: Pass) -> torch.Tensor:
        part, store, pagings = self._part, step.stores[self._place[0]], step.batch.pagings[self._place[0]]
        assert not isinstance(pagings, Pieces)
        cache, paging, dim = store.memory[self._place[1]], pagings[part.sees_whole_spans], part.head_dim
        queries, *others = self._qkv(inputs, step)
        if not others and part.keys_from is None:
            queries, *others = queries.split([part.heads * dim, *[part.kv_heads * dim] * 2], 1)
        queries = queries.unflatten(1, (part.heads, -1))
        query_gains, key_gains, value_gains = self._gains
        keys = Heads(others[0].unflatten(1, (-1, dim)), key_gains) if others else None
        values = Heads(others[1].unflatten(1, (-1, dim)), value_gains) if others else None
        angles, ungated = step.angles[part.rope] if part.rope else None, Heads(queries[..., :dim], query_gains)
        asked = step.kernels[STORE_KV](cache, paging, ungated, keys, values, angles, self._epsilon)
        if step.growth is not None:
            asked *= step.growth
        mixed = step.kernels[ATTEND](cache, paging, asked, part.scale, store.kind.window, self._sinks)
        if part.gated:
            mixed *= queries[..., dim:].sigmoid()
        return self._output(mixed.flatten(1), step)[0]


class _ShortConvolution:
    def __init__(self, module: str, weights: DeviceWeights, place: Place) -> None:
        self._taps, self._place = weights.floats(f"{module}.weight")[:, 0].T.contiguous().to(weights.device), place
        bias = weights.vector(f"{module}.bias")
        self._bias = torch.zeros_like(self._taps[0]) if bias is None else bias

    def __call__(self, inputs: torch.Tensor, step: Pass, activates: bool) -> tuple[torch.Tensor, torch.Tensor, Pieces]:
        """Also the rest of each slot, after the convolution's history."""
        slots, pieces = step.stores[self._place[0]].memory[self._place[1]], step.batch.pagings[self._place[0]]
        assert isinstance(pieces, Pieces)
        history, rest = slots.tensor_split([self._taps[1:].numel()], 1)
        history = history.unflatten(1, self._taps[1:].shape)
        return step.kernels[CONVOLVE](history, pieces, inputs, self._taps, self._bias, activates), rest, pieces


class ConvolutionMixer:
    def __init__(self, part: Convolution, weights: DeviceWeights, place: Place) -> None:
        self._input, self._output = Linear(weights, part.input), Linear(weights, part.output)
        self._convolve = _ShortConvolution(part.kernel, weights, place)

    def __call__(self, inputs: torch.Tensor, step: Pass) -> torch.Tensor:
        before, after, values = self._input(inputs, step)[0].chunk(3, 1)
        return self._output(self._convolve(before * values, step, activates=False)[0].mul_(after), step)[0]


class DeltaMixer:
    def __init__(self, part: DeltaRule, weights: DeviceWeights, place: Place, epsilon: float) -> None:
        self._part, self._epsilon, self._gains = part, epsilon, weights.norm_weights(part.norm)
        self._inputs, self._output = Linear(weights, *part.inputs), Linear(weights, part.output)
        self._convolve = _ShortConvolution(part.kernel, weights, place)
        rates = weights.floats(part.log_decay).exp(), weights.floats(part.decay_bias)
        self._rates = torch.stack(rates).to(weights.device)

    def __call__(self, inputs: torch.Tensor, step: Pass) -> torch.Tensor:
        part, kernels = self._part, step.kernels
        qkv, strengths, decays, gates = self._inputs(inputs, step)
        convolved, states, pieces = self._convolve(qkv, step, activates=True)
        states = states.unflatten(1, (part.value_heads, part.key_dim, part.value_dim))
        mixed = kernels[DELTA_RULE](states, pieces, convolved, strengths, decays, self._rates)
        normed = kernels[NORM](mixed.view(-1, part.value_dim), self._gains, self._epsilon, inputs.dtype)
        return self._output(kernels[ACTIVATE](gates, normed.view(gates.shape), SILU), step)[0]
