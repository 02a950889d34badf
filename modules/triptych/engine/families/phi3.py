"""Phi-3 and Phi-4-mini, whose checkpoints join the matrices that share an input."""

from triptych.engine.families import conventions as usual
from triptych.engine.families.conventions import Config
from triptych.engine.families.description import (
    Decoder,
    Layer,
)


def describe(config: Config) -> Decoder:
    def layer(name: str, _: int) -> Layer:
        attention = usual.attention(config, name, qkv=(f"{name}.self_attn.qkv_proj",), window=config.sliding_window)
        dense = usual.dense(f"{name}.mlp", config.hidden_act, gate_up=(f"{name}.mlp.gate_up_proj",))
        return usual.layer(name, attention, dense)

    return usual.decoder(config, layer)
