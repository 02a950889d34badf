"""How one of transformers' caches grows with its sequence, so that its size is known before the tokens are read."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from transformers import PreTrainedConfig
from transformers.cache_utils import DynamicLayer

from triptych.engine.stock import layers

LONGEST_CHUNK = 2048  # a window's layer holds on to all of the chunk that it last read


@dataclass(frozen=True)
class Growth:
    fixed_bytes: int = 0
    attention: tuple[tuple[int, int], ...] = ()  # each layer's bytes a token, and the most tokens that it holds, or 0

    @classmethod
    def measured(cls, past: Any, chunk: int) -> Growth:
        """From a cache that has read a few tokens."""
        own = [each for each in getattr(past, "layers", ()) if isinstance(each, DynamicLayer) and each.is_initialized]
        own = [each for each in own if each.keys.numel()]
        fixed = layers.size_in_bytes(past) - layers.size_in_bytes([(each.keys, each.values) for each in own])
        windows = (each.sliding_window + chunk if each.is_sliding else 0 for each in own)
        sizes = ((each.keys.nbytes + each.values.nbytes) // each.keys.shape[-2] for each in own)
        return cls(fixed, tuple(zip(sizes, windows, strict=True)))

    @classmethod
    def expected(cls, config: PreTrainedConfig, dtype: torch.dtype) -> Growth:
        """For a model that cannot be run yet. Recurrent states are small, and left out."""
        text, attention = config.get_text_config(decoder=True), []
        for index, layer in enumerate(layers.new_cache(config).layers if hasattr(text, "num_hidden_layers") else ()):
            own = text.per_layer_config[index] if text.is_heterogeneous else text  # Gemma 4's heads differ by layer
            if isinstance(layer, DynamicLayer) and (heads := getattr(own, "num_attention_heads", 0)):
                width = getattr(own, "head_dim", None) or getattr(own, "hidden_size", 0) // heads
                size = 2 * (getattr(own, "num_key_value_heads", None) or heads) * width * dtype.itemsize
                attention.append((size, layer.sliding_window + LONGEST_CHUNK if layer.is_sliding else 0))
        return cls(0, tuple(attention))

    def most_bytes(self, length: int) -> int:
        held = length + length // 8 + layers.HEADROOM  # as a `GrowingLayer` allocates
        return self.fixed_bytes + sum(size * (min(length, most) if most else held) for size, most in self.attention)
