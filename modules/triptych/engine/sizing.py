"""How much memory a model's weights will take as they are served, from shapes alone."""

import math
from contextlib import suppress
from dataclasses import replace

import torch
from torch import nn

from triptych.engine.families.description import UnsupportedError
from triptych.engine.families.known import describe
from triptych.engine.graph.inventory import inventory
from triptych.engine.graph.lowering import lower
from triptych.engine.select import QUANTIZED
from triptych.models.hardware import runs_quantized
from triptych.models.hub import Loading
from triptych.models.packed_linear import kernel_works
from triptych.models.tensors.source import ModuleSource, decoder_prefix
from triptych.models.weights import Outline

BITSANDBYTES = {"bnb-8bit": 1.0, "bnb-4bit": 0.55}  # bytes a weight


def admit(loading: Loading, outline: Outline) -> None:
    """Makes room, or has the refusal name a quantization that would fit."""
    choices = (QUANTIZED if runs_quantized(outline.device) else BITSANDBYTES) if outline.quantizable else ()
    nbytes = served_bytes(outline)
    others = {f"--quantization {each}": served_bytes(replace(outline, quantization=each)) for each in choices}
    loading.admit(nbytes, {choice: size for choice, size in others.items() if size < nbytes})


def can_quantize(outline: Outline) -> bool:
    """To int8 and int4, as far as its config tells."""
    with suppress(UnsupportedError):
        return outline.quantizable and not outline.stock_only and bool(_fused(replace(outline, quantization="int8")))
    return False


def served_bytes(outline: Outline) -> int:
    is_fused = not (outline.stock_only or outline.quantization in BITSANDBYTES)
    if is_fused and (
        outline.device.type != "cpu" or outline.quantization in QUANTIZED or outline.dtype != torch.bfloat16
    ):
        with suppress(UnsupportedError):
            return int(_fused(outline))
    return int(sum(_as_modules(outline).values()))


def _fused(outline: Outline) -> float:
    from triptych.engine.quantizing import Recipe

    model, source, decoder = outline.skeleton, ModuleSource(outline.skeleton), describe(outline.skeleton.config)
    precision = outline.quantization if outline.quantization in QUANTIZED else str(outline.dtype).removeprefix("torch.")
    recipe, uses = Recipe(precision, decoder, source), inventory(lower(decoder, source.shapes))
    if any(use.name not in source.shapes for use in uses):
        raise UnsupportedError
    formats = {use.name: outline.format_of(use.name) or recipe.format_for(use) for use in uses}
    packed = sum(math.prod(source.shapes[name]) * stored.bits_a_weight / 8 for name, stored in formats.items())
    prefix, unused = decoder_prefix(model), {"lm_head.weight", *formats}
    rest = {name.removeprefix(prefix): size for name, size in _as_modules(outline).items()}
    return packed + sum(size for name, size in rest.items() if name not in unused)


def _as_modules(outline: Outline) -> dict[str, float]:
    """Each parameter's bytes in transformers' own model. On the CPU, only linear layers are narrower than float32."""
    model, on_cpu, narrow = outline.skeleton, outline.device.type == "cpu", BITSANDBYTES.get(outline.quantization)
    usual = 4 if on_cpu and (narrow or outline.dtype != torch.bfloat16) else outline.dtype.itemsize
    sizes: dict[str, float] = {name: usual * each.numel() for name, each in model.named_parameters()}
    packs = on_cpu and outline.dtype == torch.float16 and not narrow and kernel_works()
    for name, module in model.named_modules():
        if type(module) is nn.Linear and (packs or (narrow and module is not model.get_output_embeddings())):
            sizes[f"{name}.weight"] = (narrow or 2) * module.weight.numel()  # a tied head gets a copy of its own
    return sizes
