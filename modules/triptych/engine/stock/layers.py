"""Joining, splitting and copying transformers' caches, one kind of layer at a time.

Rows in a batch are padded on the left, so that every row's newest token is in the last column.
"""

import copy
from collections.abc import Iterator
from typing import Any

import torch
from transformers import PreTrainedConfig, cache_utils
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer, LinearAttentionLayer

Layer = Any  # transformers' layer classes share no base
HEADROOM = 128


class GrowingLayer(DynamicLayer):
    """A full-attention layer that appends in place, where the stock one copies itself at every token."""

    keys: torch.Tensor
    values: torch.Tensor
    _buffers: tuple[torch.Tensor, torch.Tensor] | None = None

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *args: Any, **kwargs: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        if not self.is_initialized:
            self.lazy_initialization(key_states, value_states)
        start = self.get_seq_length()
        end = start + key_states.shape[-2]
        if self._buffers is None or self._buffers[0].shape[-2] < end:
            capacity = end + end // 8 + HEADROOM
            keys, values = (
                new.new_empty(*new.shape[:-2], capacity, new.shape[-1]) for new in (key_states, value_states)
            )
            if start:
                keys[..., :start, :], values[..., :start, :] = self.keys, self.values
            self._buffers = keys, values
        keys, values = self._buffers
        keys[..., start:end, :], values[..., start:end, :] = key_states, value_states
        self.keys, self.values = keys[..., :end, :], values[..., :end, :]
        return self.keys, self.values


REWINDABLE = {GrowingLayer, cache_utils.DummyLayer}
JOINABLE = REWINDABLE | {
    DynamicSlidingWindowLayer,
    LinearAttentionLayer,
    cache_utils.LinearAttentionAndFullAttentionLayer,
    cache_utils.LinearAttentionAndSlidingWindowAttentionLayer,
}


def new_cache(config: PreTrainedConfig) -> DynamicCache:
    cache = DynamicCache(config=config)
    cache.layers = [GrowingLayer() if type(layer) is DynamicLayer else layer for layer in cache.layers]
    return cache


def is_made_of(cache: Any, kinds: set[Any]) -> bool:
    return type(cache) is DynamicCache and bool(cache.layers) and all(type(layer) in kinds for layer in cache.layers)


def join(caches: list[DynamicCache], width: int) -> DynamicCache:
    """One cache with a row for each, as if all had read `width` tokens."""
    joined = copy.copy(caches[0])
    joined.layers = [_join_layers(layers, width) for layers in zip(*(cache.layers for cache in caches), strict=True)]
    return joined


def extract(cache: DynamicCache, row: int, length: int) -> DynamicCache:
    """A copy of one row, which has read `length` tokens."""
    alone = copy.copy(cache)
    alone.layers = [_extract_layer(layer, row, length) for layer in cache.layers]
    return alone


def first_tokens(cache: DynamicCache, length: int) -> DynamicCache:
    """A copy of the start of a cache whose layers are all `REWINDABLE`."""
    start = copy.copy(cache)
    start.layers = [_blank_copy(layer, length) for layer in cache.layers]
    for layer in filter(_holds_keys, start.layers):
        layer.keys, layer.values = layer.keys[..., :length, :].clone(), layer.values[..., :length, :].clone()
    return start


def size_in_bytes(cache: Any) -> int:
    storages = (tensor.untyped_storage() for tensor in _tensors(cache))
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())


def growing_bytes(cache: Any) -> tuple[int, int]:
    """What the layers that grow with every token use, and what they hold."""
    growing = [each for each in getattr(cache, "layers", ()) if _holds_keys(each) and not each.is_sliding]
    tensors = [tensor for layer in growing for tensor in (layer.keys, layer.values)]
    return sum(tensor.nbytes for tensor in tensors), size_in_bytes(tensors)


def _tensors(value: Any, depth: int = 6) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif depth and not isinstance(value, type):
        children = value if isinstance(value, list | tuple | dict) else getattr(value, "__dict__", ())
        for child in children.values() if isinstance(children, dict) else children:
            yield from _tensors(child, depth - 1)


def _holds_keys(layer: Layer) -> bool:
    return isinstance(layer, DynamicLayer) and layer.is_initialized


def _recurrent_slots(layer: Layer) -> Iterator[tuple[str, int]]:
    if isinstance(layer, LinearAttentionLayer):
        for name in ("conv_states", "recurrent_states"):
            yield from ((name, slot) for slot, state in getattr(layer, name).items() if state is not None)


def _blank_copy(layer: Layer, length: int) -> Layer:
    """A layer with its own bookkeeping, set to `length` tokens, whose tensors the caller replaces."""
    blank = copy.copy(layer)
    vars(blank).update({name: dict(value) for name, value in vars(layer).items() if isinstance(value, dict)})
    if isinstance(blank, GrowingLayer):
        blank._buffers = None
    if isinstance(blank, DynamicSlidingWindowLayer):
        blank.cumulative_length = length
    if isinstance(blank, LinearAttentionLayer):
        blank.cumulative_length_linear = torch.full_like(blank.cumulative_length_linear, length)
    return blank


def _join_layers(layers: tuple[Layer, ...], width: int) -> Layer:
    joined = _blank_copy(layers[0], width)
    if _holds_keys(joined):
        kept = max(layer.keys.shape[-2] for layer in layers)
        for name in ("keys", "values"):
            rows = [getattr(layer, name) for layer in layers]
            padded = [torch.nn.functional.pad(row, (0, 0, kept - row.shape[-2], 0)) for row in rows]
            setattr(joined, name, torch.cat(padded))
    for name, slot in _recurrent_slots(joined):
        getattr(joined, name)[slot] = torch.cat([getattr(layer, name)[slot] for layer in layers])
    return joined


def _extract_layer(layer: Layer, row: int, length: int) -> Layer:
    alone = _blank_copy(layer, length)
    if _holds_keys(layer):
        alone.keys = layer.keys[row : row + 1, ..., -length:, :].clone()
        alone.values = layer.values[row : row + 1, ..., -length:, :].clone()
    for name, slot in _recurrent_slots(layer):
        getattr(alone, name)[slot] = getattr(layer, name)[slot][row : row + 1].clone()
    return alone
