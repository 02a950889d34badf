"""The parts that a decoder is made of. A `str` names a module or tensor of the model's source.

Matrices that read the same input are listed together, and their outputs lie side by side.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


class UnsupportedError(Exception):
    """A fast runner does not implement all of this model; the message says which part."""


@dataclass(frozen=True)
class Norm:
    """Root mean square, then each value times `scale * (offset + weight)`."""

    weight: str
    offset: float = 0.0
    scale: float = 1.0


@dataclass(frozen=True)
class Rope:
    """Turns the first `2 * len(frequencies)` values of each head."""

    frequencies: tuple[float, ...]
    scale: float = 1.0
    stretched: tuple[float, ...] = ()  # the frequencies for all of a sequence that is longer than `switch`
    switch: int = 0
    axes: tuple[int, ...] = ()  # for each frequency, whether it follows a picture's time, height or width


@dataclass(frozen=True)
class Attention:
    qkv: tuple[str, ...]
    output: str
    heads: int
    kv_heads: int
    head_dim: int
    scale: float
    rope: Rope | None
    window: int | None = None  # the tokens that a query sees, its own included
    query_norm: Norm | None = None
    key_norm: Norm | None = None
    normalizes_values: bool = False
    gated: bool = False  # each head's query is followed by a sigmoid gate for its result
    sinks: str | None = None  # for each head, a score that takes a share of the attention and adds nothing
    keys_from: int | None = None  # an earlier layer, whose keys and values it reads in place of any of its own
    sees_whole_spans: bool = False  # a picture's tokens attend to each other both ways


@dataclass(frozen=True)
class Convolution:
    """`input` gives B, C and x, and the result is C times a short causal convolution of B times x."""

    input: str
    kernel: str
    output: str


@dataclass(frozen=True)
class DeltaRule:
    """Linear attention with a gated delta rule, over queries, keys and values that were convolved first."""

    inputs: tuple[str, str, str, str]  # queries, keys and values; write strengths; decays; the result's gate
    kernel: str
    log_decay: str
    decay_bias: str
    norm: Norm
    output: str
    key_heads: int
    value_heads: int
    key_dim: int
    value_dim: int

    @property
    def state_shape(self) -> tuple[int, int, int]:
        return self.value_heads, self.key_dim, self.value_dim


@dataclass(frozen=True)
class Mamba2:
    """A state space model. `input` gives the result's gate; x, B and C, which are convolved; and each head's step."""

    input: str
    kernel: str
    log_decay: str
    step_bias: str
    skip: str  # for each head, how much of x goes straight to the result
    norm: Norm  # of the gated result, by group
    output: str
    heads: int
    groups: int  # of heads that share B and C
    head_dim: int
    state_dim: int

    @property
    def state_shape(self) -> tuple[int, int, int]:
        return self.heads, self.head_dim, self.state_dim


@dataclass(frozen=True)
class Activation:
    """How a gate's value scales another. "clamped" is `(up + 1) * gate * sigmoid(slope * gate)`, within `limit`."""

    kind: Literal["silu", "gelu", "clamped"]
    slope: float = 1.0
    limit: float = 0.0


@dataclass(frozen=True)
class Dense:
    gate_up: tuple[str, ...]
    down: str
    activation: Activation
    output_gate: str | None = None  # one value, whose sigmoid scales the result


@dataclass(frozen=True)
class Experts:
    """Each token goes through the `used` experts with the highest scores, weighted by a softmax of those."""

    router: str
    gate_up: str  # [experts, outputs, inputs]
    down: str
    activation: Activation
    used: int
    renormalizes: bool = True  # the softmax is over the chosen experts, not over all
    interleaved: bool = False  # gates and ups alternate, and each matrix is stored as [inputs, outputs]
    norm: Norm | None = None  # of the experts' input
    router_norm: Norm | None = None
    scales: str | None = None  # of each expert's result


@dataclass(frozen=True)
class LayerInput:
    """A feed-forward whose "up" is this layer's slice of the decoder's `layer_embeddings`."""

    gate: str
    down: str
    activation: Activation


@dataclass(frozen=True)
class Block:
    """Adds `post_norm(body(norm(x)))` to x. Several blocks as a body are run side by side and summed."""

    norm: Norm | None
    body: Attention | Convolution | DeltaRule | Mamba2 | Dense | Experts | LayerInput | tuple[Block, ...]
    post_norm: Norm | None = None


@dataclass(frozen=True)
class Layer:
    mixer: Block
    feed_forward: Block
    extra: Block | None = None
    scale: str | None = None  # of the whole residual stream after it


@dataclass(frozen=True)
class LayerEmbeddings:
    """For each layer and token: a row of `table`, mixed evenly with a normalized projection of the first embedding."""

    table: str
    table_scale: float
    projection: str
    projection_scale: float
    norm: Norm
    media_token: int  # whose row stands in for a picture's tokens


@dataclass(frozen=True)
class Decoder:
    """Its embeddings are "embed_tokens", and so is its head where the source has no "lm_head"."""

    layers: tuple[Layer, ...]
    norm: Norm
    hidden: int
    vocabulary: int
    epsilon: float
    embedding_scale: float = 1.0
    residual_scale: float = 1.0  # of what each block adds
    logit_scale: float = 1.0
    logit_cap: float | None = None  # by a tanh
    query_growth: tuple[float, int] | None = None  # (b, n): queries grow by 1 + b * log(1 + position // n)
    layer_embeddings: LayerEmbeddings | None = None
    media_layers: int = 0  # the first layers, after each of which a picture adds further features
    longest_span: int = 0  # of pictures that are seen whole
