"""Where each of transformers' tensors lies in a GGUF file, and what llama.cpp's converter did to it on the way."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace

import gguf
import numpy as np
import torch
from transformers import PreTrainedConfig

from triptych.models.gguf.header import GgufError, Header, StoredTensor

Shapes = dict[str, tuple[int, ...]]
# Their RoPE turns neighbours, where transformers turns halves.
PAIRED_ROTATION = ("llama", "mistral3", "smollm3", "granite", "granitehybrid", "granitemoe")
OFFSET_NORMS = ("gemma3", "qwen35", "qwen35moe")
# Within a layer, the names that the gguf package's table lacks or gives to another tensor.
OWN_NAMES = {
    "self_attn.sinks": "attn_sinks.weight",
    "linear_attn.A_log": "ssm_a",
    "linear_attn.dt_bias": "ssm_dt.bias",
    "mamba.A_log": "ssm_a",
    "mamba.dt_bias": "ssm_dt.bias",
    "block_sparse_moe.router.weight": "ffn_gate_inp.weight",
    "layer_scalar": "layer_output_scale.weight",
    "router.scale": "ffn_gate_inp.scale",
    "router.per_expert_scale": "ffn_down_exps.scale",
}
STACK = re.compile(r"(?:mlp\.|block_sparse_moe\.)?experts\.(gate_up|down)_proj(_bias)?")
SHARED_MLP = {"shared_mlp.input_linear.weight": ("gate", "up"), "shared_mlp.output_linear.weight": ("down",)}
# Matrices that a file may hold as one, end to end.
JOINED = {
    "attn_qkv": ("attn_q", "attn_k", "attn_v"),
    "attn_qkv_gate": ("attn_qkv", "attn_gate"),
    "ssm_beta_alpha": ("ssm_beta", "ssm_alpha"),
}
NEEDLESS = re.compile(r"rope_\w+\.weight|blk\.\d+\.attn_(k|v|k_norm)\.weight")  # the second: where keys are shared


@dataclass(frozen=True)
class Place:
    """`tensors` may be gates and ups, whose rows follow each other: in each expert, for a stack of experts."""

    tensors: tuple[StoredTensor, ...]
    axis: int  # along which they are joined
    rows: np.ndarray | None = None  # for each of transformers', the file's
    columns: np.ndarray | None = None
    transposed: bool = False
    undo: Callable[[torch.Tensor], torch.Tensor] | None = None


def place_all(file: Header, config: PreTrainedConfig, shapes: Shapes) -> dict[str, Place]:
    """`shapes` are transformers', with the decoder's names counted from it. Every tensor must find its match."""
    architecture = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == file.architecture)
    table = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
    names = {name: _stored_names(name, table, file) for name in shapes}
    tensors = _taken_apart(file, {stored[0]: shapes[name] for name, stored in names.items()})
    places = {}
    for name, stored in names.items():
        if missing := [each for each in stored if each not in tensors]:
            raise GgufError(f"has no tensor {missing[0]}")
        as_stored = Place(tuple(map(tensors.pop, stored)), axis=1 if ".experts." in name else 0)
        place = places[name] = _place(name, as_stored, file.architecture, config)
        if [size for size in _shape_of(place) if size != 1] != [size for size in shapes[name] if size != 1]:
            raise GgufError(f"has {stored[0]} in the shape {_shape_of(place)}, but its metadata imply {shapes[name]}")
    drafting = tuple(f"blk.{index}." for index in range(config.num_hidden_layers, file["block_count"]))
    if extra := [name for name in tensors if not (NEEDLESS.fullmatch(name) or name.startswith(drafting))]:
        raise GgufError(f"has a tensor {extra[0]}, for which a {config.model_type} model has no place")
    return places


def _stored_names(name: str, table: gguf.TensorNameMap, file: Header) -> list[str]:
    if in_layer := re.fullmatch(r"layers\.(\d+)\.(.*)", name):
        layer, own = f"blk.{in_layer[1]}", in_layer[2]
        if own in OWN_NAMES:
            return [f"{layer}.{OWN_NAMES[own]}"]
        if stack := STACK.fullmatch(own):
            form = f"{layer}.ffn_{{}}_exps.{'bias' if stack[2] else 'weight'}".format
            return [form(stack[1])] if form(stack[1]) in file.tensors else list(map(form, stack[1].split("_")))
        if own in SHARED_MLP:
            suffix = "_shexp" if file.get("expert_count") else ""
            return [f"{layer}.ffn_{part}{suffix}.weight" for part in SHARED_MLP[own]]
        if own == "post_attention_layernorm.weight" and f"{layer}.post_attention_norm.weight" in file.tensors:
            return [f"{layer}.post_attention_norm.weight"]
    return [table.get_name(f"model.{name}", (".weight", ".bias")) or table.get_name(name, (".weight", ".bias")) or name]


def _taken_apart(file: Header, wanted: Shapes) -> dict[str, StoredTensor]:
    tensors = dict(file.tensors)
    for name, whole in file.tensors.items():
        if name in wanted or not (found := re.fullmatch(rf"(blk\.\d+)\.({'|'.join(JOINED)})\.(\w+)", name)):
            continue
        parts = [f"{found[1]}.{part}.{found[3]}" for part in JOINED[found[2]]]
        if all(part in wanted for part in parts) and sum(wanted[part][0] for part in parts) == whole.shape[0]:
            start = tensors.pop(name).start
            for part in parts:
                tensors[part] = replace(whole, start=start, shape=(wanted[part][0], *whole.shape[1:]))
                start += tensors[part].nbytes
    return tensors


def _place(name: str, place: Place, architecture: str, config: PreTrainedConfig) -> Place:
    shape = place.tensors[0].shape
    if architecture in PAIRED_ROTATION and re.search(r"\.[qk]_proj\.", name):
        return replace(place, rows=_swapped(shape[0], config.head_dim // 2, 2))
    if architecture in OFFSET_NORMS and name.endswith("norm.weight") and ".linear_attn." not in name:
        return replace(place, undo=lambda weight: weight.float() - 1)
    if architecture == "gpt-oss" and ".experts." in name:
        width = config.intermediate_size
        rows = _swapped(2 * width, 2, width) if "gate_up" in name else None
        return replace(place, rows=rows, transposed=len(shape) == 3)
    if ".linear_attn." in name and ".norm." not in name:
        return _in_delta_rule(name, place, config)
    if name.endswith("mamba.A_log"):
        return replace(place, undo=_log_of_decay)
    if name.endswith("mamba.norm.weight"):  # stored as [groups, width]
        return replace(place, tensors=(replace(place.tensors[0], shape=(math.prod(shape),)),))
    return place


def _log_of_decay(decay: torch.Tensor) -> torch.Tensor:
    return decay.float().neg().log()


def _in_delta_rule(name: str, place: Place, config: PreTrainedConfig) -> Place:
    """A file lists the first value head of each key head, then the second of each; transformers keeps them together."""
    values, keys, count = config.linear_num_value_heads, config.linear_num_key_heads, place.tensors[0].shape[0]
    heads, size = _swapped(values, values // keys, keys), config.linear_value_head_dim
    order = (heads[:, None] * size + np.arange(size)).ravel()
    if name.endswith("A_log"):
        return replace(place, rows=heads, undo=_log_of_decay)
    if name.endswith(("dt_bias", "in_proj_a.weight", "in_proj_b.weight")):
        return replace(place, rows=heads)
    if name.endswith("out_proj.weight"):
        return replace(place, columns=order)
    before = count - len(order)  # queries and keys, where it has them
    return replace(place, rows=np.concatenate([np.arange(before), before + order]))


def _swapped(count: int, outer: int, inner: int) -> np.ndarray:
    """The order that reads each stored [outer, inner] as [inner, outer]."""
    return np.arange(count - count % (outer * inner)).reshape(-1, outer, inner).swapaxes(1, 2).ravel()


def _shape_of(place: Place) -> tuple[int, ...]:
    first = place.tensors[0].shape
    if any(each.shape != first for each in place.tensors):
        return ()
    shape = tuple(size * len(place.tensors) if axis == place.axis else size for axis, size in enumerate(first))
    return (shape[0], shape[2], shape[1]) if place.transposed else shape
