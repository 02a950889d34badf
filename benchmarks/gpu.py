"""The engine beside transformers on one CUDA GPU, on random bfloat16 weights of real shapes.

    PYTHONPATH=modules python benchmarks/gpu.py 1.7B 8B

Needs only torch and transformers, and no download.
"""

import argparse
import gc
import statistics
import time
from collections.abc import Callable
from functools import partial

import torch
from transformers import AutoModelForCausalLM, ContinuousBatchingConfig, GenerationConfig, LlamaConfig, PreTrainedModel

from triptych.engine.job import Job
from triptych.engine.loop import Engine
from triptych.engine.sampling.draw import Pick
from triptych.engine.select import RunnerOptions, select_runner
from triptych.models.tensors.stored_model import StoredModel
from triptych.types import Prompt, Sampling

# Those of SmolLM2-1.7B and Llama-3.1-8B.
SHAPES = {
    "1.7B": {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 24, "vocab_size": 49152},
    "8B": {"intermediate_size": 14336, "num_key_value_heads": 8, "vocab_size": 128256},
}
PROMPT_TOKENS, NEW_TOKENS, STREAMS = 128, 256, 32


class Counter:
    tokens = 0

    def on_prompt(self, cached_tokens: int, scores: list[Pick]) -> None: ...

    def on_token(self, index: int, pick: Pick) -> bool:
        self.tokens += 1
        return False

    def on_finish(self, index: int, reason: str) -> None: ...

    def on_error(self, error: Exception) -> None:
        raise SystemExit(error)


def prompts(count: int, length: int = PROMPT_TOKENS) -> list[list[int]]:
    return torch.randint(10, 40000, (count, length)).tolist()


def rate(work: Callable[[], int], runs: int = 3) -> float:
    """Median tokens a second, prompts included, after one run to warm up."""
    rates = []
    for _ in range(runs + 1):
        torch.cuda.synchronize()
        start = time.perf_counter()
        tokens = work()
        torch.cuda.synchronize()
        rates.append(tokens / (time.perf_counter() - start))
    return statistics.median(rates[1:])


def with_generate(model: PreTrainedModel) -> int:
    ids = torch.tensor(prompts(1), device="cuda")
    return model.generate(ids, max_new_tokens=NEW_TOKENS, do_sample=False).shape[1] - PROMPT_TOKENS


def with_continuous_batching(model: PreTrainedModel, cuda_graphs: bool) -> float:
    generation = GenerationConfig(max_new_tokens=NEW_TOKENS, do_sample=False, eos_token_id=-1, pad_token_id=0)
    batching = ContinuousBatchingConfig(use_cuda_graph=cuda_graphs, max_memory_percent=0.4)
    context = model.continuous_batching_context_manager(generation, continuous_batching_config=batching)
    with context as manager:

        def work() -> int:
            manager.add_requests(prompts(STREAMS), max_new_tokens=NEW_TOKENS)
            return sum(len(manager.get_result(timeout=120).generated_tokens) for _ in range(STREAMS))

        return rate(work)


def with_engine(engine: Engine, streams: int, length: int = PROMPT_TOKENS, **options: float) -> int:
    counter, sampling = Counter(), Sampling(NEW_TOKENS, **{"temperature": 0} | options)
    for prompt in prompts(streams, length):
        engine.submit(Job(Prompt(tuple(prompt)), sampling, counter))
    while engine.busy:
        engine.step()
    return counter.tokens


def report(name: str, figure: float) -> None:
    print(f"| {name} | {figure:.0f} |", flush=True)


def measure(shape: str, peers: bool) -> None:
    config = LlamaConfig(**SHAPES[shape], max_position_embeddings=8192, eos_token_id=None, pad_token_id=0)
    with torch.device("cuda"):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    print(f"\n| {shape} on {torch.cuda.get_device_name()} | tokens/s |\n|---|---|")
    if peers:
        report("generate(), 1 stream", rate(partial(with_generate, model), runs=2))
        for graphs in (False, True):
            name = f"transformers' continuous batching, {STREAMS} streams, CUDA graphs {'on' if graphs else 'off'}"
            report(name, with_continuous_batching(model, graphs))
            gc.collect()
        model.set_attn_implementation("sdpa")

    # Random weights soon repeat themselves, which would flatter speculation.
    options = RunnerOptions(cache_bytes=20 << 30, kept_bytes=1 << 30)
    engine = Engine(select_runner(StoredModel.in_memory(model), options), speculation=False)
    ours = f"Triptych ({engine.runner.name})"
    report(f"{ours}, 1 stream", rate(partial(with_engine, engine, 1)))
    report(f"{ours}, 1 stream, sampled", rate(partial(with_engine, engine, 1, temperature=0.7, top_p=0.9)))
    report(f"{ours}, 1 stream after 4,000 tokens", rate(partial(with_engine, engine, 1, 4000)))
    report(f"{ours}, {STREAMS} streams", rate(partial(with_engine, engine, STREAMS)))
    report(
        f"{ours}, {STREAMS} streams, sampled", rate(partial(with_engine, engine, STREAMS, temperature=0.7, top_p=0.9))
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("shapes", nargs="+", choices=SHAPES)
    parser.add_argument("--no-peers", action="store_true", help="measure only Triptych")
    arguments = parser.parse_args()
    for each in arguments.shapes:
        measure(each, peers=not arguments.no_peers)
        gc.collect()
        torch.cuda.empty_cache()
