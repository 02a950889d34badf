"""Granite: Llama with four multipliers, dense or with experts. Granite 4 is a "hybrid" even if it is all attention."""

from triptych.engine.families import conventions as usual
from triptych.engine.families.conventions import Config
from triptych.engine.families.description import (
    Block,
    Decoder,
    Dense,
    Experts,
    Layer,
    UnsupportedError,
)


def describe(config: Config) -> Decoder:
    def layer(name: str, _: int) -> Layer:
        attention = usual.attention(config, name, scale=config.attention_multiplier)
        return usual.layer(name, attention, usual.dense(f"{name}.mlp", config.hidden_act))

    return usual.decoder(config, layer, **_multipliers(config))


def describe_moe(config: Config) -> Decoder:
    def layer(name: str, _: int) -> Layer:
        attention = usual.attention(config, name, scale=config.attention_multiplier)
        return usual.layer(name, attention, _experts(config, name))

    return usual.decoder(config, layer, **_multipliers(config))


def describe_hybrid(config: Config) -> Decoder:
    if "linear_attention" in config.layers_block_type:
        raise UnsupportedError("it has Mamba layers")

    def layer(name: str, _: int) -> Layer:
        rope = usual.rope(config) if config.position_embedding_type == "rope" else None
        attention = usual.attention(config, name, scale=config.attention_multiplier, rope=rope)
        module, activation = f"{name}.shared_mlp", usual.activation(config.hidden_act)
        shared = Dense((f"{module}.input_linear",), f"{module}.output_linear", activation)
        if not config.num_local_experts:
            return usual.layer(name, attention, shared)
        return usual.layer(name, attention, (Block(None, _experts(config, name)), Block(None, shared)))

    return usual.decoder(config, layer, **_multipliers(config))


def _experts(config: Config, name: str) -> Experts:
    return usual.experts(config, f"{name}.block_sparse_moe", router="router")


def _multipliers(config: Config) -> dict[str, float]:
    return {
        "embedding_scale": config.embedding_multiplier,
        "residual_scale": config.residual_multiplier,
        "logit_scale": 1 / config.logits_scaling,
    }
