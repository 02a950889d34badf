"""A described decoder's arithmetic in as few torch kernels as it takes, with no wait for the host."""

from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.functional import embedding, linear, rms_norm, silu

from triptych.engine.families.description import (
    Activation,
    Attention,
    Block,
    Decoder,
    Dense,
    Layer,
    Norm,
    Rope,
    UnsupportedError,
)
from triptych.engine.families.inventory import EMBEDDINGS, head_of
from triptych.engine.gpu.attention import Attend
from triptych.models.tensors.source import TensorSource


@dataclass(frozen=True)
class Product:
    weight: torch.Tensor
    bias: torch.Tensor | None

    def __call__(self, inputs: torch.Tensor) -> torch.Tensor:
        return linear(inputs, self.weight, self.bias)

    def add_to(self, residual: torch.Tensor, inputs: torch.Tensor) -> None:
        residual.addmm_(inputs, self.weight.T)
        if self.bias is not None:
            residual += self.bias


@dataclass(frozen=True)
class LayerWeights:
    attention_norm: Any
    qkv: Product
    query_norm: torch.Tensor | None
    key_norm: torch.Tensor | None
    rotates: bool
    output: Product
    mlp_norm: Any
    gate_up: Product
    down: Product


class Network:
    def __init__(
        self, decoder: Decoder, source: TensorSource, device: torch.device, dtype: torch.dtype, context: int
    ) -> None:
        self.attention, rope = _require_plain(decoder, context)  # every layer's has the same shape
        self.decoder, self.device, self.dtype = decoder, device, dtype
        self._frequencies, self._rotary_scale = torch.tensor(rope.frequencies, device=device), rope.scale

        def gains(norm: Norm | None) -> torch.Tensor | None:
            return (norm.scale * (norm.offset + source.floats(norm.weight))).to(device, dtype) if norm else None

        def stacked(names: list[str]) -> torch.Tensor:
            parts = [source.read(name).to(device, dtype) for name in names]
            whole = parts[0] if len(parts) == 1 else torch.cat(parts)
            for name, view in zip(names, whole.split([len(part) for part in parts]), strict=True):
                source.release(name, view)
            return whole

        def product(*modules: str) -> Product:
            biases = [f"{module}.bias" for module in modules if f"{module}.bias" in source.shapes]
            return Product(stacked([f"{module}.weight" for module in modules]), stacked(biases) if biases else None)

        parts = zip(decoder.layers, decoder.parts(Attention), decoder.parts(Dense), strict=True)
        self._layers = [
            LayerWeights(
                attention_norm=gains(layer.mixer.norm),
                qkv=product(*attention.qkv),
                query_norm=gains(attention.query_norm),
                key_norm=gains(attention.key_norm),
                rotates=attention.rope is not None,
                output=product(attention.output),
                mlp_norm=gains(layer.feed_forward.norm),
                gate_up=product(*dense.gate_up),
                down=product(dense.down),
            )
            for layer, attention, dense in parts
        ]
        self._final_norm: Any = gains(decoder.norm)
        self._embeddings = product(EMBEDDINGS)
        self._head = self._embeddings if (head := head_of(source.shapes)) == EMBEDDINGS else product(head)

    def embed(self, tokens: torch.Tensor) -> torch.Tensor:
        return embedding(tokens, self._embeddings.weight)

    def run(
        self, hidden: torch.Tensor, positions: torch.Tensor, slots: torch.Tensor, memory: torch.Tensor, attend: Attend
    ) -> torch.Tensor:
        """Pass `hidden`, [rows, width], through every layer in place, writing keys and values to `slots`."""
        shape = self.attention
        rotated = shape.heads + shape.kv_heads
        angles = positions[:, None, None] * self._frequencies
        cos, sin = (each * self._rotary_scale for each in (angles.cos(), angles.sin()))
        cos, sin = torch.cat([cos, cos], -1).to(hidden.dtype), torch.cat([-sin, sin], -1).to(hidden.dtype)

        for layer, cache in zip(self._layers, memory, strict=True):
            heads = layer.qkv(self._norm(hidden, layer.attention_norm)).unflatten(1, (-1, shape.head_dim))
            queries, keys, both = heads[:, : shape.heads], heads[:, shape.heads : rotated], heads[:, :rotated]
            if layer.query_norm is not None and layer.key_norm is not None:
                queries.copy_(self._norm(queries, layer.query_norm))
                keys.copy_(self._norm(keys, layer.key_norm))
            if layer.rotates:
                swapped = both.unflatten(2, (2, -1)).flip(2).flatten(2)
                both.mul_(cos).addcmul_(swapped, sin)
            cache.index_copy_(0, slots, heads[:, shape.heads :].unflatten(1, (2, -1)))
            layer.output.add_to(hidden, attend(queries, cache).flatten(1))
            gate, up = layer.gate_up(self._norm(hidden, layer.mlp_norm)).chunk(2, dim=1)
            layer.down.add_to(hidden, silu(gate).mul_(up))
        return hidden

    def logits(self, hidden: torch.Tensor) -> torch.Tensor:
        return self._head(self._norm(hidden, self._final_norm)).float()

    def _norm(self, inputs: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        return rms_norm(inputs, weight.shape, weight, self.decoder.epsilon)


def _require_plain(decoder: Decoder, context: int) -> tuple[Attention, Rope]:
    """The description must equal a copy with only what is implemented here, so a part added later is refused too."""
    attentions, denses = decoder.parts(Attention), decoder.parts(Dense)
    if len(attentions) == len(denses) == len(decoder.layers) and (rope := attentions[0].rope):
        first, rope = attentions[0], Rope(rope.frequencies, rope.scale)
        shape = (first.heads, first.kv_heads, first.head_dim, first.head_dim**-0.5)
        layers = []
        for layer, attention, dense in zip(decoder.layers, attentions, denses, strict=True):
            idle_window = attention.window if (attention.window or 0) >= context else None
            norms = attention.query_norm, attention.key_norm
            mixer = Attention(attention.qkv, attention.output, *shape, attention.rope and rope, idle_window, *norms)
            feed_forward = Dense(dense.gate_up, dense.down, Activation("silu"))
            layers.append(Layer(Block(layer.mixer.norm, mixer), Block(layer.feed_forward.norm, feed_forward)))
        plain = Decoder(tuple(layers), decoder.norm, decoder.hidden, decoder.vocabulary, decoder.epsilon)
        if decoder == plain and 2 * len(rope.frequencies) == first.head_dim:
            return first, rope
    raise UnsupportedError("on a GPU it has only dense layers of full attention, with the usual positions and scales")
