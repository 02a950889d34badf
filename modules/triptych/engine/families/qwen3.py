"""Qwen3: dense, with experts, and as the text part of Qwen3-VL."""

from dataclasses import replace

from triptych.engine.families import conventions as usual
from triptych.engine.families.conventions import Config
from triptych.engine.families.description import (
    Decoder,
    Layer,
    Rope,
)


def describe(config: Config) -> Decoder:
    def layer(name: str, index: int) -> Layer:
        attention = usual.attention(config, name, window=usual.window(config, index), **usual.head_norms(name))
        return usual.layer(name, attention, usual.dense(f"{name}.mlp", config.hidden_act))

    return usual.decoder(config, layer)


def describe_moe(config: Config) -> Decoder:
    def layer(name: str, index: int) -> Layer:
        attention = usual.attention(config, name, window=config.sliding_window, **usual.head_norms(name))
        if index in config.mlp_only_layers or not config.num_experts or (index + 1) % config.decoder_sparse_step:
            return usual.layer(name, attention, usual.dense(f"{name}.mlp", config.hidden_act))
        experts = replace(usual.experts(config, f"{name}.mlp"), renormalizes=config.norm_topk_prob)
        return usual.layer(name, attention, experts)

    return usual.decoder(config, layer)


def describe_vl(config: Config) -> Decoder:
    def layer(name: str, _: int) -> Layer:
        attention = usual.attention(config, name, rope=picture_rope(config, (24, 20, 20)), **usual.head_norms(name))
        return usual.layer(name, attention, usual.dense(f"{name}.mlp", config.hidden_act))

    return usual.decoder(config, layer)


def with_vision(decoder: Decoder, config: Config) -> Decoder:
    return replace(decoder, media_layers=len(config.vision_config.deepstack_visual_indexes))


def picture_rope(config: Config, default_sections: tuple[int, int, int]) -> Rope:
    """Time, height and width take the frequencies in turn, until the last two have had their share."""
    rope, sections = usual.rope(config), config.rope_parameters.get("mrope_section", default_sections)
    return replace(rope, axes=tuple(at % 3 * (at < 3 * sections[at % 3]) for at in range(len(rope.frequencies))))
