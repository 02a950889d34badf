"""Tiny random models of the architectures that the engine must get right."""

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
FUSED = {
    "llama": ("llama", {}),
    "llama-biased": ("llama", {"attention_bias": True, "mlp_bias": True, "rope_parameters": LLAMA3_ROPE}),
    "mistral": ("mistral", {"sliding_window": None, "num_key_value_heads": 4, "head_dim": 48}),
    "qwen2": ("qwen2", {"tie_word_embeddings": True, "num_key_value_heads": 1}),
    "qwen3": ("qwen3", {"head_dim": 32}),
}
STOCK_ONLY = {
    "gpt2": ("gpt2", {}),
    "sliding": ("mistral", {"sliding_window": 8}),
    "sliding-and-full": (
        "gemma3_text",
        {"sliding_window": 8, "head_dim": 16, "layer_types": ["sliding_attention", "full_attention"]},
    ),
    "convolution-and-full": ("lfm2", {"layer_types": ["conv", "full_attention"]}),
    "delta-net-and-full": (
        "qwen3_5_text",
        {
            "layer_types": ["linear_attention", "full_attention"],
            "head_dim": 16,
            "linear_key_head_dim": 16,
            "linear_value_head_dim": 16,
            "linear_num_key_heads": 2,
            "linear_num_value_heads": 4,
        },
    ),
    "mamba-beside-full": (
        "falcon_h1",
        {"mamba_d_ssm": 64, "mamba_n_heads": 4, "mamba_d_head": 16, "mamba_d_state": 8, "mamba_chunk_size": 8},
    ),
    "mamba": ("mamba", {"state_size": 8}),
}


def language_model(name, **changes):
    model_type, settings = (FUSED | STOCK_ONLY)[name]
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **COMMON | settings | changes))
    for parameter in model.parameters():
        if parameter.ndim == 1:  # biases start at zero and norms at one, which would hide a missing one
            parameter.data += 0.1 * torch.randn_like(parameter)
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
    model_type, settings = STOCK_ONLY["sliding-and-full"]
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
