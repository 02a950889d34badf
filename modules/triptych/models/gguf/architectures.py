"""transformers' config for each of llama.cpp's architectures.

The check at load cannot notice a wrong config, since both of its sides read the same one. So each value comes from the
file, or is what llama.cpp takes where the file is silent.
"""

from collections.abc import Callable
from typing import Any

from transformers import AutoConfig, PreTrainedConfig

from triptych.models.gguf.header import GgufError, Header
from triptych.models.gguf.quants import as_floats

Values = dict[str, Any]
GEMMA3_27B_LAYERS = 62


def read_config(file: Header) -> PreTrainedConfig:
    if not file.continues_text:
        kind = file.metadata.get("general.type", "model")
        what = "an embedding or ranking model, or an encoder" if kind == "model" else f"of the type {kind!r}"
        raise GgufError(f"is {what}, and GGUF is read only for models that continue text")
    if file.architecture not in ARCHITECTURES:
        known = ", ".join(ARCHITECTURES)
        raise GgufError(f"is of the architecture {file.architecture!r}, and GGUF is read only for {known}")
    if any("hadamard" in key for key in file.metadata):
        raise GgufError("has weights that were rotated by a Hadamard transform")
    if not 0 < file["block_count"] <= len(file.tensors):
        raise GgufError(f"has too few tensors for its {file['block_count']} layers")
    return AutoConfig.for_model(**_usual(file) | ARCHITECTURES[file.architecture](file))


def _usual(file: Header) -> Values:
    heads, hidden = file["attention.head_count"], file["embedding_length"]
    return {
        "vocab_size": file.tensor("token_embd.weight").shape[0],
        "hidden_size": hidden,
        "intermediate_size": _width(file, "ffn_down"),
        "num_hidden_layers": _layers(file),
        "num_attention_heads": heads,
        "num_key_value_heads": max(_by_layer(file, "attention.head_count_kv", heads)),
        "head_dim": _head_dim(file),
        "max_position_embeddings": file["context_length"],
        "rms_norm_eps": file["attention.layer_norm_rms_epsilon"],
        "rope_parameters": _rope(file),
        "attention_bias": any(name.endswith((".attn_q.bias", ".attn_qkv.bias")) for name in file.tensors),
        "mlp_bias": "blk.0.ffn_down.bias" in file.tensors,
        "tie_word_embeddings": "output.weight" not in file.tensors,
        "bos_token_id": file.metadata.get("tokenizer.ggml.bos_token_id"),
        "eos_token_id": file.metadata.get("tokenizer.ggml.eos_token_id"),
        "pad_token_id": None,
    }


def _llama(file: Header) -> Values:
    return _local_experts(file) | {"model_type": "mixtral"} if file.get("expert_count") else {"model_type": "llama"}


def _mistral3(file: Header) -> Values:
    if not (growth := file.get("attention.temperature_scale")):
        return _llama(file)
    return {"model_type": "ministral3", "rope_parameters": _rope(file) | {"llama_4_scaling_beta": growth}}


def _smollm3(file: Header) -> Values:
    turned = file.get("attention.rope_pattern") or _all_but_each(4, file)
    return {"model_type": "smollm3", "no_rope_layers": [int(each) for each in turned]}


def _granite(file: Header) -> Values:
    values = {
        "model_type": "granitemoe" if file.get("expert_count") else "granite",
        "attention_multiplier": file.get("attention.scale") or _head_dim(file) ** -0.5,
        "embedding_multiplier": file.get("embedding_scale") or 1.0,
        "residual_multiplier": file.get("residual_scale") or 1.0,
        "logits_scaling": file.get("logit_scale") or 1.0,
    } | (_local_experts(file) if file.get("expert_count") else {})
    has_mamba = 0 in _by_layer(file, "attention.head_count_kv", 1)
    if has_mamba or _width(file, "ffn_down_shexp") or not file.get("rope.scaling.finetuned", True):
        return values | _granite_hybrid(file)
    return values


def _granite_hybrid(file: Header) -> Values:
    """Granite 4, which may have Mamba-2 layers, a shared expert, and no positions."""
    kv_heads = _by_layer(file, "attention.head_count_kv", 1)
    return {
        "model_type": "granitemoehybrid",
        "layer_types": ["full_attention" if each else "linear_attention" for each in kv_heads],
        "position_embedding_type": "rope" if file.get("rope.scaling.finetuned", True) else "nope",
        "num_local_experts": file.get("expert_count", 0),
        "shared_intermediate_size": _width(file, "ffn_down_shexp") or _width(file, "ffn_down"),
        "mamba_n_heads": file.get("ssm.time_step_rank", 1),
        "mamba_n_groups": file.get("ssm.group_count", 1),
        "mamba_d_state": file.get("ssm.state_size", 1),
        "mamba_d_conv": file.get("ssm.conv_kernel", 1),
        "mamba_expand": file.get("ssm.inner_size", 0) // file["embedding_length"] or 2,
        "mamba_proj_bias": any(name.endswith(".ssm_in.bias") for name in file.tensors),
        "mamba_conv_bias": any(name.endswith(".ssm_conv1d.bias") for name in file.tensors),
    }


def _phi3(file: Header) -> Values:
    original = file.get("rope.scaling.original_context_length", file["context_length"])
    rope = _rope(file)
    if "rope_factors_long.weight" in file.tensors:
        short, long = (_numbers(file, f"rope_factors_{kind}.weight") for kind in ("short", "long"))
        rope |= _divided(short, long, original, file) | {"attention_factor": file.get("rope.scaling.attn_factor", 1.0)}
    return {
        "model_type": "phi3",
        "rope_parameters": rope,
        "original_max_position_embeddings": original,
        "sliding_window": file.get("attention.sliding_window") or None,
    }


def _gemma3(file: Header) -> Values:
    window, wide = file.get("attention.sliding_window"), file["embedding_length"] // file["attention.head_count"]
    return {
        "model_type": "gemma3_text",
        "layer_types": _layer_types(file, 6 if window else 1),
        "rope_parameters": {"full_attention": _rope(file), "sliding_attention": _window_rope(file)},
        "query_pre_attn_scalar": wide if _layers(file) == GEMMA3_27B_LAYERS else _head_dim(file),  # it is not stored
        "final_logit_softcapping": file.get("final_logit_softcapping") or None,
    } | ({"sliding_window": window} if window else {})


def _gemma4(file: Header) -> Values:
    types, divisors = _layer_types(file, 6), _numbers(file, "rope_freqs.weight")
    kv_heads = dict(zip(types, _by_layer(file, "attention.head_count_kv", 1), strict=True))
    full = {"head_dim": _head_dim(file), "num_key_value_heads": kv_heads["full_attention"]}
    rope = {"rope_type": "proportional", "partial_rotary_factor": divisors.count(1) / len(divisors)}
    first_full = f"blk.{types.index('full_attention')}"
    return {
        "model_type": "gemma4_text",
        "layer_types": types,
        "sliding_window": file["attention.sliding_window"],
        "head_dim": file["attention.key_length_swa"],
        "num_key_value_heads": kv_heads["sliding_attention"],
        "per_layer_config": {index: full for index, kind in enumerate(types) if kind == "full_attention"},
        "attention_k_eq_v": not {f"{first_full}.attn_v.weight", f"{first_full}.attn_qkv.weight"} & file.tensors.keys(),
        "num_kv_shared_layers": file.get("attention.shared_kv_layers", 0),
        "use_double_wide_mlp": len(set(_by_layer(file, "feed_forward_length", 0))) > 1,
        "hidden_size_per_layer_input": file.get("embedding_length_per_layer_input", 0),
        "vocab_size_per_layer_input": file.tensors.get(
            "per_layer_token_embd.weight", file.tensor("token_embd.weight")
        ).shape[0],
        "rope_parameters": {
            "full_attention": rope | {"rope_theta": file["rope.freq_base"]},
            "sliding_attention": _window_rope(file),
        },
        "final_logit_softcapping": file.get("final_logit_softcapping") or None,
        "enable_moe_block": bool(file.get("expert_count")),
        "num_experts": file.get("expert_count"),
        "top_k_experts": file.get("expert_used_count"),
        "moe_intermediate_size": _width(file, "ffn_down_exps"),
        "pad_token_id": file.metadata.get("tokenizer.ggml.padding_token_id", 0),
    }


def _lfm2(file: Header) -> Values:
    return {
        "model_type": "lfm2",
        "layer_types": ["full_attention" if each else "conv" for each in _by_layer(file, "attention.head_count_kv", 0)],
        "norm_eps": file["attention.layer_norm_rms_epsilon"],
        "conv_L_cache": file["shortconv.l_cache"],
        "block_auto_adjust_ff_dim": False,
    }


def _gpt_oss(file: Header) -> Values:
    return _local_experts(file) | {
        "model_type": "gpt_oss",
        "layer_types": _layer_types(file, 2),
        "sliding_window": file["attention.sliding_window"],
        "rope_parameters": _rope(file, truncate=False),
    }


def _qwen3_moe(file: Header) -> Values:
    return _experts(file) | {"model_type": "qwen3_moe", "norm_topk_prob": True}


def _qwen3_5(file: Header) -> Values:
    recurrent = file.get("attention.recurrent_layers") or _all_but_each(file.get("full_attention_interval", 4), file)
    return {
        "model_type": "qwen3_5_text",
        "layer_types": ["linear_attention" if each else "full_attention" for each in recurrent[: _layers(file)]],
        "partial_rotary_factor": file["rope.dimension_count"] / _head_dim(file),
        "rope_parameters": _rope(file) | {"mrope_section": file["rope.dimension_sections"][:3]},
        "linear_conv_kernel_dim": file["ssm.conv_kernel"],
        "linear_num_key_heads": file["ssm.group_count"],
        "linear_num_value_heads": file["ssm.time_step_rank"],
        "linear_key_head_dim": file["ssm.state_size"],
        "linear_value_head_dim": file["ssm.inner_size"] // file["ssm.time_step_rank"],
    }


def _qwen3_5_moe(file: Header) -> Values:
    own = {"model_type": "qwen3_5_moe_text", "shared_expert_intermediate_size": _width(file, "ffn_down_shexp")}
    return _qwen3_5(file) | _experts(file) | own


ARCHITECTURES: dict[str, Callable[[Header], Values]] = {
    "gemma3": _gemma3,
    "gemma4": _gemma4,
    "gpt-oss": _gpt_oss,
    "granite": _granite,
    "granitehybrid": _granite,
    "granitemoe": _granite,
    "lfm2": _lfm2,
    "llama": _llama,
    "mistral3": _mistral3,
    "phi3": _phi3,
    "qwen2": lambda _: {"model_type": "qwen2"},
    "qwen3": lambda _: {"model_type": "qwen3"},
    "qwen35": _qwen3_5,
    "qwen35moe": _qwen3_5_moe,
    "qwen3moe": _qwen3_moe,
    "qwen3vl": lambda _: {"model_type": "qwen3"},  # for text, its three axes of position are one
    "smollm3": _smollm3,
}


def _experts(file: Header) -> Values:
    return {
        "num_experts": file["expert_count"],
        "num_experts_per_tok": file["expert_used_count"],
        "moe_intermediate_size": _width(file, "ffn_down_exps"),
    }


def _local_experts(file: Header) -> Values:
    """The same, under Mixtral's names."""
    return {
        "num_local_experts": file["expert_count"],
        "num_experts_per_tok": file["expert_used_count"],
        "intermediate_size": _width(file, "ffn_down_exps"),
    }


def _rope(file: Header, truncate: bool = True) -> Values:
    rope: Values = {"rope_type": "default", "rope_theta": file.get("rope.freq_base", 10000.0)}
    if (turned := file.get("rope.dimension_count", _head_dim(file))) != _head_dim(file):
        rope["partial_rotary_factor"] = turned / _head_dim(file)
    if "rope_freqs.weight" in file.tensors:  # Llama 3's scaling, of which only the outcome is stored
        divisors = _numbers(file, "rope_freqs.weight")
        return rope | _divided(divisors, divisors, file["context_length"], file) | {"attention_factor": 1.0}
    kind, factor = (
        file.get("rope.scaling.type", "linear"),
        file.get("rope.scaling.factor", file.get("rope.scale_linear")),
    )
    if kind not in ("linear", "yarn") or not factor:
        return rope
    rope |= {"rope_type": kind, "factor": factor}
    if kind == "linear":
        return rope
    names = {"beta_fast": "beta_fast", "beta_slow": "beta_slow", "attn_factor": "attention_factor"}
    rope |= {name: value for key, name in names.items() if (value := file.get(f"rope.scaling.yarn_{key}"))}
    if multiplier := file.get("rope.scaling.yarn_log_multiplier"):
        rope |= {"mscale": 1.0, "mscale_all_dim": multiplier}
    return rope | {
        "original_max_position_embeddings": file.get("rope.scaling.original_context_length", file["context_length"]),
        "truncate": file.get("rope.scaling.yarn_truncate", truncate),
    }


def _divided(short: list[float], long: list[float], switch: int, file: Header) -> Values:
    """Each frequency by its own number, which is `long`'s in a sequence longer than `switch`."""
    factors = {"short_factor": short, "long_factor": long, "factor": file["context_length"] / switch}
    return factors | {"rope_type": "longrope", "original_max_position_embeddings": switch}


def _window_rope(file: Header) -> Values:
    return {"rope_type": "default", "rope_theta": file.get("rope.freq_base_swa", 10000.0)}


def _layer_types(file: Header, usual_period: int) -> list[str]:
    pattern = file.get("attention.sliding_window_pattern", usual_period)
    windowed = pattern if isinstance(pattern, list) else _all_but_each(pattern, file)
    return ["sliding_attention" if each else "full_attention" for each in windowed]


def _all_but_each(period: int, file: Header) -> list[bool]:
    return [number % period > 0 for number in range(1, _layers(file) + 1)]


def _layers(file: Header) -> int:
    """Without those that only draft further tokens."""
    return file["block_count"] - file.get("nextn_predict_layers", 0)


def _head_dim(file: Header) -> int:
    return file.get("attention.key_length") or file["embedding_length"] // file["attention.head_count"]


def _by_layer(file: Header, key: str, default: int) -> list[int]:
    value = file.get(key, default)
    return value if isinstance(value, list) else [value] * _layers(file)


def _width(file: Header, module: str) -> int:
    """Of the first such matrix's input. Granite 4's stated width is that of experts that it lacks."""
    names = (f"blk.{index}.{module}.weight" for index in range(_layers(file)))
    return next((file.tensors[name].shape[-1] for name in names if name in file.tensors), 0)


def _numbers(file: Header, name: str) -> list[float]:
    tensor = file.tensor(name)
    return as_floats(tensor.read_rows(0, 1), tensor.type)[0].tolist()
