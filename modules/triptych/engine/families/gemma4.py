"""Gemma 4: Gemma 3's layers, and by size, shared keys, embeddings for each layer, or experts beside the dense part.

The "unified" size has the same decoder, and a config without the last two.
"""

from dataclasses import replace

from triptych.engine.families import conventions as usual
from triptych.engine.families.conventions import Config
from triptych.engine.families.description import (
    Attention,
    Block,
    Decoder,
    Experts,
    Layer,
    LayerEmbeddings,
    LayerInput,
    Norm,
    UnsupportedError,
)
from triptych.engine.families.gemma3 import sandwiched

MOST_PICTURE_TOKENS = 1120  # the largest budget that its processor offers


def describe(config: Config) -> Decoder:
    if config.use_bidirectional_attention == "all":
        raise UnsupportedError("its attention looks both ways")
    width = getattr(config, "hidden_size_per_layer_input", 0)

    def layer(name: str, index: int) -> Layer:
        dense = usual.dense(f"{name}.mlp", config.hidden_activation)
        layer = replace(sandwiched(name, _attention(config, name, index), dense), scale=f"{name}.layer_scalar")
        if getattr(config, "enable_moe_block", False):
            layer = replace(layer, feed_forward=_beside_experts(config, name, layer.feed_forward))
        own_input = LayerInput(f"{name}.per_layer_input_gate", f"{name}.per_layer_projection", dense.activation)
        extra = Block(None, own_input, Norm(f"{name}.post_per_layer_input_norm.weight"))
        return replace(layer, extra=extra if width else None)

    root, norm = config.hidden_size**0.5, Norm("per_layer_projection_norm.weight")
    embeddings = LayerEmbeddings(
        "embed_tokens_per_layer", (width or 0) ** 0.5, "per_layer_model_projection", 1 / root, norm, config.pad_token_id
    )
    scales = {"embedding_scale": root, "logit_cap": config.final_logit_softcapping}
    return usual.decoder(config, layer, layer_embeddings=embeddings if width else None, **scales)


def with_vision(decoder: Decoder, config: Config) -> Decoder:
    return replace(decoder, longest_span=MOST_PICTURE_TOKENS * bool(config.text_config.use_bidirectional_attention))


def _attention(config: Config, name: str, index: int) -> Attention:
    own, kind, window = config.per_layer_config[index], config.layer_types[index], usual.window(config, index)
    looks_ahead = bool(window) or config.model_type == "gemma4_unified_text"  # there, the full layers do too
    whole = looks_ahead and config.use_bidirectional_attention == "vision"
    attention = usual.attention(own, name, scale=1.0, rope=usual.rope(own, kind), window=window, sees_whole_spans=whole)
    attention = replace(attention, normalizes_values=True, **usual.head_norms(name))
    query, key, _ = attention.qkv
    if config.kv_sharing_modes[index] == "reuse":
        holder = list(zip(config.layer_types, config.kv_sharing_modes, strict=True)).index((kind, "store"))
        return replace(attention, qkv=(query,), key_norm=None, keys_from=holder)
    return replace(attention, qkv=(query, key, key)) if config.attention_k_eq_v and not window else attention


def _beside_experts(config: Config, name: str, dense: Block) -> Block:
    experts = Experts(
        router=f"{name}.router.proj",
        gate_up=f"{name}.experts.gate_up_proj",
        down=f"{name}.experts.down_proj",
        activation=usual.activation(config.hidden_activation),
        used=config.top_k_experts,
        norm=Norm(f"{name}.pre_feedforward_layernorm_2.weight"),
        router_norm=Norm(f"{name}.router.scale", scale=config.hidden_size**-0.5),
        scales=f"{name}.router.per_expert_scale",
    )
    first, second = (Norm(f"{name}.post_feedforward_layernorm_{number}.weight") for number in (1, 2))
    return Block(None, (replace(dense, post_norm=first), Block(None, experts, second)), dense.post_norm)
