"""Binds each operation of a graph to the CPU's kernels, in a table that the compiled program runs."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch

from triptych.engine.cpu.kernels import records
from triptych.engine.cpu.kernels.experts import routing_bytes
from triptych.engine.cpu.kernels.recurrent import HISTORY
from triptych.engine.cpu.kernels.tiles import TILE_ROWS
from triptych.engine.cpu.kernels.vectors import LANES
from triptych.engine.cpu.matrices import PackedWeights
from triptych.engine.cpu.operations import Destination, Operand, OpWriter
from triptych.engine.families.description import UnsupportedError
from triptych.engine.graph import ops
from triptych.engine.graph.ops import Graph, Target

MAMBA_HEADS_A_TASK = 4  # each task convolves its group's B and C for itself


class LayerOutput(NamedTuple):
    """Where a tap goes."""

    buffer: np.ndarray
    selected: bool  # it holds only the rows that need logits
    ops_before: int


class Plan:
    """Before a step, the runner fills the buffers in `look_ups`, `media_features` and `angles`."""

    def __init__(self, graph: Graph, weights: PackedWeights, rows: int, context: int, exacting: bool) -> None:
        self.look_ups: list[tuple[ops.LookUp, np.ndarray]] = []
        self.media_features: dict[int, np.ndarray] = {}
        self.layer_outputs: list[LayerOutput] = []
        self.angles = {rope: np.zeros((rows, 2, len(rope.frequencies)), np.float32) for rope in graph.ropes}
        self.scratch_floats = 0  # that a thread needs, attention aside
        self._context = context
        self._writer = writer = OpWriter(weights, rows, exacting)
        self._values: dict[str, Operand] = {}  # what each of the graph's buffers holds so far
        self._mixers: list[dict[str, Any]] = []  # by layer
        for op in graph.ops:
            self._bind(op)
        self.ops, self.mixers = records.table(records.OP, writer.ops), records.table(records.MIXER, self._mixers)
        self.sites, self._memory = writer.sites, writer.memory
        self.buffer_bytes = writer.buffer_bytes
        del self._writer  # and with it the source's open files

    def _bind(self, op: ops.Op) -> None:
        writer, values = self._writer, self._values
        match op:
            case ops.LookUp():
                self.look_ups.append((op, self._destination(Target(op.target), writer.matrix(op.table).depth).buffer))
            case ops.Matmul():
                self._matmul(op)
            case ops.Slice():
                whole = self._floats(op.source)
                values[op.target] = Operand(whole[:, op.columns(whole.shape[1])])
            case ops.RmsNorm():
                source = self._floats(op.source)
                to = self._destination(op.to, source.shape[1])
                values[op.to.buffer] = writer.normalize(op.norm, source, to, op.groups)
            case ops.Activate():
                gates, ups = self._floats(op.gates), self._floats(op.ups)
                row_gate = _floats_between(gates, self._floats(op.row_gate)) if op.row_gate else 0
                values[op.target] = writer.activate(op.activation, gates, ups, row_gate=row_gate)
            case ops.MixExperts():
                self._experts(op)
            case ops.Attend():
                self._attend(op)
            case ops.Convolve():
                self._convolve(op)
            case ops.DeltaScan():
                self._delta_scan(op)
            case ops.MambaScan():
                self._mamba_scan(op)
            case ops.AddMedia():
                stream = self._floats(op.buffer)
                features = self.media_features[op.index] = writer.buffer(("media", op.index), stream.shape[1])
                values[op.buffer] = writer.on_rows(records.ADD, features, stream, scale=1.0)
            case ops.Scale():
                if (scale := writer.weights.floats(op.weight).item()) != 1:
                    stream = self._floats(op.buffer)
                    values[op.buffer] = writer.on_rows(records.ADD, stream, stream, scale=scale)
            case ops.LayerOutput():
                stream = self._floats(op.buffer)
                values[op.buffer] = Operand(stream)  # not for its producer to quantize: a tap may change it after that
                self.layer_outputs.append(LayerOutput(stream, writer.selected, len(writer.ops)))
            case ops.SelectRows():
                writer.selected, stream = True, self._floats(op.buffer)
                values[op.buffer] = writer.on_rows(records.GATHER, stream, writer.buffer("selected", stream.shape[1]))
            case ops.Logits():
                self.logits_width = writer.logits(op.module, values[op.source], op.scale)
                self.logit_cap = op.cap
                self.head = writer.matrix(op.module), self._floats(op.source)  # and its input
            case _:
                raise UnsupportedError(f"the CPU has no kernel for {type(op).__name__}")

    def _floats(self, buffer: str) -> np.ndarray:
        return self._values[buffer].floats

    def _destination(self, to: Target, width: int) -> Destination:
        """Every layer's buffer of one name and width is the same memory, which so stays in the processor's cache."""
        floats = self._floats(to.buffer) if to.accumulate else self._writer.buffer(to.buffer, width)
        self._values[to.buffer] = Operand(floats)
        return Destination(floats, to.accumulate, to.scale)

    def _matmul(self, op: ops.Matmul) -> None:
        """Outputs lie side by side, each from a whole vector on, so that neighbours can be merged."""
        writer, source = self._writer, self._values[op.source]
        matrices = [writer.matrix(linear.module) for linear in op.linears]
        ends = np.cumsum([len(matrix.panels) * LANES for matrix in matrices]).tolist()
        whole = self._destination(op.linears[0].to, ends[-1]).buffer
        for linear, matrix, start in zip(op.linears, matrices, [0, *ends], strict=False):
            own = whole[:, start : start + matrix.rows]
            writer.linear(linear.module, source, Destination(own, linear.to.accumulate, linear.to.scale))
            self._values[linear.to.buffer] = Operand(own)

    def _experts(self, op: ops.MixExperts) -> None:
        writer, experts, source = self._writer, op.experts, self._floats(op.source)
        gate_up, down = (writer.weights.matrices[name] for name in (experts.gate_up, experts.down))
        scores, used, hidden = self._floats(op.scores), experts.used, source.shape[1]
        count, rows = scores.shape[1], used * writer.rows
        routing = writer.buffer("routing", routing_bytes(count, rows) // 4, 1)
        route: dict[str, Any] = {"route": len(writer.ops), "routing": routing.ctypes.data, "experts": count}
        scales = writer.constant(
            writer.weights.floats(experts.scales) if experts.scales else torch.ones(count, dtype=torch.float32)
        )
        writer.add(
            records.ROUTE, scores, routing, copies=used, weights=scales, accumulate=not experts.renormalizes, **route
        )

        gathered = writer.gather(self._values[op.source], gate_up, used, **route)
        gates, results = writer.buffer("gates", gate_up.rows, rows), writer.buffer("results", hidden, rows)
        by_expert = {"kind": records.EXPERT_MATMUL, **route}
        writer.matmul(gate_up, f"{experts.gate_up}_bias", gathered, Destination(gates), **by_expert)
        activated = writer.activate(
            experts.activation, gates, gates[:, down.depth :], used, interleaved=experts.interleaved
        )
        writer.matmul(down, f"{experts.down}_bias", activated, Destination(results), **by_expert)
        to = self._destination(op.to, hidden)
        writer.add(records.COMBINE, results, to.buffer, copies=used, accumulate=to.accumulate, scale=to.scale, **route)

    def _attend(self, op: ops.Attend) -> None:
        writer, attention, dim = self._writer, op.part, op.part.head_dim
        _check_whole_vectors(dim)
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
        qkv, mixed = self._floats(op.inputs[0]), self._destination(Target(op.target), attention.heads * dim).buffer
        queries = writer.buffer(
            "grouped queries", writer.rows * dim * attention.heads // attention.kv_heads, attention.kv_heads
        )
        writer.add(records.STORE_KV, qkv, queries, mixer=op.layer)
        writer.add(records.ATTEND, queries, mixed, qkv if attention.gated else None, mixer=op.layer)

    def _convolve(self, op: ops.Convolve) -> None:
        inputs = self._floats(op.inputs[0])
        mixed = self._destination(Target(op.target), inputs.shape[1]).buffer
        self._writer.add(records.CONVOLVE, inputs, mixed, mixer=op.layer)
        self._mixers.append(self._convolution(op.part.kernel, inputs.shape[1]))

    def _delta_scan(self, op: ops.DeltaScan) -> None:
        writer, rule = self._writer, op.part
        _check_whole_vectors(rule.key_dim, rule.value_dim)
        qkv, *_, gates = map(self._floats, op.inputs)
        mixed = self._destination(Target(op.target), gates.shape[1]).buffer
        writer.add(records.DELTA, qkv, mixed, mixer=op.layer, weights=writer.norm_weights(rule.norm))
        self.scratch_floats = rule.key_dim * rule.value_dim + 2 * (rule.key_dim + rule.value_dim)
        self._mixers.append(
            {
                "heads": rule.value_heads,
                "kv_heads": rule.key_heads,
                "head_dim": rule.key_dim,
                "value_dim": rule.value_dim,
                "log_decay": writer.constant(writer.weights.floats(rule.log_decay)),
                "decay_bias": writer.constant(writer.weights.floats(rule.decay_bias)),
                **self._convolution(rule.kernel, _floats_between(qkv, gates)),
            }
        )

    def _mamba_scan(self, op: ops.MambaScan) -> None:
        writer, mamba = self._writer, op.part
        gates, convolved, _ = map(self._floats, op.inputs)
        scanned = self._destination(Target(op.target), gates.shape[1]).buffer
        tasks = mamba.heads // math.gcd(mamba.heads // mamba.groups, MAMBA_HEADS_A_TASK)
        skips = writer.constant(writer.weights.floats(mamba.skip))
        writer.add(records.MAMBA, convolved, scanned, gates, mixer=op.layer, weights=skips, segments=tasks)
        writer.add(records.KEEP_HISTORY, convolved, convolved, mixer=op.layer, segments=1)
        self.scratch_floats = mamba.head_dim * (1 + mamba.state_dim) + 2 * mamba.state_dim * (HISTORY + writer.rows)
        self._mixers.append(
            {
                "heads": mamba.heads,
                "kv_heads": mamba.groups,
                "head_dim": mamba.state_dim,
                "value_dim": mamba.head_dim,
                "log_decay": writer.constant(writer.weights.floats(mamba.log_decay)),
                "decay_bias": writer.constant(writer.weights.floats(mamba.step_bias)),
                **self._convolution(mamba.kernel, convolved.shape[1] + mamba.heads),
            }
        )

    def _convolution(self, module: str, history_width: int) -> dict[str, int]:
        """A mixer's fields for a short convolution, which keeps that many of each row's inputs."""
        writer, weights = self._writer, self._writer.weights
        channels, _, taps = weights.shapes[f"{module}.weight"]
        if taps + TILE_ROWS > HISTORY:
            raise UnsupportedError(f"its convolutions have {taps} taps")
        bias = (
            weights.floats(f"{module}.bias")
            if f"{module}.bias" in weights.shapes
            else torch.zeros(channels, dtype=torch.float32)
        )
        return {
            "channels": channels,
            "taps": taps,
            "kernel": writer.constant(weights.floats(f"{module}.weight")[:, 0].T),
            "kernel_bias": writer.constant(bias),
            "history_width": history_width,
        }


def _floats_between(first: np.ndarray, second: np.ndarray) -> int:
    """From the start of one of a matmul's outputs to that of another, in a row."""
    return (second.ctypes.data - first.ctypes.data) // first.itemsize


def _check_whole_vectors(*widths: int) -> None:
    if any(width % LANES for width in widths):
        raise UnsupportedError("the model's widths are not whole vectors")
