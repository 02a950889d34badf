"""Turns a decoder's description into the table of operations that the compiled program runs."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from triptych.engine.cpu.kernels import records
from triptych.engine.cpu.kernels.experts import routing_bytes
from triptych.engine.cpu.kernels.recurrent import HISTORY
from triptych.engine.cpu.kernels.tiles import TILE_ROWS
from triptych.engine.cpu.kernels.vectors import LANES
from triptych.engine.cpu.matrices import PackedWeights
from triptych.engine.cpu.operations import Destination, Operand, OpWriter
from triptych.engine.families.description import (
    Attention,
    Block,
    Convolution,
    Decoder,
    DeltaRule,
    Dense,
    Experts,
    LayerInput,
    UnsupportedError,
)
from triptych.engine.families.inventory import head_of


class Plan:
    """Before a step, the runner fills `hidden`, `angles`, `layer_inputs` and `media_features`."""

    def __init__(self, decoder: Decoder, weights: PackedWeights, rows: int, context: int, exacting: bool) -> None:
        self._decoder, self._context = decoder, context
        self._writer = writer = OpWriter(weights, rows, exacting)
        self._mixers: list[dict[str, Any]] = []  # by layer
        self.scratch_floats = 0  # that a thread needs, attention aside
        self.angles = {rope: np.zeros((rows, 2, len(rope.frequencies)), np.float32) for rope in decoder.ropes}
        self.hidden = hidden = writer.buffer("hidden", decoder.hidden)
        self.media_features = [writer.buffer(("media", index), decoder.hidden) for index in range(decoder.media_layers)]
        if extra := decoder.layer_embeddings:
            projected = writer.buffer("projected", writer.matrix(extra.projection).rows)
            self.layer_inputs = writer.buffer("layer inputs", projected.shape[1])
            writer.linear(extra.projection, Operand(hidden), Destination(projected, scale=extra.projection_scale))
            writer.normalize(extra.norm, projected, Destination(self.layer_inputs, True, 0.5**0.5))

        for index, layer in enumerate(decoder.layers):
            features = self.media_features[index : index + 1]
            for block in layer.blocks:
                if block is decoder.layers[-1].feed_forward and not layer.extra and not features:
                    hidden = self._select(hidden)  # nothing after this looks at other rows
                self._block(block, Operand(hidden), Destination(hidden, True, decoder.residual_scale))
            if (scale := weights.floats(layer.scale).item() if layer.scale else 1.0) != 1 or features:
                writer.on_rows(records.ADD, (features or [hidden])[0], hidden, scale=scale)
        normed = writer.normalized(decoder.norm, Operand(hidden if writer.selected else self._select(hidden)), "normed")
        self.logits_width = writer.logits(head_of(weights.shapes), normed, decoder.logit_scale)

        self.ops, self.mixers = records.table(records.OP, writer.ops), records.table(records.MIXER, self._mixers)
        self.sites, self._memory = writer.sites, writer.memory
        del self._writer  # and with it the source's open files

    def _select(self, hidden: np.ndarray) -> np.ndarray:
        self._writer.selected = True
        return self._writer.on_rows(records.GATHER, hidden, self._writer.buffer("selected", hidden.shape[1])).floats

    def _block(self, block: Block, operand: Operand, to: Destination, depth: int = 0) -> None:
        writer = self._writer
        operand = writer.normalized(block.norm, operand, f"normed {depth}")
        result = Destination(writer.buffer(("result", depth), self._decoder.hidden)) if block.post_norm else to
        match body := block.body:
            case tuple():
                for index, inner in enumerate(body):
                    self._block(inner, operand, replace(result, accumulate=result.accumulate or index > 0), depth + 1)
            case Attention():
                writer.linear(body.output, self._attention(body, operand), result)
            case Convolution():
                writer.linear(body.output, self._convolution(body, operand), result)
            case DeltaRule():
                writer.linear(body.output, self._delta_rule(body, operand), result)
            case Dense():
                writer.linear(body.down, self._dense(body, operand), result)
            case LayerInput():
                [gates] = writer.project([body.gate], operand, "gates")
                own = self.layer_inputs[:, (len(self._mixers) - 1) * gates.shape[1] :][:, : gates.shape[1]]
                writer.linear(body.down, writer.activate(body.activation, gates, own), result)
            case Experts():
                self._experts(body, operand, result)
        if block.post_norm:
            writer.normalize(block.post_norm, result.buffer, to)

    def _attention(self, attention: Attention, operand: Operand) -> Operand:
        if attention.head_dim % LANES:
            raise UnsupportedError("the model's widths are not whole vectors")
        writer, index, dim = self._writer, len(self._mixers), attention.head_dim
        window = attention.window if attention.window and attention.window < self._context else 0
        angles = self.angles[attention.rope] if attention.rope else None
        self._mixers.append(
            {
                "heads": attention.heads,
                "kv_heads": attention.kv_heads,
                "head_dim": dim,
                "query_step": dim * (1 + attention.gated),
                "scale": attention.scale,
                "window": window,
                "query_norm": writer.norm_weights(attention.query_norm),
                "key_norm": writer.norm_weights(attention.key_norm),
                "normalizes_values": attention.normalizes_values,
                "owns_keys": attention.keys_from is None,
                "sinks": writer.constant(writer.weights.floats(attention.sinks)) if attention.sinks else 0,
                "sees_whole_spans": attention.sees_whole_spans,
                **({} if angles is None else {"angles": angles.ctypes.data, "turned": angles[0].size}),
            }
        )
        qkv = writer.project(attention.qkv, operand, "qkv")[0]
        queries = writer.buffer(
            "queries", writer.rows * dim * attention.heads // attention.kv_heads, attention.kv_heads
        )
        mixed = writer.buffer("mixed", attention.heads * dim)
        writer.add(records.STORE_KV, qkv, queries, mixer=index)
        writer.add(records.ATTEND, queries, mixed, qkv if attention.gated else None, mixer=index)
        return Operand(mixed)

    def _convolution(self, convolution: Convolution, operand: Operand) -> Operand:
        writer = self._writer
        [inputs], mixed = (
            writer.project([convolution.input], operand, "qkv"),
            writer.buffer("mixed", self._decoder.hidden),
        )
        writer.add(records.CONVOLVE, inputs, mixed, mixer=len(self._mixers))
        self._mixers.append(self._recurrent(convolution.kernel, self._decoder.hidden))
        return Operand(mixed)

    def _delta_rule(self, rule: DeltaRule, operand: Operand) -> Operand:
        if rule.key_dim % LANES or rule.value_dim % LANES:
            raise UnsupportedError("the model's widths are not whole vectors")
        writer, head_size = self._writer, rule.key_dim * rule.value_dim
        *remembered, gates = writer.project(rule.inputs, operand, "qkv")
        mixed = writer.buffer("mixed", gates.shape[1])
        writer.add(records.DELTA, remembered[0], mixed, mixer=len(self._mixers), weights=writer.norm_weights(rule.norm))
        self.scratch_floats = head_size + 2 * (rule.key_dim + rule.value_dim)
        self._mixers.append(
            {
                "heads": rule.value_heads,
                "kv_heads": rule.key_heads,
                "head_dim": rule.key_dim,
                "value_dim": rule.value_dim,
                "log_decay": writer.constant(writer.weights.floats(rule.log_decay)),
                "decay_bias": writer.constant(writer.weights.floats(rule.decay_bias)),
                **self._recurrent(rule.kernel, sum(each.shape[1] for each in remembered)),
            }
        )
        return Operand(mixed)

    def _recurrent(self, module: str, history_width: int) -> dict[str, int]:
        writer, weights = self._writer, self._writer.weights
        channels, _, taps = weights.shapes[f"{module}.weight"]
        if taps + TILE_ROWS > HISTORY:
            raise UnsupportedError(f"its convolutions have {taps} taps")
        bias = weights.floats(f"{module}.bias") if f"{module}.bias" in weights.shapes else torch.zeros(channels)
        return {
            "channels": channels,
            "taps": taps,
            "kernel": writer.constant(weights.floats(f"{module}.weight")[:, 0].T),
            "kernel_bias": writer.constant(bias),
            "history_width": history_width,
        }

    def _dense(self, dense: Dense, operand: Operand) -> Operand:
        writer, width = self._writer, self._writer.matrix(dense.down).depth
        parts = writer.project([*dense.gate_up, *filter(None, [dense.output_gate])], operand, "gates")
        ups = parts[len(dense.gate_up) - 1][:, -width:]
        return writer.activate(dense.activation, parts[0], ups, row_gate=2 * width * bool(dense.output_gate))

    def _experts(self, experts: Experts, operand: Operand, to: Destination) -> None:
        writer, used, hidden = self._writer, experts.used, self._decoder.hidden
        gate_up, down = (writer.weights.matrices[name] for name in (experts.gate_up, experts.down))
        count, rows = writer.matrix(experts.router).rows, used * writer.rows
        [scores] = writer.project([experts.router], writer.normalized(experts.router_norm, operand, "routed"), "scores")
        operand = writer.normalized(experts.norm, operand, "routed")
        routing = writer.buffer("routing", routing_bytes(count, rows) // 4, 1)
        route: dict[str, Any] = {"route": len(writer.ops), "routing": routing.ctypes.data, "experts": count}
        scales = writer.constant(writer.weights.floats(experts.scales) if experts.scales else torch.ones(count))
        writer.add(
            records.ROUTE, scores, routing, copies=used, weights=scales, accumulate=not experts.renormalizes, **route
        )

        gathered = writer.on_rows(
            records.GATHER, operand.floats, writer.buffer("gathered", hidden, rows), used, **route
        )
        gates, results = writer.buffer("gates", gate_up.rows, rows), writer.buffer("results", hidden, rows)
        by_expert = {"kind": records.EXPERT_MATMUL, **route}
        writer.product(gate_up, f"{experts.gate_up}_bias", gathered, Destination(gates), **by_expert)
        activated = writer.activate(
            experts.activation, gates, gates[:, down.depth :], used, interleaved=experts.interleaved
        )
        writer.product(down, f"{experts.down}_bias", activated, Destination(results), **by_expert)
        writer.add(records.COMBINE, results, to.buffer, copies=used, accumulate=to.accumulate, scale=to.scale, **route)
