"""What tells one model's blocks on disk from another's: everything that could change a bit of a page."""

import hashlib
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

import numpy as np
import PIL
import torch

import triptych
from triptych.engine.agreement import read
from triptych.engine.kv.paged import PagedCache
from triptych.engine.runner import Runner
from triptych.engine.source_digest import digest_of_code

LIBRARIES = ("torch", "transformers", "numba")
PROBE_TOKENS = 8


def identity_of(runner: Runner, files: Iterable[Path], quantization: str) -> bytes:
    """`files` are the model's weights and configs, which are not read. Call it before the engine starts."""
    assert isinstance(runner.cache, PagedCache)
    stamps = [(path.name, (facts := path.stat()).st_size, facts.st_mtime_ns, facts.st_ctime_ns) for path in files]
    device = torch.cuda.get_device_name(runner.device) if runner.device.type == "cuda" else runner.device.type
    code = digest_of_code(Path(triptych.__file__).parent), PIL.__version__, [*map(version, LIBRARIES)]
    described = repr((sorted(stamps), quantization, device, code, runner.cache.layout.layers))
    return hashlib.sha256(described.encode() + _probe(runner)).digest()


@torch.inference_mode()
def _probe(runner: Runner) -> bytes:
    """A few tokens' logits stand for what no list could name, such as the instructions that the kernels chose."""
    state = runner.cache.new_state()
    try:
        tokens = np.linspace(1, runner.vocabulary // 2, PROBE_TOKENS).astype(np.int64)
        return read(runner, [(state, tokens)])[-1].cpu().numpy().tobytes()
    finally:
        runner.cache.free(state)
