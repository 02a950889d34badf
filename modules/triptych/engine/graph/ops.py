"""The operations that a device needs a kernel for. They run in order, over named buffers of [rows, width].

A buffer is as wide as the operation that last wrote it made it. Where it lies, and in which dtype, is up to the device.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeVar

from triptych.engine.families.description import (
    Activation,
    Attention,
    Convolution,
    DeltaRule,
    Experts,
    Mamba2,
    Norm,
    Rope,
)

Kind = TypeVar("Kind")
# A "control" has few outputs that each steer much, such as a router's. A "table" is only looked up in.
Role = Literal["query", "key", "value", "mixer_input", "mixer_output", "up", "down", "control", "head", "table"]


@dataclass(frozen=True)
class Target:
    """Where a result goes: times `scale`, in place of the buffer's values or added to them."""

    buffer: str
    accumulate: bool = False
    scale: float = 1.0


@dataclass(frozen=True)
class LookUp:
    """Each token's row of a table. Media get `media_token`'s row, or without one, their encoder's embeddings."""

    table: str
    target: str
    scale: float
    media_token: int | None = None


@dataclass(frozen=True)
class Linear:
    module: str
    role: Role
    to: Target


@dataclass(frozen=True)
class Matmul:
    """Linear layers on one input. Their outputs lie side by side, in this order."""

    source: str
    linears: tuple[Linear, ...]


@dataclass(frozen=True)
class Slice:
    """Names some columns, and copies nothing: those from `start / parts` to `stop / parts` of the width."""

    source: str
    target: str
    start: int
    stop: int
    parts: int

    def columns(self, width: int) -> slice:
        return slice(width * self.start // self.parts, width * self.stop // self.parts)


@dataclass(frozen=True)
class RmsNorm:
    """A row that is several times as wide as the weight is normalized in that many segments."""

    source: str
    norm: Norm
    to: Target
    groups: int = 1  # equal parts of the row and of the weight, each normalized by itself


@dataclass(frozen=True)
class Activate:
    gates: str
    ups: str
    target: str
    activation: Activation
    row_gate: str | None = None  # one value from the gates' matmul, whose sigmoid scales the row


@dataclass(frozen=True)
class MixExperts:
    """Routes each row by its `scores`, runs its experts on it, and sums their weighted results."""

    source: str
    scores: str
    experts: Experts
    to: Target


@dataclass(frozen=True)
class Mixer:
    """An operation through which a token sees earlier ones. Its `inputs` come from one matmul."""

    inputs: tuple[str, ...]
    target: str
    layer: int  # whose part of the KV cache it uses


@dataclass(frozen=True)
class Attend(Mixer):
    """Of queries, and unless it reads another layer's, keys and values."""

    part: Attention


@dataclass(frozen=True)
class Convolve(Mixer):
    """Of B, C and x."""

    part: Convolution


@dataclass(frozen=True)
class DeltaScan(Mixer):
    """Of the outputs of `part.inputs`. The result is normalized and gated."""

    part: DeltaRule


@dataclass(frozen=True)
class MambaScan(Mixer):
    """Of the gates, of x, B and C together, and of the steps. The result is gated."""

    part: Mamba2


@dataclass(frozen=True)
class AddMedia:
    """Adds the encoder's features number `index` to the rows of media. Number 0 was their embeddings."""

    buffer: str
    index: int


@dataclass(frozen=True)
class Scale:
    buffer: str
    weight: str  # of one value


@dataclass(frozen=True)
class LayerOutput:
    """Computes nothing: here `buffer` is what taps read and add to. Only looked-up buffers are read after it."""

    buffer: str
    layer: int


@dataclass(frozen=True)
class SelectRows:
    """From here on only `buffer` is read, and only the rows that need logits matter. A device may drop the others."""

    buffer: str


@dataclass(frozen=True)
class Logits:
    source: str
    module: str
    scale: float
    cap: float | None  # by a tanh


Op = (
    LookUp | Matmul | Slice | RmsNorm | Activate | MixExperts | Mixer
    | AddMedia | Scale | LayerOutput | SelectRows | Logits
)  # fmt: skip


@dataclass(frozen=True)
class Graph:
    ops: tuple[Op, ...]
    hidden: int
    vocabulary: int
    epsilon: float  # of every RMS norm
    query_growth: tuple[float, int] | None  # these two as in `Decoder`
    longest_span: int

    def all(self, kind: type[Kind]) -> list[Kind]:
        return [op for op in self.ops if isinstance(op, kind)]

    @property
    def hidden_shape(self) -> tuple[int, int]:
        """Of what taps can read of a token: layers, and their width."""
        return len(self.all(LayerOutput)), self.hidden

    @property
    def ropes(self) -> list[Rope]:
        return list(dict.fromkeys(op.part.rope for op in self.all(Attend) if op.part.rope))
