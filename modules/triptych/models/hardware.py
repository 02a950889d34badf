"""What this machine has, as far as a container allows it to be used."""

import functools
import math
import os
from contextlib import suppress
from importlib.util import find_spec

import numpy as np
import psutil
import torch

from triptych.concurrency.threads import outcome, start_daemon
from triptych.errors import ModelLoadError
from triptych.models import allocator, cgroups
from triptych.models.build_lock import BuildLock
from triptych.settings import on_zerogpu

OVERFLOWING = ("gemma2", "gemma3", "glm4", "t5", "mt5")  # whose activations pass float16's largest number
HAS_TRITON = find_spec("triton") is not None
building = BuildLock()


def choose_device(setting: str) -> torch.device:
    if on_zerogpu():
        import spaces  # noqa: F401  It makes torch report a GPU, and must come before any use of one.
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    device = torch.device(next(kind for kind, there in available.items() if there) if setting == "auto" else setting)
    if not available[device.type] or (
        device.type == "cuda" and device.index and device.index >= torch.cuda.device_count()
    ):
        raise ModelLoadError(f"--device {setting} was asked for, but torch finds no such device here.")
    return device


def choose_dtype(setting: str, device: torch.device, model_type: str = "") -> torch.dtype:
    """On the CPU, float16 is only how matrices are stored: the arithmetic is float32.

    `model_type` is for a model that runs on transformers' own code. An older GPU has bfloat16 too, if slowly.
    """
    if setting != "auto":
        return getattr(torch, setting)
    if device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8:
        return torch.bfloat16
    return torch.bfloat16 if device.type != "cpu" and model_type.startswith(OVERFLOWING) else torch.float16


def runs_quantized(device: torch.device) -> bool:
    """Whether there are kernels for quantized weights. ZeroGPU has only the stock runner."""
    return device.type == "cpu" or (device.type == "cuda" and HAS_TRITON and not on_zerogpu())


def pinned(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """A copy from any other memory may wait for the GPU's work to end."""
    return torch.from_numpy(array).pin_memory() if device.type == "cuda" else torch.from_numpy(array)


def upload(array: np.ndarray, device: torch.device) -> torch.Tensor:
    return pinned(array, device).to(device, non_blocking=device.type == "cuda")


def multiplies_bfloat16() -> bool:
    """Whether this CPU does so faster than float32. Intel's does only with its matrix unit."""
    has = torch.cpu.get_capabilities()
    return bool(has.get("amx_bf16") or (has.get("avx512_bf16") and has.get("sse4a")))  # the last is AMD's alone


def total_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return int(min(psutil.virtual_memory().total, cgroups.most_bytes()))


def limit_threads() -> None:
    """For each of our threads that computes: torch counts the host's cores, even in a container that may use two."""
    if (allowed := allowed_cores()) < (usual := torch.get_num_threads()):
        torch.set_num_threads(allowed)
        if not allocator.is_own_process():
            # That set this thread's count, and the one that every other starts with. The second is the host's.
            outcome(start_daemon(functools.partial(torch.set_num_threads, usual), "triptych-threads"))


def allowed_cores() -> int:
    cores = [float(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)]
    with suppress(KeyError, ValueError):
        cores.append(float(os.environ["CPU_CORES"]))  # a Space's true share
    return max(1, math.floor(min(*cores, cgroups.most_cores())))
