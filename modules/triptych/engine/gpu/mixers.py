"""The kernels for operations through which a token sees earlier ones, and so for those that use the KV cache."""

import torch

from triptych.engine.families.description import Activation
from triptych.engine.gpu.device_weights import DeviceWeights
from triptych.engine.gpu.forward_pass import Launch, Pass
from triptych.engine.gpu.kernels.activation import ACTIVATE
from triptych.engine.gpu.kernels.attention import ATTEND
from triptych.engine.gpu.kernels.norm import NORM
from triptych.engine.gpu.kernels.paging import Pieces
from triptych.engine.gpu.kernels.positions import STORE_KV, Heads
from triptych.engine.gpu.kernels.recurrence import CONVOLVE, DELTA_RULE, MAMBA
from triptych.engine.graph import ops

Place = tuple[int, int]  # a store, and a layer of it
SILU = Activation("silu")


def attend(op: ops.Attend, weights: DeviceWeights, place: Place) -> Launch:
    part, dim = op.part, op.part.head_dim
    query_norm, key_norm = weights.norm_weights(part.query_norm), weights.norm_weights(part.key_norm)
    value_norm = torch.ones(dim, device=weights.device, dtype=torch.float32) if part.normalizes_values else None
    sinks = weights.vector(part.sinks) if part.sinks else None

    def launch(step: Pass) -> None:
        store, pagings = step.stores[place[0]], step.batch.pagings[place[0]]
        assert not isinstance(pagings, Pieces)
        cache, paging = store.memory[place[1]], pagings[part.sees_whole_spans]
        queries, *others = map(step.read, op.inputs)
        queries = queries.unflatten(1, (part.heads, -1))
        keys = Heads(others[0].unflatten(1, (-1, dim)), key_norm) if others else None
        values = Heads(others[1].unflatten(1, (-1, dim)), value_norm) if others else None
        angles, ungated = step.angles[part.rope] if part.rope else None, Heads(queries[..., :dim], query_norm)
        rotated = step.kernels[STORE_KV](cache, paging, ungated, keys, values, angles, step.epsilon)
        if step.growth is not None:
            rotated *= step.growth
        mixed = step.kernels[ATTEND](cache, paging, rotated, part.scale, store.kind.window, sinks)
        if part.gated:
            mixed *= queries[..., dim:].sigmoid()
        step.values[op.target] = mixed.flatten(1)

    return launch


def convolve(op: ops.Convolve, weights: DeviceWeights, place: Place) -> Launch:
    convolution = _ShortConvolution(op.part.kernel, weights, place)

    def launch(step: Pass) -> None:
        before, after, values = map(step.read, op.inputs)
        step.values[op.target] = convolution(before * values, step, activates=False)[0].mul_(after)

    return launch


def delta_scan(op: ops.DeltaScan, weights: DeviceWeights, place: Place) -> Launch:
    part, convolution = op.part, _ShortConvolution(op.part.kernel, weights, place)
    rates = torch.stack([weights.floats(part.log_decay).exp(), weights.floats(part.decay_bias)]).to(weights.device)
    norm_weights = weights.norm_weights(part.norm)

    def launch(step: Pass) -> None:
        qkv, strengths, decays, gates = map(step.read, op.inputs)
        convolved, states, pieces = convolution(qkv, step, activates=True)
        states = states.unflatten(1, part.state_shape)
        mixed = step.kernels[DELTA_RULE](states, pieces, convolved, strengths, decays, rates)
        normed = step.kernels[NORM](mixed.view(-1, part.value_dim), norm_weights, step.epsilon, gates.dtype)
        step.values[op.target] = step.kernels[ACTIVATE](gates, normed.view(gates.shape), SILU)

    return launch


def mamba_scan(op: ops.MambaScan, weights: DeviceWeights, place: Place) -> Launch:
    part, convolution = op.part, _ShortConvolution(op.part.kernel, weights, place)
    log_decay, step_bias, skip = map(weights.floats, (part.log_decay, part.step_bias, part.skip))
    rates = torch.stack([log_decay.exp(), step_bias, skip]).to(weights.device)

    def launch(step: Pass) -> None:
        gates, inputs, steps = map(step.read, op.inputs)
        convolved, states, pieces = convolution(inputs, step, activates=True)
        states = states.unflatten(1, part.state_shape)
        step.values[op.target] = step.kernels[MAMBA](states, pieces, convolved, steps, gates, rates)

    return launch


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
