"""The context that is listed is what the cache holds: requests fill it, and none fails for want of room."""

import pytest
import torch
from transformers import AutoModelForSeq2SeqLM, T5Config

from tests.support import tiny
from tests.support.apps import launched, user
from tests.support.asking import ask, generation_for
from tests.support.driving import best_runner, gpu_runner, run, stock_runner
from triptych.engine.kv.cache import CacheBudget
from triptych.engine.loop import Engine
from triptych.engine.select import stock_runner as any_stock_runner
from triptych.engine.stock.growth import Growth
from triptych.errors import ModelLoadError
from triptych.models import hardware
from triptych.types import Prompt

OWN_CONTEXT = 2048
WIDTHS = {"alone": {}, "samples": {"n": 3, "temperature": 1}, "beams": {"num_beams": 3}}


def with_small_cache(name, kind):
    model = tiny.language_model(name)
    if kind == "gpu":
        return gpu_runner(model, cache_bytes=400_000)
    runner = best_runner(model, kind) if kind != "stock" else stock_runner(model)
    runner.cache.budget = CacheBudget(size := 800_000 if kind == "stock" else 400_000, size)
    return runner


@pytest.mark.parametrize("kind", ["int8", "float32", "gpu", "stock"])
@pytest.mark.parametrize("name", ["llama", "sliding-and-full", "convolution-and-full"])
def test_each_runner_reaches_what_it_says_and_a_lone_sequence_little_more(name, kind):
    engine, limit = Engine(runner := with_small_cache(name, kind)), 10**5
    for options in WIDTHS.values():
        copies = 3 if options else 1
        prompt_length = min(runner.cache.longest(OWN_CONTEXT, copies, OWN_CONTEXT), OWN_CONTEXT) - 90
        total = runner.cache.longest(OWN_CONTEXT, copies, prompt_length)
        answer = run(engine, tiny.words(prompt_length, copies), total - prompt_length, **options)
        assert answer.error is None
        assert (len(answer.tokens), set(answer.reasons.values())) == (total - prompt_length, {"length"})
    if (most := runner.cache.longest(limit)) < 0.7 * OWN_CONTEXT:
        assert run(engine, tiny.words(int(1.4 * most), 9), 2).error.code == "out_of_memory"
    engine.close()


@pytest.mark.parametrize("options", WIDTHS.values(), ids=WIDTHS)
def test_an_encoder_decoder_holds_a_source_and_an_answer(options):
    config = T5Config(vocab_size=203, d_model=32, d_kv=8, d_ff=32, num_layers=1, num_heads=2, decoder_start_token_id=0)
    runner = any_stock_runner(AutoModelForSeq2SeqLM.from_config(config).eval(), CacheBudget(24_000))
    context, each = runner.cache.longest(512), runner.cache.longest(512, 3 if options else 1)
    assert 40 < context < 80
    assert len(run(Engine(runner), Prompt((0,), source=tiny.words(context, 0)), each - 1, **options).tokens) == each - 1


@pytest.mark.parametrize("name", ["llama", "qwen3", "sliding-and-full", "gemma4", "mamba"])
def test_what_a_config_tells_for_zerogpu_is_what_is_measured(name):
    model = tiny.language_model(name)
    expected, measured = Growth.expected(model.config, torch.float32), stock_runner(model).cache.growth
    assert expected.most_bytes(100) == measured.most_bytes(100) - measured.fixed_bytes


@pytest.fixture(scope="module")
def small(saved):
    with launched(chat_model=str(saved), cache_gb=0.0004, tabs="chat") as app:
        app.chat()
        app.context = app.http.get("/v1/models").json()["data"][0]["context_length"]
        yield app


def test_an_answer_ends_at_the_listed_context_and_a_longer_prompt_is_refused(small):
    assert 700 < small.context < OWN_CONTEXT
    options = {"model": "default", "extra_body": {"ignore_eos": True}, "max_tokens": 500}
    reply = small.client.completions.create(prompt=[5] * (small.context - 9), **options)
    assert (reply.usage.total_tokens, reply.choices[0].finish_reason) == (small.context, "length")
    refused = small.post("/v1/completions", prompt=[5] * small.context).json()["error"]
    assert refused["code"] == "context_length_exceeded"


@pytest.mark.parametrize("options", [{"n": 4}, {"generation_config": {"num_beams": 4, "do_sample": False}}])
def test_samples_and_beams_divide_it(small, options):
    reply = small.post("/v1/completions", prompt=[5] * (small.context // 8), ignore_eos=True, max_tokens=999, **options)
    assert {choice["finish_reason"] for choice in reply.json()["choices"]} == {"length"}
    refused = small.post("/v1/completions", prompt=[5] * (small.context - 9), **options).json()["error"]
    assert (refused["code"], "ask for fewer" in refused["message"]) == ("context_length_exceeded", True)


@pytest.mark.parametrize("options", [{}, {"n": 2}])
def test_old_turns_are_dropped_to_fit_it(small, options):
    turns = [*user("red " * 30), {"role": "assistant", "content": "green " * 30}] * 22
    reply = small.post(messages=[*turns, *user("Hi")], truncation="auto", **options)
    assert 100 < reply.json()["usage"]["prompt_tokens"] < small.context


def test_a_small_machine_needs_no_flag(folder, monkeypatch):
    monkeypatch.setattr(hardware, "total_memory", lambda _: 2_000_000)
    generation = generation_for(folder(), memory_budget_gb=1)
    ask(generation)
    assert 700 < generation.directory.models(with_cached=False)[0].context_length < 1000


def test_a_cache_that_holds_nothing_is_refused_at_load(folder):
    with pytest.raises(ModelLoadError, match="--cache-gb"):
        ask(generation_for(folder(), cache_gb=1e-6))
