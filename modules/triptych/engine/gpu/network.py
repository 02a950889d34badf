"""The decoder's arithmetic in as few torch kernels as it takes, with no wait for the host."""

from dataclasses import dataclass

import torch
from torch import nn
from torch.nn.functional import linear, rms_norm, silu

from triptych.engine.families.decoder import Decoder
from triptych.engine.gpu.attention import Attend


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


def fuse(linears: list[nn.Linear]) -> Product:
    """Stack the layers, and leave them as views of the stack: one copy, and the stock model still works."""
    weight = linears[0].weight.data if len(linears) == 1 else torch.cat([each.weight.data for each in linears])
    for each, view in zip(linears, weight.split([each.out_features for each in linears]), strict=True):
        each.weight.data = view
    return Product(weight, None if linears[0].bias is None else torch.cat([each.bias.data for each in linears]))


class Network:
    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self._blocks = [
            (block, fuse(block.qkv), fuse(block.output), fuse(block.gate_up), fuse(block.down))
            for block in decoder.blocks
        ]
        self._head = fuse([decoder.model.lm_head])

    def embed(self, tokens: torch.Tensor) -> torch.Tensor:
        return self._decoder.stack.embed_tokens(tokens)

    def run(
        self, hidden: torch.Tensor, positions: torch.Tensor, slots: torch.Tensor, memory: torch.Tensor, attend: Attend
    ) -> torch.Tensor:
        """Pass `hidden`, [rows, width], through every block in place, writing keys and values to `slots`."""
        shape = self._decoder.shape
        rotated = shape.heads + shape.kv_heads
        angles = positions[:, None, None] * self._decoder.frequencies
        cos, sin = (each * self._decoder.rotary_scale for each in (angles.cos(), angles.sin()))
        cos, sin = torch.cat([cos, cos], -1).to(hidden.dtype), torch.cat([-sin, sin], -1).to(hidden.dtype)

        for (block, qkv, output, gate_up, down), cache in zip(self._blocks, memory, strict=True):
            heads = qkv(self._norm(hidden, block.attention_norm)).unflatten(1, (-1, shape.head_dim))
            queries, keys, both = heads[:, : shape.heads], heads[:, shape.heads : rotated], heads[:, :rotated]
            if block.query_norm is not None and block.key_norm is not None:
                queries.copy_(self._norm(queries, block.query_norm))
                keys.copy_(self._norm(keys, block.key_norm))
            swapped = both.unflatten(2, (2, -1)).flip(2).flatten(2)
            both.mul_(cos).addcmul_(swapped, sin)
            cache.index_copy_(0, slots, heads[:, shape.heads :].unflatten(1, (2, -1)))
            output.add_to(hidden, attend(queries, cache).flatten(1))
            gate, up = gate_up(self._norm(hidden, block.mlp_norm)).chunk(2, dim=1)
            down.add_to(hidden, silu(gate).mul_(up))
        return hidden

    def logits(self, hidden: torch.Tensor) -> torch.Tensor:
        return self._head(self._norm(hidden, self._decoder.stack.norm.weight)).float()

    def _norm(self, inputs: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        return rms_norm(inputs, weight.shape, weight, self._decoder.shape.epsilon)
