"""The one account of memory: each model's weights, KV cache and workspace, and the context that those leave it.

Weights are counted before they download, from their shapes. A KV cache and a workspace count as far as they are
really held: on a GPU's fused runner in full from the start, and elsewhere as they fill.
"""

import logging
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Protocol

import torch
from torch import nn

from triptych.engine.families.description import UnsupportedError
from triptych.engine.families.known import describe
from triptych.engine.graph.inventory import inventory
from triptych.engine.graph.lowering import lower
from triptych.engine.kv.cache import CacheBudget
from triptych.engine.runner import Runner
from triptych.errors import BusyError, InvalidRequestError, ModelLoadError
from triptych.models import hardware
from triptych.models.hub import Loading
from triptych.models.packed_linear import kernel_works
from triptych.models.tensors.source import ModuleSource, decoder_prefix
from triptych.models.weights import Outline
from triptych.settings import Settings, on_zerogpu

logger = logging.getLogger(__name__)

QUANTIZED = ("int8", "int4")
BITSANDBYTES = {"bnb-8bit": 1.0, "bnb-4bit": 0.55}  # bytes a weight
WEIGHTS_SHARE = 0.75  # of the device
GPU_CACHE_SHARE = 0.4  # of the free memory: it is allocated at once, and must leave room for models that load later
DRAFT_CACHE_SHARE = 0.25  # of the main model's
CPU_PREFIX_CACHE_BYTES = 2 * 10**9


class Resident(Protocol):
    """A model that is loaded, or has been admitted and is loading."""

    nbytes: int  # of its weights

    @property
    def working_bytes(self) -> int:
        """Its KV cache and workspace."""


@dataclass(frozen=True)
class Budget:
    """Two limits on all models together, in bytes."""

    weights: float
    total: float  # for weights, KV caches and workspaces

    @classmethod
    def of(cls, settings: Settings) -> "Budget":
        """An owner who allows more weights than the device holds counts on swap, and so has no second limit."""
        weights, total = weights_budget(settings), _device_bytes(settings)
        return cls(weights, total if weights <= total else math.inf)

    def require_fit(self, name: str, nbytes: int, smaller: Mapping[str, int]) -> None:
        """Refuses weights that would not fit even alone. `smaller` has their size under other choices."""
        if nbytes > self.weights:
            advice = "Choose a smaller model"
            if fitting := [(size, choice) for choice, size in smaller.items() if size <= self.weights]:
                size, choice = max(fitting)
                advice = f"Use {choice}, which needs {size / 1e9:.2f} GB"
            message = f"{self._in_words(name, nbytes)}. {advice}, or raise --memory-budget-gb."
            raise InvalidRequestError(message, param="model")

    def has_room(self, nbytes: int, beside: Sequence[Resident]) -> bool:
        """For more weights, and for the least KV cache and workspace that they could run with."""
        if sum(each.nbytes for each in beside) + nbytes > self.weights:
            return False
        headroom = min(0.2 * nbytes, 0.05 * self.total)
        return not any(each.working_bytes for each in beside) or nbytes + headroom <= self.spare(beside)

    def spare(self, residents: Sequence[Resident]) -> float:
        return self.total - sum(each.nbytes + each.working_bytes for each in residents)

    def busy(self, name: str, nbytes: int, beside: Sequence[Resident]) -> BusyError:
        """Why there is no room."""
        if sum(each.nbytes for each in beside) + nbytes > self.weights:
            sizes = self._in_words(name, nbytes)
            return BusyError(f"{sizes}, too much of which is taken by models in use. Try again shortly.")
        return BusyError(
            f"{name} needs {nbytes / 1e9:.2f} GB and a cache, but models in use and their caches leave only "
            f"{max(0, self.spare(beside)) / 1e9:.2f} GB of the device. Try again shortly, or lower --cache-gb."
        )

    def _in_words(self, name: str, nbytes: int) -> str:
        return f"{name} needs {nbytes / 1e9:.2f} GB, and the memory budget is {self.weights / 1e9:.2f} GB"


def weights_budget(settings: Settings) -> float:
    return settings.memory_budget_gb * 1e9 if settings.memory_budget_gb else WEIGHTS_SHARE * _device_bytes(settings)


def _device_bytes(settings: Settings) -> float:
    """With a device map, accelerate decides what fits."""
    if settings.device_map or on_zerogpu():
        return math.inf
    return hardware.total_memory(hardware.choose_device(settings.device))


# The KV cache and the workspace.


def cache_budget(device: torch.device, total: float | None, kept: float | None, spare: float = math.inf) -> CacheBudget:
    """None is the default. `spare` is what the account leaves: memory that looks free may be a loading model's."""
    if not total and device.type == "cuda":
        torch.cuda.empty_cache()
        total = int(GPU_CACHE_SHARE * max(0, min(spare, torch.cuda.mem_get_info(device)[0])))
    elif not total:
        total = hardware.total_memory(device) // (4 if device.type == "cpu" else 8)
    usual = min(total, CPU_PREFIX_CACHE_BYTES) if device.type == "cpu" else total
    return CacheBudget(total, usual if kept is None else kept)


def working_bytes(runner: Runner) -> int:
    """Any thread may ask."""
    return runner.cache.allocated + runner.workspace_bytes


def usable_context(name: str, context: int, held: int, budget: CacheBudget) -> int:
    """No more than the tokens `held` by its cache, so that every limit on a request is known before any work."""
    cache = f"a cache of {budget.total / 1e9:.3g} GB"
    if held < 2:
        raise ModelLoadError(f"{name} cannot run in {cache}, which holds no prompt. Raise --cache-gb.")
    if held < context:
        logger.info("%s has a context of %d tokens, as much as %s holds. --cache-gb sets that.", name, held, cache)
    return min(held, context)


# The weights, as they will be served.


def admit(loading: Loading, outline: Outline) -> None:
    """Makes room, or has the refusal name a quantization that would fit."""
    choices = (QUANTIZED if hardware.runs_quantized(outline.device) else BITSANDBYTES) if outline.quantizable else ()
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
    recipe, uses = Recipe(precision, source), inventory(lower(decoder, source.shapes))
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
