"""Writes a table of operations, and owns all the memory that it points to."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from triptych.engine.cpu.allocation import allocate
from triptych.engine.cpu.kernels import records
from triptych.engine.cpu.kernels.matmul import matmul_fields
from triptych.engine.cpu.kernels.matrix_unit import BAND
from triptych.engine.cpu.kernels.panels import AS_FLOATS, AS_HALVES, AS_SHORTS, input_form
from triptych.engine.cpu.kernels.vectors import LANES
from triptych.engine.cpu.matrices import Matrix, PackedWeights
from triptych.engine.families.description import Activation, Norm

Op = dict[str, Any]
ACTIVATIONS = {"silu": {"slope": 1.0}, "gelu": {"slope": 1.5957691216, "cubic": 1.5957691216 * 0.044715}}
NO_LIMIT = 1e30


@dataclass
class Operand:
    """What a buffer holds at one point of a step."""

    floats: np.ndarray
    producer: Op | None = None  # an operation on rows, which can quantize them as it goes
    copies: int = 1
    quantized: dict[int, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True)
class Destination:
    buffer: np.ndarray
    accumulate: bool = False
    scale: float = 1.0


@dataclass(frozen=True)
class Site:
    """A linear layer's place in a step, where an adapter may add to its outputs."""

    module: str
    shape: tuple[int, int]
    ops_before: int
    op: Op  # its inputs as floats, and its outputs; a target of 0 is the step's logits


class OpWriter:
    def __init__(self, weights: PackedWeights, rows: int, exacting: bool) -> None:
        """If `exacting`, inputs that are rounded to bytes go through each matmul again, as what was left over."""
        self.weights, self.rows, self._exacting = weights, rows, exacting
        self.ops: list[Op] = []
        self.sites: list[Site] = []
        self.selected = False  # whether the next operations are only on the rows that need logits
        self.memory: list[np.ndarray] = [weights.memory]
        self._buffers: dict[tuple[Any, int, int], np.ndarray] = {}

    @property
    def buffer_bytes(self) -> int:
        return sum(buffer.nbytes for buffer in self._buffers.values())

    def buffer(self, name: Any, width: int, rows: int = 0) -> np.ndarray:
        """Rows one cache line longer than needed: a power-of-two stride would put them all in one cache set."""
        key = name, width, rows or self.rows
        if key not in self._buffers:
            self.memory.append(memory := allocate(4 * key[2] * (width + LANES)))
            self._buffers[key] = memory.view(np.float32).reshape(key[2], -1)[:, :width]
        return self._buffers[key]

    def constant(self, values: torch.Tensor) -> int:
        self.memory.append(values.to("cpu", torch.float32).contiguous().numpy().copy())
        return self.memory[-1].ctypes.data

    def norm_weights(self, norm: Norm | None, scale: float = 1.0) -> int:
        return self.constant(scale * norm.scale * (norm.offset + self.weights.floats(norm.weight))) if norm else 0

    def add(
        self, kind: int, source: np.ndarray, target: np.ndarray, second: np.ndarray | None = None, **fields: Any
    ) -> Op:
        self.ops.append({"kind": kind} | operands(source, target, self.selected, second) | fields)
        return self.ops[-1]

    def on_rows(self, kind: int, source: np.ndarray, target: np.ndarray, copies: int = 1, **fields: Any) -> Operand:
        return Operand(target, self.add(kind, source, target, copies=copies, **fields), copies)

    def normalize(self, norm: Norm, source: np.ndarray, to: Destination, groups: int) -> Operand:
        segments = groups * source.shape[1] // self.weights.shapes[norm.weight][0]
        fields = {"weights": self.norm_weights(norm, to.scale), "accumulate": to.accumulate, "segments": segments}
        return self.on_rows(records.NORMALIZE, source, to.buffer, segment_weights=groups > 1, **fields)

    def activate(self, how: Activation, gates: np.ndarray, ups: np.ndarray, copies: int = 1, **fields: Any) -> Operand:
        shape = ACTIVATIONS.get(how.kind, {"slope": how.slope, "shift": 1.0}) | {"limit": how.limit or NO_LIMIT}
        target = self.buffer("activated", ups.shape[1], copies * self.rows)
        return self.on_rows(records.ACTIVATE, gates, target, copies, second=ups, **shape, **fields)

    def matrix(self, module: str) -> Matrix:
        return self.weights.matrices[f"{module}.weight"]

    def linear(self, module: str, operand: Operand, to: Destination, **fields: Any) -> None:
        self.matmul(matrix := self.matrix(module), f"{module}.bias", operand, to, **fields)
        sizes = {"width": matrix.depth, "panels": len(matrix.panels)}
        op = operands(operand.floats, to.buffer, self.selected) | sizes | {"scale": to.scale}
        self.sites.append(Site(module, (matrix.rows, matrix.depth), len(self.ops), op))

    def logits(self, head: str, operand: Operand, scale: float) -> int:
        """Returns their width. They go wherever each step says."""
        width = len(self.matrix(head).panels) * LANES
        self.linear(head, operand, Destination(np.empty((1, width), np.float32), scale=scale), kind=records.LOGITS)
        site = self.sites[-1]
        self.sites[-1] = replace(site, module="lm_head", op=site.op | {"target": 0})  # tied or not
        return width

    def gather(self, operand: Operand, matrix: Matrix, copies: int, **route: Any) -> Operand:
        """Each row once for each of its experts. It is quantized for their matrix first, and so only once."""
        form, rows = input_form(matrix.format), copies * self.rows
        if form == AS_FLOATS or self._exacting:
            target = self.buffer("gathered", operand.floats.shape[1], rows)
            return self.on_rows(records.GATHER, operand.floats, target, copies, **route)
        source = self._in_form(operand, form)
        target = self.buffer(("gathered", form), source.shape[1], rows + BAND)
        self.add(records.GATHER, source, target, copies=copies, **route)
        return Operand(operand.floats, quantized={form: target})

    def matmul(self, matrix: Matrix, bias_name: str, operand: Operand, to: Destination, **fields: Any) -> None:
        self._matmul(matrix, bias_name, operand, to, fields)
        if self._exacting and (form := input_form(matrix.format)) > AS_SHORTS:
            floats, rounded = operand.floats, operand.quantized[form]
            rest = self.buffer("remainder", floats.shape[1], len(floats))
            left_over = self.on_rows(records.REMAINDER, floats, rest, operand.copies, second=rounded)
            self._matmul(matrix, "", left_over, replace(to, accumulate=True), fields)

    def _matmul(self, matrix: Matrix, bias_name: str, operand: Operand, to: Destination, fields: Op) -> None:
        bias, source = 0, self._in_form(operand, input_form(matrix.format))
        if bias_name in self.weights.shapes:
            values = self.weights.floats(bias_name).flatten() * to.scale
            bias = self.constant(torch.nn.functional.pad(values, (0, -len(values) % LANES)))
        op = self.add(
            records.MATMUL,
            source,
            to.buffer,
            width=matrix.depth,
            weights=matrix.panels.ctypes.data,
            bias=bias,
            panels=-(-matrix.rows // LANES),
            panel_bytes=matrix.panels.shape[1],
            accumulate=to.accumulate,
            scale=to.scale,
        )
        op |= matmul_fields(matrix.format, self.weights.instructions) | fields
        if len(self.ops) > 1 and _continues(self.ops[-2], op):
            self.ops.pop()
            self.ops[-1]["panels"] += op["panels"]

    def _in_form(self, operand: Operand, form: int) -> np.ndarray:
        if form == AS_FLOATS:
            return operand.floats
        if form not in operand.quantized:
            floats, op = operand.floats, operand.producer
            if not op or "quantized" in op:
                op = self.add(records.QUANTIZE, floats, floats, copies=operand.copies)
            rows, width = floats.shape
            shape = (width + LANES, rows + BAND) if form == AS_HALVES else (width // 2 + LANES, rows)
            buffer = self.buffer((floats.ctypes.data, form), *shape)
            op |= {"quantized": buffer.ctypes.data, "quantized_stride": buffer.strides[0], "quantized_as": form}
            operand.quantized[form] = buffer
        return operand.quantized[form]


def operands(source: np.ndarray, target: np.ndarray, selected: bool, second: np.ndarray | None = None) -> Op:
    op: Op = {"selected": selected, "copies": 1, "width": target.shape[1]}
    for name, buffer in (("source", source), ("target", target), ("second", second)):
        op |= {} if buffer is None else {name: buffer.ctypes.data, f"{name}_stride": buffer.strides[0]}
    return op


def inserted(table: np.ndarray, places: np.ndarray, added: list[Op]) -> np.ndarray:
    """A copy of the table, with each added operation before the one at its place. `places` rise."""
    table = table.copy()
    table["route"] += np.searchsorted(places, table["route"], side="right")  # it is an index into the table
    return np.insert(table, places, records.table(records.OP, added))


def _continues(first: Op, second: Op) -> bool:
    """Whether two matmuls are one: the same input, with weights and outputs that follow on."""
    if not first["kind"] == second["kind"] == records.MATMUL or first["bias"] or second["bias"]:
        return False
    moved = {
        "weights": first["weights"] + first["panels"] * first["panel_bytes"],
        "target": first["target"] + first["panels"] * 4 * LANES,
        "panels": second["panels"],
    }
    return first | moved == second
