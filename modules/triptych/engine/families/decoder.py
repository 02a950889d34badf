"""A dense Llama-shaped decoder, read out of a transformers model."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from transformers import PreTrainedModel

from triptych.engine.runner import Feed
from triptych.types import MediaSpan

TEXT_MODELS = ("llama", "mistral", "qwen2", "qwen3")
VISION_MODELS = ("idefics3", "smolvlm")  # their pictures enter only as input embeddings
ENCODED_TILES_KEPT = 128
FIXED_ROPE = ("default", "linear", "llama3", "yarn")


class UnsupportedError(Exception):
    """The fused runners do not implement all of this model; the message says which part."""


@dataclass(frozen=True)
class Shape:
    layers: int
    hidden: int
    intermediate: int
    heads: int
    kv_heads: int
    head_dim: int
    vocabulary: int
    context: int
    epsilon: float


@dataclass(frozen=True)
class Block:
    """Linear layers that read the same input are listed together, to be run as one product."""

    attention_norm: torch.Tensor
    qkv: list[nn.Linear]
    query_norm: torch.Tensor | None
    key_norm: torch.Tensor | None
    output: list[nn.Linear]
    mlp_norm: torch.Tensor
    gate_up: list[nn.Linear]
    down: list[nn.Linear]


class Decoder:
    def __init__(self, model: PreTrainedModel) -> None:
        _require_support(model)
        config = model.config.get_text_config()
        self.model: Any = model
        self.stack: Any = getattr(model.base_model, "text_model", model.base_model)
        self.shape = Shape(
            layers=len(self.stack.layers),
            hidden=config.hidden_size,
            intermediate=config.intermediate_size,
            heads=config.num_attention_heads,
            kv_heads=config.num_key_value_heads,
            head_dim=self.stack.layers[0].self_attn.head_dim,
            vocabulary=self.model.lm_head.out_features,
            context=config.max_position_embeddings,
            epsilon=config.rms_norm_eps,
        )
        self._encoded: dict[bytes, torch.Tensor] = {}  # least recently used first
        self.frequencies: torch.Tensor = self.stack.rotary_emb.inv_freq.float()
        self.rotary_scale: float = self.stack.rotary_emb.attention_scaling

    @property
    def blocks(self) -> list[Block]:
        return [
            Block(
                attention_norm=layer.input_layernorm.weight,
                qkv=[attention.q_proj, attention.k_proj, attention.v_proj],
                query_norm=attention.q_norm.weight if hasattr(attention, "q_norm") else None,
                key_norm=attention.k_norm.weight if hasattr(attention, "k_norm") else None,
                output=[attention.o_proj],
                mlp_norm=layer.post_attention_layernorm.weight,
                gate_up=[layer.mlp.gate_proj, layer.mlp.up_proj],
                down=[layer.mlp.down_proj],
            )
            for layer in self.stack.layers
            for attention in [layer.self_attn]
        ]

    def paint_images(self, feeds: list[Feed], embeddings: torch.Tensor) -> None:
        """Encode the pictures in `feeds` and write them over their placeholders' rows."""
        row = 0
        for feed in feeds:
            if image := feed.span:
                features = self._encode(image, embeddings.device)
                slots = (feed.tokens == self.model.config.image_token_id).nonzero()[0] + row
                embeddings[slots] = features.reshape(-1, self.shape.hidden).to(embeddings.dtype)
            row += len(feed.tokens)

    def _encode(self, image: MediaSpan, device: torch.device) -> torch.Tensor:
        """Kept apart from the prefix cache, which misses once anything before the picture changes."""
        features = self._encoded.pop(image.digest, None)
        if features is None:
            inputs = {name: value.to(device) for name, value in image.inputs.items()}
            features = torch.cat(list(self.model.get_image_features(**inputs, return_dict=True).pooler_output))
        self._encoded[image.digest] = features
        if len(self._encoded) > ENCODED_TILES_KEPT:
            del self._encoded[next(iter(self._encoded))]
        return features

    def release_weights(self) -> None:
        """Drop the text weights, once a runner has its own copy. The vision tower stays."""
        self.stack.layers = nn.ModuleList()
        self.stack.embed_tokens = self.stack.norm = self.model.lm_head = None


def _require_support(model: PreTrainedModel) -> None:
    config = model.config.get_text_config()
    if config.model_type not in TEXT_MODELS or model.config.model_type not in (config.model_type, *VISION_MODELS):
        raise UnsupportedError(f"the {model.config.model_type} architecture is not Llama-shaped")
    if not type(model).__module__.startswith("transformers.models."):
        raise UnsupportedError("the model brings its own code")
    if config.hidden_act != "silu":
        raise UnsupportedError(f"its activation is {config.hidden_act}")
    if config.rope_parameters["rope_type"] not in FIXED_ROPE:
        raise UnsupportedError(f"its rotary positions are of the {config.rope_parameters['rope_type']} kind")
    window = getattr(config, "sliding_window", None)
    if window is not None and window < config.max_position_embeddings:
        raise UnsupportedError("it attends through a sliding window")
    if any(name.endswith("_proj") and type(module) is not nn.Linear for name, module in model.named_modules()):
        raise UnsupportedError("its linear layers are quantized or adapted")
    if len({parameter.device for parameter in model.parameters()}) > 1:
        raise UnsupportedError("it is spread over several devices")
