"""Mixtral: Mistral with experts."""

from triptych.engine.families import conventions as usual
from triptych.engine.families.conventions import Config
from triptych.engine.families.description import Decoder, Layer


def describe(config: Config) -> Decoder:
    def layer(name: str, _: int) -> Layer:
        attention = usual.attention(config, name, window=config.sliding_window)
        return usual.layer(name, attention, usual.experts(config, f"{name}.mlp"))

    return usual.decoder(config, layer)
