"""Llama, and so SmolLM2 and the text part of SmolVLM."""

from triptych.engine.families import conventions as usual
from triptych.engine.families.conventions import Config
from triptych.engine.families.description import (
    Decoder,
    Layer,
)


def describe(config: Config) -> Decoder:
    def layer(name: str, _: int) -> Layer:
        return usual.layer(name, usual.attention(config, name), usual.dense(f"{name}.mlp", config.hidden_act))

    return usual.decoder(config, layer)
