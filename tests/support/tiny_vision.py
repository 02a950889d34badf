"""Tiny random models that see, each with the inputs of one picture and the number of its tokens."""

import copy

import torch
from transformers import AutoConfig, AutoModelForImageTextToText

from tests.support import tiny
from triptych.types import MediaSpan, Prompt

TOWER = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
QWEN_TOWER = {"depth": 2, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "patch_size": 2}
QWEN_TOWER |= {"out_hidden_size": 64, "num_position_embeddings": 16, "initializer_range": 0.2}
QWEN_TOKENS = {"video_token_id": 201, "vision_start_token_id": 202}
AXES = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [4, 2, 2], "partial_rotary_factor": 1.0}
UNIFIED = {name: tiny.GEMMA4[name] for name in ("num_hidden_layers", "sliding_window", "layer_types", "head_dim")}
UNIFIED |= {"global_head_dim": 32, "attention_k_eq_v": True, "num_global_key_value_heads": 1}


def _pixels(*shape):
    return {"pixel_values": torch.randn(*shape, generator=torch.Generator().manual_seed(0))}


_QWEN_PICTURE = _pixels(96, 24) | {"image_grid_thw": torch.tensor([[1, 8, 12]])}
_GRID = torch.cartesian_prod(torch.arange(6), torch.arange(6))[None]
# The text model, the rest of the config, a picture's inputs, and its tokens.
MODELS = {
    "smolvlm": (
        tiny.DESCRIBED["llama"],
        {"vision_config": TOWER | {"image_size": 16, "patch_size": 4}, "scale_factor": 2, "pad_token_id": 0},
        _pixels(1, 1, 3, 16, 16),
        4,
    ),
    "gemma3": (
        tiny.DESCRIBED["sliding-and-full"],
        {"vision_config": TOWER | {"image_size": 32, "patch_size": 2}, "mm_tokens_per_image": 256},
        _pixels(1, 3, 32, 32),
        256,
    ),
    "gemma4": (
        ("gemma4_text", tiny.GEMMA4 | {"use_bidirectional_attention": "vision"}),
        {
            "vision_config": TOWER
            | {
                "num_key_value_heads": 2,
                "head_dim": 16,
                "patch_size": 2,
                "pooling_kernel_size": 2,
                "position_embedding_size": 8,
            }
        },
        _pixels(1, 36, 12) | {"image_position_ids": _GRID},
        9,
    ),
    "gemma4_unified": (
        ("gemma4_unified_text", UNIFIED),
        {"vision_config": {"patch_size": 1, "pooling_kernel_size": 2, "mm_embed_dim": 32, "output_proj_dims": 32}},
        _pixels(1, 8, 12) | {"image_position_ids": _GRID[:, :8]},
        8,
    ),
    "mistral3": (
        tiny.DESCRIBED["ministral3"],
        {"vision_config": TOWER | {"model_type": "pixtral", "image_size": 16, "patch_size": 4, "head_dim": 16}},
        _pixels(1, 3, 16, 16) | {"image_sizes": torch.tensor([[16, 16]])},
        4,
    ),
    "lfm2_vl": (
        tiny.DESCRIBED["convolution-and-full"],
        {"vision_config": TOWER | {"patch_size": 2, "num_patches": 16}, "projector_hidden_size": 32},
        _pixels(1, 16, 12)
        | {"spatial_shapes": torch.tensor([[4, 4]]), "pixel_attention_mask": torch.ones(1, 16).bool()},
        4,
    ),
    "qwen3_vl": (
        ("qwen3_vl_text", {"head_dim": 16, "rope_parameters": AXES, "num_hidden_layers": 3}),
        {"vision_config": QWEN_TOWER | {"deepstack_visual_indexes": [0, 1]}, **QWEN_TOKENS},
        _QWEN_PICTURE,
        24,
    ),
    "qwen3_5": (
        ("qwen3_5_text", tiny.DELTA_NET | {"rope_parameters": AXES}),
        {"vision_config": QWEN_TOWER, **QWEN_TOKENS},
        _QWEN_PICTURE,
        24,
    ),
    "qwen3_5_moe": (
        tiny.DESCRIBED["delta-net-experts"],
        {"vision_config": QWEN_TOWER, **QWEN_TOKENS},
        _QWEN_PICTURE,
        24,
    ),
}


def vision_model(name):
    (text_type, text), others, _, _ = copy.deepcopy(MODELS[name])
    torch.manual_seed(0)
    config = AutoConfig.for_model(name, text_config={"model_type": text_type} | tiny.COMMON | text, **others)
    config.image_token_id = tiny.IMAGE_TOKEN
    model = tiny.finished(AutoModelForImageTextToText.from_config(config))
    model.lm_head.weight.data[tiny.IMAGE_TOKEN] = 0  # so that it never writes a placeholder itself
    return model


def with_picture(name, before, after):
    *_, inputs, count = MODELS[name]
    span = MediaSpan(len(before), len(before) + count, b"a picture", inputs)
    return Prompt((*before, *[tiny.IMAGE_TOKEN] * count, *after), (span,))
