"""Granite: Llama with four multipliers, dense or with experts. Granite 4 may have Mamba-2 layers among the others."""

import math

from triptych.engine.families import conventions as usual
from triptych.engine.families.conventions import Config
from triptych.engine.families.description import (
    Attention,
    Block,
    Decoder,
    Dense,
    Experts,
    Layer,
    Mamba2,
    Norm,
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
    def layer(name: str, index: int) -> Layer:
        is_mamba = config.layers_block_type[index] == "linear_attention"
        mixer = _mamba(config, f"{name}.mamba") if is_mamba else _hybrid_attention(config, name)
        module, activation = f"{name}.shared_mlp", usual.activation(config.hidden_act)
        shared = Dense((f"{module}.input_linear",), f"{module}.output_linear", activation)
        if not config.num_local_experts:
            return usual.layer(name, mixer, shared)
        return usual.layer(name, mixer, (Block(None, _experts(config, name)), Block(None, shared)))

    return usual.decoder(config, layer, **_multipliers(config))


def _hybrid_attention(config: Config, name: str) -> Attention:
    rope = usual.rope(config) if config.position_embedding_type == "rope" else None
    return usual.attention(config, name, scale=config.attention_multiplier, rope=rope)


def _mamba(config: Config, module: str) -> Mamba2:
    if usual.activation(config.hidden_act).kind != "silu":
        raise UnsupportedError(f"its Mamba layers' activation is {config.hidden_act}")
    if config.time_step_limit not in (None, (0, math.inf)):
        raise UnsupportedError("its Mamba layers limit their steps")
    return Mamba2(
        input=f"{module}.in_proj",
        kernel=f"{module}.conv1d",
        log_decay=f"{module}.A_log",
        step_bias=f"{module}.dt_bias",
        skip=f"{module}.D",
        norm=Norm(f"{module}.norm.weight"),
        output=f"{module}.out_proj",
        heads=config.mamba_n_heads,
        groups=config.mamba_n_groups,
        head_dim=config.mamba_d_head,
        state_dim=config.mamba_d_state,
    )


def _experts(config: Config, name: str) -> Experts:
    return usual.experts(config, f"{name}.block_sparse_moe", router="router")


def _multipliers(config: Config) -> dict[str, float]:
    return {
        "embedding_scale": config.embedding_multiplier,
        "residual_scale": config.residual_multiplier,
        "logit_scale": 1 / config.logits_scaling,
    }
