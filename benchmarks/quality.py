"""How far the CPU runner's distributions are from transformers' float32, over prose and code.

python benchmarks/quality.py MODEL int8 int4 peer-Q4_K_M.gguf
python benchmarks/quality.py MODEL int8 int4 --long 8000 --saved float32.safetensors
"""

import argparse
import hashlib
import inspect
import textwrap
from pathlib import Path
from pydoc_data.topics import topics
from types import SimpleNamespace

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from triptych.engine.agreement import read
from triptych.engine.kv.cache import State
from triptych.engine.reference import Reference
from triptych.engine.runner import Feed, Runner
from triptych.engine.select import RunnerOptions, select_runner
from triptych.models import language_model
from triptych.models.names import Source
from triptych.models.tensors.stored_model import StoredModel
from triptych.settings import read_settings
from triptych.types import Prompt

COMPARED = 500  # positions, at the end of a long text
QUIETLY = SimpleNamespace(report=lambda *_, **__: None, admit=lambda *_, **__: None)


def load(name: str) -> language_model.LanguageModel:
    return language_model.load(
        Source.of(name, trusted=True), read_settings(device="cpu"), False, QUIETLY, QUIETLY.admit
    )


def runner_for(variant: str, stored: StoredModel) -> Runner:
    weights = load(variant).take_weights() if variant.endswith(".gguf") else stored
    return select_runner(weights, RunnerOptions(variant if variant.startswith("int") else "float16"))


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
        runner = runner_for(variant, stored)
        ours = torch.cat([read(runner, [(runner.cache.new_state(), text)]) for text in texts])
        divergences = [_divergence(*rows) for rows in zip(expected, ours, strict=True)]
        results[variant] = float(np.mean(divergences)), runner._weights.memory.nbytes
        runner.close()
    return results


def long_text(loaded: language_model.LanguageModel, tokens: int) -> np.ndarray:
    """Prose, then code, then each goes on for half of the tokens that are compared."""
    sources = ("".join(topics[name] for name in ("objects", "execmodel", "types")), inspect.getsource(argparse)[2000:])
    prose, code = (loaded.tokenizer.encode(source, verbose=False)[: tokens // 2] for source in sources)
    if len(prose) + len(code) < tokens - 1:
        raise SystemExit(f"The texts are too short for {tokens} tokens.")
    cut = -COMPARED // 2
    return np.array(prose[:cut] + code[:cut] + prose[cut:] + code[cut:])


def feed(runner: Runner, state: State, tokens: np.ndarray, logit_rows: int = 1) -> torch.Tensor:
    runner.cache.reserve(state, state.length + len(tokens))
    return runner.forward([Feed(state, tokens, logit_rows, Prompt(()))])


@torch.inference_mode()
def long_kl(model: str, variants: list[str], tokens: int, saved: Path | None) -> dict[str, float]:
    """For each quantization or GGUF file: its mean KL over the last positions of one long text."""
    loaded = load(model)
    stored, text = loaded.take_weights(), long_text(loaded, tokens)
    key = f"{model} {hashlib.sha256(text.tobytes()).hexdigest()}"
    known = load_file(saved) if saved and saved.exists() else {}
    if key not in known:
        reference = Reference(stored.model_class, stored.config, stored.open_tensors(), stored.device)
        reference.model.set_attn_implementation("sdpa")  # which keeps no square of scores
        known[key] = reference.logits(input_ids=torch.tensor(text[None]), logits_to_keep=COMPARED)
        if saved:
            save_file(known, saved)
    results = {}
    for variant in variants:
        runner = runner_for(variant, stored)
        state = runner.cache.new_state()
        for start in range(0, len(text) - COMPARED, runner.chunk_tokens):
            feed(runner, state, text[:-COMPARED][start : start + runner.chunk_tokens])
        ours = feed(runner, state, text[-COMPARED:], COMPARED)
        results[variant] = float(np.mean([_divergence(*rows) for rows in zip(known[key], ours, strict=True)]))
        runner.close()
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("variants", nargs="+")
    parser.add_argument("--long", type=int, metavar="TOKENS", help=f"compare the last {COMPARED} positions of so many")
    parser.add_argument("--saved", type=Path, metavar="FILE", help="where --long keeps float32's logits for next time")
    given = parser.parse_args()
    if given.saved and not given.long:
        parser.error("--saved needs --long")
    if given.long:
        for name, divergence in long_kl(given.model, given.variants, given.long, given.saved).items():
            print(f"{name}: mean KL {divergence:.3g} at {given.long:,} tokens")
    else:
        for name, (divergence, nbytes) in mean_kl(given.model, given.variants).items():
            print(f"{name}: mean KL {divergence:.3g}, {nbytes / 1e6:,.0f} MB")


if __name__ == "__main__":
    main()
