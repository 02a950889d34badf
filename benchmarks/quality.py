"""How far the CPU runner's distributions are from transformers' float32, over prose and code.

python benchmarks/quality.py MODEL int8 int4 peer-Q4_K_M.gguf
"""

import inspect
import sys
import textwrap
from pydoc_data.topics import topics
from types import SimpleNamespace

import numpy as np
import torch

from triptych.engine.agreement import read
from triptych.engine.reference import Reference
from triptych.engine.select import RunnerOptions, select_runner
from triptych.models import language_model
from triptych.models.names import Source
from triptych.settings import read_settings

QUIETLY = SimpleNamespace(report=lambda *_, **__: None, admit=lambda *_, **__: None)


def load(name: str) -> language_model.LanguageModel:
    return language_model.load(
        Source.of(name, trusted=True), read_settings(device="cpu"), False, QUIETLY, QUIETLY.admit
    )


def _divergence(expected: torch.Tensor, actual: torch.Tensor) -> float:
    logs = [row.double().log_softmax(0) for row in (actual, expected)]
    return float(torch.nn.functional.kl_div(*logs, reduction="sum", log_target=True))


@torch.inference_mode()
def mean_kl(model: str, variants: list[str], tokens: int = 2000) -> dict[str, tuple[float, int]]:
    """For each quantization or GGUF file: its mean KL, and the bytes of its weights as served."""
    loaded = load(model)
    stored = loaded.take_weights()
    sources = (topics["objects"] + topics["execmodel"], inspect.getsource(textwrap.TextWrapper)[2000:])
    texts = [np.array(loaded.tokenizer.encode(source, verbose=False)[: tokens // 2]) for source in sources]
    reference = Reference(stored.model_class, stored.config, stored.open_tensors(), stored.device)
    expected = torch.cat([reference.logits(input_ids=torch.tensor(text[None])) for text in texts]).log_softmax(-1)
    results = {}
    for variant in variants:
        weights = load(variant).take_weights() if variant.endswith(".gguf") else stored
        runner = select_runner(weights, RunnerOptions(variant if variant.startswith("int") else "float16"))
        ours = torch.cat([read(runner, [(runner.cache.new_state(), text)]) for text in texts])
        divergences = [_divergence(*rows) for rows in zip(expected, ours, strict=True)]
        results[variant] = float(np.mean(divergences)), runner._weights.memory.nbytes
        runner.close()
    return results


if __name__ == "__main__":
    for name, (divergence, nbytes) in mean_kl(sys.argv[1], sys.argv[2:]).items():
        print(f"{name}: mean KL {divergence:.2g}, {nbytes / 1e6:,.0f} MB")
