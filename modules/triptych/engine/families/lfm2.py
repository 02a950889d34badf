"""LFM2: mostly short convolutions, with attention between them."""

from triptych.engine.families import conventions as usual
from triptych.engine.families.conventions import Config
from triptych.engine.families.description import (
    Activation,
    Attention,
    Block,
    Convolution,
    Decoder,
    Dense,
    Layer,
    Norm,
)


def describe(config: Config) -> Decoder:
    def layer(name: str, index: int) -> Layer:
        mixer = _convolution(name) if config.layer_types[index] == "conv" else _attention(config, name)
        gate, down, up = (f"{name}.feed_forward.w{number}" for number in (1, 2, 3))
        return Layer(
            Block(Norm(f"{name}.operator_norm.weight"), mixer),
            Block(Norm(f"{name}.ffn_norm.weight"), Dense((gate, up), down, Activation("silu"))),
        )

    return usual.decoder(config, layer, norm=Norm("embedding_norm.weight"), epsilon=config.norm_eps)


def _convolution(name: str) -> Convolution:
    return Convolution(f"{name}.conv.in_proj", f"{name}.conv.conv", f"{name}.conv.out_proj")


def _attention(config: Config, name: str) -> Attention:
    query, key = (Norm(f"{name}.self_attn.{each}_layernorm.weight") for each in "qk")
    return usual.attention(config, name, output=f"{name}.self_attn.out_proj", query_norm=query, key_norm=key)
