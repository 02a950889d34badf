"""Mistral, which may have one window for all its layers, and Ministral 3."""

from dataclasses import replace

from triptych.engine.families import conventions as usual
from triptych.engine.families.conventions import Config
from triptych.engine.families.description import (
    Decoder,
    Layer,
)


def describe(config: Config) -> Decoder:
    def layer(name: str, _: int) -> Layer:
        attention = usual.attention(config, name, window=config.sliding_window)
        return usual.layer(name, attention, usual.dense(f"{name}.mlp", config.hidden_act))

    return usual.decoder(config, layer)


def describe_ministral3(config: Config) -> Decoder:
    growth = (config.rope_parameters[name] for name in ("llama_4_scaling_beta", "original_max_position_embeddings"))
    return replace(describe(config), query_growth=tuple(growth))
