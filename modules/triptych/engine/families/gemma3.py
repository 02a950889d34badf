"""Gemma 3: mostly window layers, with a norm on each side of every block."""

from dataclasses import replace

from triptych.engine.families import conventions as usual
from triptych.engine.families.conventions import Config
from triptych.engine.families.description import (
    Attention,
    Block,
    Decoder,
    Dense,
    Layer,
    Norm,
    UnsupportedError,
)


def describe(config: Config) -> Decoder:
    if config.use_bidirectional_attention or config.attn_logit_softcapping:
        raise UnsupportedError("its attention looks both ways, or caps its scores")

    def layer(name: str, index: int) -> Layer:
        attention = usual.attention(
            config,
            name,
            scale=config.query_pre_attn_scalar**-0.5,
            rope=usual.rope(config, config.layer_types[index]),
            window=usual.window(config, index),
            sees_whole_spans=True,
            **usual.head_norms(name, offset=1),
        )
        return sandwiched(name, attention, usual.dense(f"{name}.mlp", config.hidden_activation), norm_offset=1)

    scales = {"embedding_scale": config.hidden_size**0.5, "logit_cap": config.final_logit_softcapping}
    return usual.decoder(config, layer, norm=Norm("norm.weight", offset=1), **scales)


def with_vision(decoder: Decoder, config: Config) -> Decoder:
    # Its vision model's own forward pass leaves the logits uncapped.
    return replace(decoder, longest_span=config.mm_tokens_per_image, logit_cap=None)


def sandwiched(name: str, attention: Attention, dense: Dense, norm_offset: float = 0.0) -> Layer:
    def norm(place: str) -> Norm:
        return Norm(f"{name}.{place}_layernorm.weight", norm_offset)

    return Layer(
        Block(norm("input"), attention, norm("post_attention")),
        Block(norm("pre_feedforward"), dense, norm("post_feedforward")),
    )
