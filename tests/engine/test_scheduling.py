"""Batching, the prefix cache, memory, fairness, speculation and faults."""

import copy

import numpy as np
import pytest
import torch

from tests.support import tiny
from tests.support.driving import (
    best_runner,
    cpu_runner,
    finish,
    generate,
    gpu_runner,
    new_engine,
    run,
    stock_runner,
    submit,
)
from triptych.engine.sampling import sampler
from triptych.types import Prompt


@pytest.fixture(scope="module")
def model():
    return tiny.language_model("llama")


@pytest.fixture(scope="module")
def runner():
    runner = best_runner(tiny.language_model("llama"), "float32")
    yield runner
    runner.close()


def kept_bytes(engine):
    return engine.runner.cache.kept_bytes


def steps(engine, count):
    for _ in range(count):
        engine.step()


def test_a_long_prompt_freezes_neither_a_running_request_nor_a_short_new_one(runner):
    engine = new_engine(runner, speculation=False)
    running = submit(engine, tiny.words(4, 0), 100)
    engine.step()
    long = submit(engine, tiny.words(800, 1))
    steps(engine, 3)
    short = submit(engine, tiny.words(9, 2))
    steps(engine, 3)
    assert (len(running.listener.tokens), long.listener.tokens) == (7, [])
    assert short.listener.tokens


def test_requests_share_steps(runner):
    engine = new_engine(runner, chunk_tokens=64, speculation=False)
    for seed in range(8):
        submit(engine, tiny.words(5, seed), 20)
    assert finish(engine) == 20


def test_a_prompt_is_read_once_for_its_samples_and_for_twins_that_arrive_with_it(runner, monkeypatch):
    fed, forward = [], runner.forward
    monkeypatch.setattr(runner, "forward", lambda feeds: fed.extend(len(f.tokens) for f in feeds) or forward(feeds))
    engine = new_engine(runner, speculation=False)
    submit(engine, tiny.words(400, 0), 2, n=4, temperature=1)
    twin = submit(engine, tiny.words(400, 0), 2)
    finish(engine)
    assert sum(fed) < 450
    assert twin.listener.cached > 350


def test_cancelling_ends_a_running_job_at_once_and_a_queued_one_never_starts(runner, monkeypatch):
    monkeypatch.setattr(runner, "max_sequences", 1)
    engine = new_engine(runner, speculation=False)
    running, queued = (submit(engine, tiny.words(4, seed), 100) for seed in (0, 1))
    steps(engine, 3)
    assert engine.scheduler.waiting.place_of(queued) == 1
    engine.cancel(queued)
    engine.cancel(running)
    assert finish(engine) == 1
    assert (len(running.listener.tokens), queued.listener.cached) == (3, None)


def test_the_prefix_cache_keeps_to_its_bytes_and_drops_the_least_recently_used(runner):
    engine = new_engine(runner, kept_bytes=200_000)
    prompts = [tiny.words(40, seed) for seed in range(8)]
    for prompt in prompts:
        run(engine, prompt, 2)
        run(engine, prompts[0], 2)
        assert 0 < kept_bytes(engine) <= 200_000
    assert run(engine, prompts[0], 2).cached == 39
    assert run(engine, prompts[1], 2).cached == 0


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_with_too_little_cache_jobs_wait_and_are_still_right(model, runner, kind):
    tight = 330 * 512  # tokens times bytes
    if kind == "gpu":
        runner = gpu_runner(model, cache_bytes=tight)
    engine = new_engine(runner, 96, tight, cache_bytes=tight)
    prompts = [tiny.words(30 + 9 * seed, seed) for seed in range(6)]
    jobs = [submit(engine, prompt, 90) for prompt in prompts]
    too_large = submit(engine, tiny.words(400, 9))
    finish(engine)
    assert [[job.listener.tokens] for job in jobs] == [generate(model, prompt, 90) for prompt in prompts]
    assert too_large.listener.error.code == "out_of_memory"


def test_a_flood_from_one_client_does_not_starve_another(model, runner, monkeypatch):
    monkeypatch.setattr(runner, "max_sequences", 4)
    engine = new_engine(runner)
    flood = [submit(engine, tiny.words(3, seed), 60) for seed in range(12)]
    steps(engine, 3)
    visitor = submit(engine, tiny.words(3, 99), 5)
    visitor.client = "another"
    steps(engine, 6)
    assert visitor.listener.reasons == {0: "length"}
    finish(engine)
    assert [flood[3].listener.tokens] == generate(model, tiny.words(3, 3), 60)


@pytest.mark.parametrize("options", [{}, {"temperature": 0.25, "top_p": 0.9, "seed": 3, "presence_penalty": -0.5}])
def test_speculation_saves_steps_and_changes_nothing(runner, options):
    outcomes = []
    for speculation in (False, True):
        engine = new_engine(runner, speculation=speculation)
        job = submit(engine, tiny.words(9, 0), 150, logit_bias={5: 9, 6: 9, 7: 9}, top_logprobs=2, **options)
        outcomes.append((finish(engine), job.listener.picks[0]))
    (plain_steps, plain), (drafted_steps, drafted) = outcomes
    assert drafted == plain
    assert drafted_steps < plain_steps


@pytest.mark.parametrize("poisoned_from", [0, 12], ids=["prefill", "decode"])
@pytest.mark.parametrize("fault", [RuntimeError("broken"), torch.OutOfMemoryError("no memory")], ids=["error", "oom"])
def test_a_fault_in_a_batch_fails_only_its_own_request(model, runner, monkeypatch, poisoned_from, fault):
    bad, forward = tiny.words(9, 0), runner.forward

    def faulty(feeds):
        if any(feed.prompt.token_ids == bad and feed.state.length >= poisoned_from for feed in feeds):
            raise fault
        return forward(feeds)

    monkeypatch.setattr(runner, "forward", faulty)
    engine = new_engine(runner, chunk_tokens=64)
    jobs = [submit(engine, tiny.words(9, seed)) for seed in range(3)]
    finish(engine)
    assert str(fault) in str(jobs[0].listener.error)
    assert [[job.listener.tokens] for job in jobs[1:]] == [generate(model, tiny.words(9, seed)) for seed in (1, 2)]


def test_faults_in_sampling_and_in_a_listener_fail_only_their_own_requests(model, runner, monkeypatch):
    draw_on_host = sampler.draw_on_host

    def faulty(row, draw):
        if draw.sampling.seed == 1:
            raise RuntimeError("sampling")
        return draw_on_host(row * np.nan if draw.sampling.seed == 2 else row, draw)

    monkeypatch.setattr(sampler, "draw_on_host", faulty)
    engine = new_engine(runner, chunk_tokens=64)
    good, raising, not_a_number, parsing = (submit(engine, tiny.words(9, seed), seed=seed) for seed in range(4))
    parsing.listener.on_token = lambda *_: 1 / 0
    finish(engine)
    assert "sampling" in str(raising.listener.error)
    assert "not a number" in str(not_a_number.listener.error)
    assert "ZeroDivisionError" in str(parsing.listener.error)
    assert [good.listener.tokens] == generate(model, tiny.words(9, 0))


def test_early_stop_ends_the_other_samples_as_length(runner):
    options = {"n": 4, "temperature": 2, "seed": 1, "stop_token_ids": tuple(range(10))}
    lengths = sorted(map(len, run(new_engine(runner, speculation=False), tiny.words(5, 0), 300, **options).choices))
    cut = run(new_engine(runner, speculation=False), tiny.words(5, 0), 300, early_stop_threshold=0.5, **options)
    assert sorted(cut.reasons.values()) == ["length", "length", "stop", "stop"]
    assert max(map(len, cut.choices)) == lengths[1] < lengths[2]


@pytest.mark.parametrize("early_stopping", [False, True, "never"])
@pytest.mark.parametrize("length_penalty", [-1.0, 0.0, 2.0])
def test_beams_end_as_in_transformers(model, runner, early_stopping, length_penalty):
    ends = tuple(range(3, 25))
    options = {"num_beams": 4, "early_stopping": early_stopping, "length_penalty": length_penalty}
    options |= {"repetition_penalty": 1.3, "no_repeat_ngram_size": 2}
    padded = generate(
        model, tiny.words(7, 0), 20, eos_token_id=list(ends), pad_token_id=1, num_return_sequences=3, **options
    )
    expected = [row[: next((at + 1 for at, token in enumerate(row) if token in ends), None)] for row in padded]
    assert run(new_engine(runner), tiny.words(7, 0), 20, stop_token_ids=ends, n=3, **options).choices == expected


@pytest.mark.parametrize(
    ("make", "name", "token_bytes"),
    [
        (cpu_runner, "llama", 512),
        (gpu_runner, "llama", 512),
        (stock_runner, "llama", 512),
        (cpu_runner, "convolution-and-full", 256),
        (stock_runner, "convolution-and-full", 256),
    ],
)
def test_of_a_chat_that_outgrows_the_prefix_cache_as_much_as_fits_is_kept(make, name, token_bytes):
    model = tiny.language_model(name)
    engine = new_engine(make(copy.deepcopy(model)), kept_bytes=300 * token_bytes)
    chat, cached = tiny.words(420, 0), []
    for turn in range(3):
        answer = run(engine, chat, 4)
        assert [answer.tokens] == generate(model, chat, 4)
        assert 0 < kept_bytes(engine) <= 300 * token_bytes
        chat, cached = (*chat, *answer.tokens, *tiny.words(30, turn)), [*cached, answer.cached]
    assert cached[0] == 0
    assert min(cached[1:]) >= 256
    engine.runner.close()


def test_what_is_kept_never_ends_inside_a_picture():
    model = tiny.qwen_vl()
    prompt = tiny.with_qwen_picture(Prompt(tiny.words(20, 1)), 8, 12, seed=1)
    engine = new_engine(stock_runner(model), kept_bytes=30 * 512)
    answers = [run(engine, prompt) for _ in range(2)]
    assert [answer.tokens for answer in answers] == 2 * generate(model, prompt)
    assert answers[1].cached == prompt.spans[0].start


@pytest.mark.parametrize("place", ["new_state", "reserve", "propose", "keep"])
def test_a_fault_while_a_step_is_planned_fails_only_its_own_request(model, runner, monkeypatch, place):
    engine = new_engine(runner)
    good = submit(engine, tiny.words(9, 1), 20)
    steps(engine, 2)
    bad = submit(engine, tiny.words(9, 0), 4)
    owner = bad.sequences[0].drafter if place == "propose" else runner.cache
    real = getattr(owner, place)

    def faulty(*arguments):
        if place == "reserve" and arguments[0] is good.sequences[0].state:
            return real(*arguments)
        raise RuntimeError("planning")

    monkeypatch.setattr(owner, place, faulty)
    finish(engine)
    assert [good.listener.tokens] == generate(model, tiny.words(9, 1), 20)
    if place == "keep":  # keeping a prefix is only a saving
        assert [bad.listener.tokens] == generate(model, tiny.words(9, 0), 4)
    else:
        assert "planning" in str(bad.listener.error)


def test_every_state_is_freed_or_kept_in_the_end(model):
    runner = gpu_runner(model)
    engine = new_engine(runner, kept_bytes=100 * 512)
    made, new_state = [], runner.cache.new_state
    runner.cache.new_state = lambda *arguments: made.append(new_state(*arguments)) or made[-1]  # so none is collected
    for options in ({"num_beams": 3}, {"n": 3, "temperature": 1}, {}, {}):
        job = submit(engine, tiny.words(60, 0), **options)
    steps(engine, 6)
    engine.cancel(job)
    finish(engine)
    assert len(made) > 8
    assert runner.cache.budget.total - runner.cache.room == kept_bytes(engine) > 0


@pytest.mark.parametrize("name", ["llama", "delta-net-and-full", "convolution-and-full"])
def test_prompts_that_arrive_together_read_a_shared_opening_once(name):
    model, opening = tiny.language_model(name), tiny.words(150, 0)
    engine, prompts = new_engine(cpu_runner(model), chunk_tokens=96), [opening + tiny.words(6, n) for n in range(1, 9)]
    jobs = [submit(engine, prompt, 3) for prompt in prompts]
    finish(engine)
    assert [job.listener.tokens for job in jobs] == [generate(model, prompt, 3)[0] for prompt in prompts]
    assert sum(job.prompt_length - job.listener.cached for job in jobs) <= 150 + 8 * 6


@pytest.mark.parametrize("name", ["sliding-and-full", "delta-net-and-full"])
def test_where_two_prompts_part_a_third_goes_on(name):
    model, document = tiny.language_model(name), tiny.words(300, 0)
    engine, prompts = new_engine(cpu_runner(model), 96), [(*document, 5 + n, *tiny.words(150, n)) for n in range(3)]
    answers = [run(engine, prompt, 3) for prompt in prompts]
    assert [answer.cached for answer in answers] == [0, 0, 300]
    assert [answers[2].tokens] == generate(model, prompts[2], 3)


def test_the_stock_runner_keeps_a_bounded_number_of_states(model):
    engine = new_engine(stock_runner(model))
    engine.runner.cache.most_snapshots = 3
    for seed in range(6):
        run(engine, tiny.words(9, seed), 1)
    assert len(engine.runner.cache.states) == 3
