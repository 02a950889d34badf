"""What most configs and checkpoints have in common, so that a family says only how it differs."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from triptych.engine.families.description import (
    Activation,
    Attention,
    Block,
    Decoder,
    Dense,
    Experts,
    Layer,
    Norm,
    Rope,
    UnsupportedError,
)

Config = Any
ACTIVATIONS = {"silu": Activation("silu"), "swish": Activation("silu"), "gelu_pytorch_tanh": Activation("gelu")}
ROPE_TYPES = ("default", "linear", "llama3", "yarn", "longrope", "proportional")


def decoder(config: Config, layer_at: Callable[[str, int], Layer], **differences: Any) -> Decoder:
    """`layer_at` gets each layer's name and number."""
    usual: dict[str, Any] = {
        "layers": tuple(layer_at(f"layers.{index}", index) for index in range(config.num_hidden_layers)),
        "norm": Norm("norm.weight"),
        "epsilon": getattr(config, "rms_norm_eps", None),
    }
    return Decoder(hidden=config.hidden_size, vocabulary=config.vocab_size, **usual | differences)


def layer(name: str, mixer: Any, feed_forward: Any, norm_offset: float = 0.0) -> Layer:
    return Layer(
        Block(Norm(f"{name}.input_layernorm.weight", norm_offset), mixer),
        Block(Norm(f"{name}.post_attention_layernorm.weight", norm_offset), feed_forward),
    )


def attention(config: Config, name: str, **differences: Any) -> Attention:
    size = head_dim(config)
    usual = Attention(
        qkv=tuple(f"{name}.self_attn.{each}_proj" for each in "qkv"),
        output=f"{name}.self_attn.o_proj",
        heads=config.num_attention_heads,
        kv_heads=config.num_key_value_heads,
        head_dim=size,
        scale=size**-0.5,
        rope=None if "rope" in differences else rope(config),
    )
    return replace(usual, **differences)


def head_norms(name: str, offset: float = 0.0) -> dict[str, Any]:
    return {f"{kind}_norm": Norm(f"{name}.self_attn.{kind[0]}_norm.weight", offset) for kind in ("query", "key")}


def window(config: Config, index: int) -> int | None:
    """For a config that lists each layer's type."""
    return config.sliding_window if config.layer_types[index] == "sliding_attention" else None


def dense(module: str, activation_name: str, **differences: Any) -> Dense:
    usual = Dense((f"{module}.gate_proj", f"{module}.up_proj"), f"{module}.down_proj", activation(activation_name))
    return replace(usual, **differences)


def experts(config: Config, module: str, router: str = "gate") -> Experts:
    gate_up, down = f"{module}.experts.gate_up_proj", f"{module}.experts.down_proj"
    return Experts(f"{module}.{router}", gate_up, down, activation(config.hidden_act), config.num_experts_per_tok)


def activation(name: str) -> Activation:
    if name not in ACTIVATIONS:
        raise UnsupportedError(f"its activation is {name}")
    return ACTIVATIONS[name]


def head_dim(config: Config) -> int:
    return getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads


def rope(config: Config, layer_type: str | None = None) -> Rope:
    parameters = config.rope_parameters[layer_type] if layer_type else config.rope_parameters
    if (kind := parameters["rope_type"]) not in ROPE_TYPES:
        raise UnsupportedError(f"its rotary positions are of the {kind} kind")
    if kind == "default":
        turned = int(head_dim(config) * parameters.get("partial_rotary_factor", 1.0))
        return Rope(tuple((1.0 / parameters["rope_theta"] ** (torch.arange(0.0, turned, 2) / turned)).tolist()))
    frequencies, scale = ROPE_INIT_FUNCTIONS[kind](config, layer_type=layer_type)
    if kind != "longrope":
        return Rope(tuple(frequencies.tolist()), scale)
    switch = parameters["original_max_position_embeddings"]
    stretched, _ = ROPE_INIT_FUNCTIONS[kind](config, seq_len=switch + 1, layer_type=layer_type)
    return Rope(tuple(frequencies.tolist()), scale, tuple(stretched.tolist()), switch)
