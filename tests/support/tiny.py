"""Tiny random models of the architectures that the engine must get right."""

import copy
import hashlib

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

from triptych.types import MediaSpan, Prompt

VOCABULARY = 203  # no multiple of a vector's width
IMAGE_TOKEN = 200
COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
    "initializer_range": 0.2,  # large enough that every position matters to the next token
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "tie_word_embeddings": False,
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 10000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
PLAIN = {
    "llama": ("llama", {}),
    "llama-biased": ("llama", {"attention_bias": True, "mlp_bias": True, "rope_parameters": LLAMA3_ROPE}),
    "mistral": ("mistral", {"sliding_window": None, "num_key_value_heads": 4, "head_dim": 48}),
    "qwen2": ("qwen2", {"tie_word_embeddings": True, "num_key_value_heads": 1}),
    "qwen3": ("qwen3", {"head_dim": 32}),
    "smollm3": ("smollm3", {"no_rope_layers": [1, 0], "tie_word_embeddings": True}),
}
SLIDING_AND_FULL = {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}
DELTA_NET = {
    "layer_types": ["linear_attention", "full_attention"],
    "head_dim": 16,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
ODD_CACHES = {
    "sliding": ("mistral", {"sliding_window": 8}),
    "sliding-and-full": ("gemma3_text", SLIDING_AND_FULL | {"head_dim": 16, "query_pre_attn_scalar": 24}),
    "convolution-and-full": ("lfm2", {"layer_types": ["conv", "full_attention"], "block_auto_adjust_ff_dim": False}),
    "delta-net-and-full": ("qwen3_5_text", DELTA_NET),
}
LONGROPE = {
    "rope_type": "longrope",
    "rope_theta": 10000.0,
    "partial_rotary_factor": 0.75,
    "short_factor": [1.0, 1.1, 1.2, 1.3, 1.4, 1.5],
    "long_factor": [1.5, 2.0, 3.0, 5.0, 8.0, 13.0],
}
YARN = {"rope_type": "yarn", "rope_theta": 10000.0, "factor": 64.0, "original_max_position_embeddings": 32}
GRANITE = {"embedding_multiplier": 3, "residual_multiplier": 0.4, "attention_multiplier": 0.1, "logits_scaling": 2}
EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
LOCAL_EXPERTS = {"num_local_experts": 6, "num_experts_per_tok": 2, "intermediate_size": 32}
MAMBA = {
    "layer_types": ["mamba", "attention"],
    "num_local_experts": 0,
    "shared_intermediate_size": 96,
    "position_embedding_type": "nope",
    "mamba_n_heads": 8,
    "mamba_d_head": 16,
    "mamba_d_state": 16,
    "mamba_chunk_size": 16,
}
GEMMA4 = {
    "num_hidden_layers": 4,
    "sliding_window": 8,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "head_dim": 16,
    "global_head_dim": 32,
    "hidden_size_per_layer_input": 32,
    "vocab_size_per_layer_input": VOCABULARY,
    "num_kv_shared_layers": 2,
    "use_double_wide_mlp": True,
    "final_logit_softcapping": 5.0,
}
DESCRIBED = {
    **PLAIN,
    **ODD_CACHES,
    "qwen2-sliding": ("qwen2", SLIDING_AND_FULL | {"use_sliding_window": True}),
    "granite": ("granite", GRANITE | {"attention_bias": True, "mlp_bias": True}),
    "granite4": (
        "granitemoehybrid",
        GRANITE
        | {
            "layer_types": ["attention"] * 2,
            "num_local_experts": 0,
            "shared_intermediate_size": 96,
            "position_embedding_type": "rope",
            "mamba_n_heads": 4,
        },
    ),
    "granite-experts": ("granitemoe", GRANITE | LOCAL_EXPERTS),
    "granite-mamba": ("granitemoehybrid", GRANITE | MAMBA),
    "granite-mamba-experts": (
        "granitemoehybrid",
        GRANITE | MAMBA | LOCAL_EXPERTS | {"mamba_n_groups": 2, "mamba_d_state": 12, "mamba_proj_bias": True},
    ),
    "mixtral": ("mixtral", LOCAL_EXPERTS),
    "ministral3": ("ministral3", {"head_dim": 16, "rope_parameters": YARN | {"llama_4_scaling_beta": 0.5}}),
    "longrope": ("phi3", {"rope_parameters": LONGROPE, "original_max_position_embeddings": 30}),
    "gemma4": ("gemma4_text", GEMMA4),
    "gemma4-experts": (
        "gemma4_text",
        GEMMA4
        | {
            "hidden_size_per_layer_input": 0,
            "num_kv_shared_layers": 0,
            "attention_k_eq_v": True,
            "num_global_key_value_heads": 1,
            "enable_moe_block": True,
            "num_experts": 6,
            "top_k_experts": 2,
            "moe_intermediate_size": 32,
        },
    ),
    "qwen3-experts": ("qwen3_moe", EXPERTS | {"head_dim": 16, "num_hidden_layers": 3, "mlp_only_layers": [1]}),
    "delta-net-experts": ("qwen3_5_moe_text", DELTA_NET | EXPERTS | {"shared_expert_intermediate_size": 64}),
    "gpt-oss": (
        "gpt_oss",
        SLIDING_AND_FULL
        | {
            "head_dim": 16,
            "num_local_experts": 6,
            "num_experts_per_tok": 2,
            "rope_parameters": YARN,
            "swiglu_limit": 2.0,
        },
    ),
}
STOCK_ONLY = {
    "gpt2": ("gpt2", {}),
    "mamba-beside-full": (
        "falcon_h1",
        {"mamba_d_ssm": 64, "mamba_n_heads": 4, "mamba_d_head": 16, "mamba_d_state": 8, "mamba_chunk_size": 8},
    ),
    "mamba": ("mamba", {"state_size": 8}),
}


def language_model(name, **changes):
    model_type, settings = (DESCRIBED | STOCK_ONLY)[name]
    torch.manual_seed(0)
    config = AutoConfig.for_model(model_type, **copy.deepcopy(COMMON | settings | changes))
    return finished(AutoModelForCausalLM.from_config(config))


def finished(model):
    for name, tensor in model.state_dict().items():
        if tensor.ndim == 1 or name.endswith("_bias"):  # biases start at zero and norms at one, which hides a lost one
            tensor += 0.1 * torch.randn_like(tensor)
        elif not tensor.any():
            tensor.normal_(std=0.2)
        if name.endswith("mamba.A_log"):  # as it starts, a state is forgotten within a token or two
            tensor -= 4
    model.generation_config.eos_token_id = None
    return model.eval()


def qwen_vl():
    rope = {"rope_type": "default", "rope_theta": 10000.0, "mrope_section": [2, 3, 3]}
    vision = {"depth": 1, "embed_dim": 32, "hidden_size": 64, "num_heads": 2, "patch_size": 2}
    config = AutoConfig.for_model(
        "qwen2_vl",
        text_config=COMMON | {"rope_parameters": rope},
        vision_config=vision | {"initializer_range": 0.2},
        image_token_id=IMAGE_TOKEN,
        video_token_id=201,
        vision_start_token_id=202,
    )
    torch.manual_seed(0)
    model = AutoModelForImageTextToText.from_config(config)
    model.generation_config.eos_token_id = None
    return model.eval()


def gemma_vl():
    """Its attention looks both ways inside a picture."""
    model_type, settings = DESCRIBED["sliding-and-full"]
    vision = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = AutoConfig.for_model(
        "gemma3",
        text_config={"model_type": model_type} | COMMON | settings,
        vision_config=vision | {"image_size": 16, "patch_size": 4},
        mm_tokens_per_image=4,
        image_token_index=IMAGE_TOKEN,
    )
    torch.manual_seed(0)
    model = AutoModelForImageTextToText.from_config(config)
    torch.nn.init.normal_(model.model.multi_modal_projector.mm_input_projection_weight)
    model.generation_config.eos_token_id = None
    return model.eval()


def words(count, seed):
    return tuple(torch.randint(3, IMAGE_TOKEN, (count,), generator=torch.Generator().manual_seed(seed)).tolist())


def with_qwen_picture(prompt, height, width, seed):
    """`prompt` followed by a picture of that many patches, and a few more words."""
    pixels = torch.randn(height * width, 24, generator=torch.Generator().manual_seed(seed))
    inputs = {"pixel_values": pixels, "image_grid_thw": torch.tensor([[1, height, width]])}
    start, count = len(prompt.token_ids) + 1, height * width // 4
    span = MediaSpan(start, start + count, hashlib.sha256(pixels.numpy().tobytes()).digest(), inputs)
    return Prompt((*prompt.token_ids, 202, *[IMAGE_TOKEN] * count, *words(5, 0)), (*prompt.spans, span))
