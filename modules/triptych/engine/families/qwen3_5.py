"""Qwen3.5, dense or with experts: mostly delta-rule layers, with gated attention between them."""

from triptych.engine.families import conventions as usual
from triptych.engine.families import qwen3
from triptych.engine.families.conventions import Config
from triptych.engine.families.description import (
    Attention,
    Block,
    Decoder,
    DeltaRule,
    Dense,
    Layer,
    Norm,
)


def describe(config: Config) -> Decoder:
    def layer(name: str, index: int) -> Layer:
        mixer = _delta_rule if config.layer_types[index] == "linear_attention" else _attention
        return usual.layer(name, mixer(config, name), _feed_forward(config, name), norm_offset=1)

    return usual.decoder(config, layer, norm=Norm("norm.weight", offset=1))


def _attention(config: Config, name: str) -> Attention:
    rope = qwen3.picture_rope(config, (11, 11, 10))
    return usual.attention(config, name, rope=rope, gated=True, **usual.head_norms(name, offset=1))


def _delta_rule(config: Config, name: str) -> DeltaRule:
    module = f"{name}.linear_attn"
    return DeltaRule(
        inputs=(f"{module}.in_proj_qkv", f"{module}.in_proj_b", f"{module}.in_proj_a", f"{module}.in_proj_z"),
        kernel=f"{module}.conv1d",
        log_decay=f"{module}.A_log",
        decay_bias=f"{module}.dt_bias",
        norm=Norm(f"{module}.norm.weight"),
        output=f"{module}.out_proj",
        key_heads=config.linear_num_key_heads,
        value_heads=config.linear_num_value_heads,
        key_dim=config.linear_key_head_dim,
        value_dim=config.linear_value_head_dim,
    )


def _feed_forward(config: Config, name: str) -> Dense | tuple[Block, ...]:
    if not getattr(config, "num_experts", 0):
        return usual.dense(f"{name}.mlp", config.hidden_act)
    shared = usual.dense(f"{name}.mlp.shared_expert", config.hidden_act, output_gate=f"{name}.mlp.shared_expert_gate")
    return Block(None, usual.experts(config, f"{name}.mlp")), Block(None, shared)
