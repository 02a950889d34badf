"""Drives an engine step by step, and asks transformers what it should have said."""

from collections import defaultdict

import torch

from triptych.engine.families.known import describe
from triptych.engine.job import Job
from triptych.engine.kv.cache import CacheBudget
from triptych.engine.loop import Engine
from triptych.engine.select import RunnerOptions, on_gpu, select_runner
from triptych.engine.stock.runner import StockRunner
from triptych.models.tensors.source import ModuleSource
from triptych.models.tensors.stored_model import StoredModel
from triptych.types import Prompt, Sampling


class Recorder:
    def __init__(self):
        self.picks = defaultdict(list)
        self.reasons = {}
        self.error = self.cached = self.scores = None

    def on_prompt(self, cached_tokens, scores):
        self.cached, self.scores = cached_tokens, scores

    def on_token(self, index, pick):
        self.picks[index].append(pick)
        return False

    def on_finish(self, index, reason):
        assert index not in self.reasons
        self.reasons[index] = reason

    def on_error(self, error):
        self.error = error

    @property
    def choices(self):
        return [[pick.token for pick in self.picks[index]] for index in sorted(self.picks)]

    @property
    def tokens(self):
        assert self.error is None
        return [pick.token for pick in self.picks[0]]


def best_runner(model, precision="float16", **options):
    return select_runner(StoredModel.in_memory(model), RunnerOptions(precision, **{"cache_bytes": 1 << 30} | options))


def cpu_runner(model, precision="float32", **options):
    runner = best_runner(model, precision, **options)
    assert runner.name == "fused"
    return runner


def stock_runner(model):
    return StockRunner(model, CacheBudget())


def gpu_runner(model, precision="float32", cache_bytes=1 << 25, context=2048):
    """The GPU's runner, wherever the model is."""
    options = RunnerOptions(precision, cache_bytes=cache_bytes, context=context)
    return on_gpu(StoredModel.in_memory(model), describe(model.config), ModuleSource(model), options)


def new_engine(runner, chunk_tokens=16, kept_bytes=1 << 30, speculation=True, cache_bytes=1 << 30):
    """On an empty cache, whatever the runner's last engine left there."""
    for job in list(runner.last_scheduler.running) if hasattr(runner, "last_scheduler") else ():
        runner.last_scheduler.forget(job)
    while runner.cache.evict():
        pass
    runner.chunk_tokens, runner.cache.budget = chunk_tokens, CacheBudget(cache_bytes, kept_bytes)
    engine = Engine(runner, speculation)
    runner.last_scheduler = engine.scheduler
    return engine


def submit(engine, prompt, max_tokens=12, score_prompt=False, adapter=None, taps=None, **options):
    prompt = prompt if isinstance(prompt, Prompt) else Prompt(tuple(prompt))
    sampling = Sampling(max_tokens, **{"temperature": 0} | options)
    job = Job(prompt, sampling, Recorder(), score_prompt=score_prompt, adapter=adapter, taps=taps)
    engine.submit(job)
    return job


def finish(engine):
    """Run until idle, and return how many steps that took."""
    for steps in range(5000):
        if not engine.busy:
            return steps
        engine.step()
    raise AssertionError("the engine never went idle")


def run(engine, prompt, max_tokens=12, **options):
    job = submit(engine, prompt, max_tokens, **options)
    finish(engine)
    return job.listener


def generate(model, prompt, max_tokens=12, **options):
    """What transformers generates: one list of tokens for each returned sequence."""
    prompt = prompt if isinstance(prompt, Prompt) else Prompt(tuple(prompt))
    ids = torch.tensor([prompt.token_ids], device=model.device)
    if prompt.spans and "pixel_values" not in options:
        options |= {name: torch.cat([span.inputs[name] for span in prompt.spans]) for name in prompt.spans[0].inputs}
        options["mm_token_type_ids"] = (ids == model.config.image_token_id).long()
    mask = torch.ones_like(ids)
    output = model.generate(ids, attention_mask=mask, max_new_tokens=max_tokens, do_sample=False, **options)
    return output[:, ids.shape[1] :].tolist()


def assert_matches_under_traffic(engine, prompts, expected):
    """Requests join at different steps, two others are cancelled mid-way, and every answer is as expected."""
    jobs = []
    doomed = [submit(engine, prompts[0], 500, temperature=1, seed=seed) for seed in (1, 2)]
    for prompt, tokens in zip(prompts, expected, strict=True):
        jobs.append(submit(engine, prompt, len(tokens)))
        for _ in range(3):
            engine.step()
        if doomed:
            engine.cancel(doomed.pop())
    finish(engine)
    assert [job.listener.tokens for job in jobs] == expected
