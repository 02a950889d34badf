"""Granite: Llama with four multipliers. Granite 4 calls itself a hybrid even where it is dense and all attention."""

from triptych.engine.families import conventions as usual
from triptych.engine.families.conventions import Config
from triptych.engine.families.description import (
    Decoder,
    Dense,
    Layer,
    UnsupportedError,
)


def describe(config: Config) -> Decoder:
    def layer(name: str, _: int) -> Layer:
        attention = usual.attention(config, name, scale=config.attention_multiplier)
        return usual.layer(name, attention, usual.dense(f"{name}.mlp", config.hidden_act))

    return usual.decoder(config, layer, **_multipliers(config))


def describe_hybrid(config: Config) -> Decoder:
    if config.num_local_experts or "linear_attention" in config.layers_block_type:
        raise UnsupportedError("it has Mamba layers or Granite's experts")

    def layer(name: str, _: int) -> Layer:
        rope = usual.rope(config) if config.position_embedding_type == "rope" else None
        module, activation = f"{name}.shared_mlp", usual.activation(config.hidden_act)
        dense = Dense((f"{module}.input_linear",), f"{module}.output_linear", activation)
        return usual.layer(name, usual.attention(config, name, scale=config.attention_multiplier, rope=rope), dense)

    return usual.decoder(config, layer, **_multipliers(config))


def _multipliers(config: Config) -> dict[str, float]:
    return {
        "embedding_scale": config.embedding_multiplier,
        "residual_scale": config.residual_multiplier,
        "logit_scale": 1 / config.logits_scaling,
    }
