"""SmolLM3: Llama, with no positions in some layers."""

from triptych.engine.families import conventions as usual
from triptych.engine.families.conventions import Config
from triptych.engine.families.description import (
    Decoder,
    Layer,
)


def describe(config: Config) -> Decoder:
    def layer(name: str, index: int) -> Layer:
        rope = usual.rope(config) if config.no_rope_layers[index] else None  # 1 means that it has them
        attention = usual.attention(config, name, rope=rope, window=usual.window(config, index))
        return usual.layer(name, attention, usual.dense(f"{name}.mlp", config.hidden_act))

    return usual.decoder(config, layer)
