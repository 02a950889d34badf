"""Qwen2 and Qwen2.5."""

from triptych.engine.families import conventions as usual
from triptych.engine.families.conventions import Config
from triptych.engine.families.description import (
    Decoder,
    Layer,
)


def describe(config: Config) -> Decoder:
    def layer(name: str, index: int) -> Layer:
        attention = usual.attention(config, name, window=usual.window(config, index))
        return usual.layer(name, attention, usual.dense(f"{name}.mlp", config.hidden_act))

    return usual.decoder(config, layer)
