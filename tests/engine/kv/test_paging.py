"""On both devices, pages are shared, copied only to be written, and all come back."""

import copy
import errno
import functools
import itertools
import os

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import tiny
from tests.support.driving import cpu_runner, finish, generate, gpu_runner, new_engine, run, submit
from triptych.engine.cpu import cache as cpu_cache
from triptych.engine.kv.cache import CacheBudget
from triptych.engine.loop import Engine

KINDS = ["llama", "sliding-and-full", "delta-net-and-full"]
RUNNERS = {"cpu": cpu_runner, "gpu": gpu_runner}
TOKEN_BYTES = 512  # of the tiny llama


@pytest.fixture(params=RUNNERS)
def new_runner(request):
    made = []
    yield lambda model, **options: made.append(RUNNERS[request.param](copy.deepcopy(model), **options)) or made[-1]
    for runner in made:
        runner.close()


def used_pages(runner):
    return [store.used for store in runner.cache.stores]


def page_of(runner):
    return runner.cache.layout.page_tokens


def count_fed(runner):
    fed, forward = [], runner.forward
    runner.forward = lambda feeds: fed.extend(len(feed.tokens) for feed in feeds) or forward(feeds)
    return fed


def most_pages(engine):
    """Of full attention, until it is idle."""
    [store], most = engine.runner.cache.full_attention, 0
    while engine.busy:
        engine.step()
        most = max(most, store.used)
    return most


@pytest.mark.parametrize("name", KINDS)
def test_64_requests_read_and_store_their_opening_once(new_runner, name):
    length, model = 8000 if name == "llama" else 800, tiny.language_model(name, max_position_embeddings=8192)
    runner, opening = new_runner(model, cache_bytes=1 << 27, context=8192), tiny.words(length, 0)
    engine, fed = new_engine(runner, 512, speculation=False), count_fed(runner)
    jobs = [submit(engine, opening + tiny.words(5, seed), 3) for seed in range(1, 65)]
    assert most_pages(engine) <= length // page_of(runner) + 64 * 3
    assert sum(fed) <= length + 64 * 7
    assert [jobs[-1].listener.tokens] == generate(model, jobs[-1].prompt, 3)


@pytest.mark.parametrize("options", [{"n": 4, "temperature": 1}, {"num_beams": 4}], ids=["samples", "beams"])
def test_choices_share_their_prompts_pages(new_runner, options):
    runner = new_runner(tiny.language_model("llama"))
    submit(engine := new_engine(runner, 512), tiny.words(5 * page_of(runner) + 3, 0), 9, **options)
    assert most_pages(engine) == 5 + 4


def test_a_retry_copies_one_page_and_a_next_turn_leaves_no_second_copy(new_runner):
    engine = new_engine(runner := new_runner(tiny.language_model("llama")), 512)
    prompt = tiny.words(9 * page_of(runner) + 3, 0)
    answer = run(engine, prompt, 2).tokens
    submit(engine, prompt, 2)
    assert most_pages(engine) == 10 + 1
    run(engine, (*prompt, *answer, 5, 6), 2)
    assert used_pages(runner) == [10]


def test_a_window_holds_only_what_it_can_see(new_runner):
    runner = new_runner(tiny.language_model("sliding-and-full"))
    run(new_engine(runner), tiny.words(20 * page_of(runner) - 12, 0), 13)
    in_window, in_full = used_pages(runner)
    assert in_window <= 3
    assert in_full == 20


def test_shared_pages_count_once_against_what_may_be_kept(new_runner):
    runner, opening = new_runner(tiny.language_model("llama")), tiny.words(320, 0)
    pages = 320 // page_of(runner) + 11
    engine = new_engine(runner, 512, pages * page_of(runner) * TOKEN_BYTES)
    prompts = [opening + tiny.words(9, seed) for seed in range(1, 20)]
    for prompt in prompts:
        run(engine, prompt, 2)
    assert used_pages(runner) == [pages]
    assert [run(engine, prompt, 2).cached for prompt in (prompts[-9], prompts[0])] == [328, 320]


def test_an_old_conversation_loses_its_end_first(new_runner):
    runner = new_runner(tiny.language_model("llama"))
    page = page_of(runner)
    engine, old = new_engine(runner, 512, 6 * page * TOKEN_BYTES), tiny.words(5 * page, 0)
    run(engine, old, 1)
    run(engine, tiny.words(3 * page, 1), 1)
    assert run(engine, old, 1).cached == 3 * page


@functools.cache
def crowded_and_roomy(device, name):
    model = tiny.language_model(name)
    nbytes = {"delta-net-and-full": 200_000}.get(name, 150_000)
    crowded = RUNNERS[device](copy.deepcopy(model), cache_bytes=nbytes, context=128)
    assert crowded.cache.holds(120, 2, 0)  # the largest request, alone
    assert not crowded.cache.holds(120, 6, 0)
    return crowded, RUNNERS[device](model)


requests = st.fixed_dictionaries(
    {
        "prompt": st.tuples(st.integers(0, 80), st.integers(1, 20)).map(
            lambda sizes: tiny.words(80, 0)[: sizes[0]] + (5, 6, 7) * (sizes[1] // 3) + tiny.words(1, sizes[1])
        ),
        "max_tokens": st.integers(1, 20),
        "n": st.integers(1, 2),
        "stop_token_ids": st.sampled_from([(), (7,)]),
    }
)


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("device", RUNNERS)
@settings(max_examples=12)
@given(st.lists(st.tuples(requests, st.integers(0, 3), st.booleans()), min_size=3, max_size=6))
def test_any_traffic_in_a_small_cache_changes_no_answer_and_leaks_no_page(device, name, traffic):
    (crowded, roomy), jobs = crowded_and_roomy(device, name), []
    engine = new_engine(crowded, cache_bytes=crowded.cache.budget.total)
    options = {"temperature": 1, "seed": 1, "logit_bias": {5: 6, 6: 6, 7: 5}}
    for request, steps, leaves in traffic:
        job = submit(engine, **request, **options)
        for _ in range(steps):
            engine.step()
        engine.cancel(job) if leaves and steps else jobs.append((job, request))
    finish(engine)
    while crowded.cache.evict():
        pass
    assert (crowded.cache.used, crowded.cache.kept_bytes) == (0, 0)
    roomy.overlaps = False
    for job, request in jobs:
        alone = run(new_engine(roomy, 128, kept_bytes=0, speculation=False), **request, **options)
        assert (job.listener.error, job.listener.choices) == (None, alone.choices)


@pytest.mark.parametrize("name", ["llama", "delta-net-and-full"])
@pytest.mark.parametrize("options", [{"n": 4, "temperature": 1, "seed": 1}, {"num_beams": 4}], ids=["samples", "beams"])
def test_choices_that_just_fit_survive_a_preemption(name, options):
    cache, prompt = (runner := cpu_runner(tiny.language_model(name))).cache, tiny.words(330, 2)
    for nbytes in itertools.count(8192, 8192):
        cache.budget = CacheBudget(nbytes)
        if cache.holds(len(prompt) + 100, 4, len(prompt)):
            break
    alone = run(new_engine(runner, 96, cache_bytes=nbytes, speculation=False), prompt, 100, **options)
    for length in (200, 380):
        submit(engine := new_engine(runner, 96, cache_bytes=nbytes, speculation=False), tiny.words(length, 1), 70)
        crowded = run(engine, prompt, 100, **options)
        assert (crowded.error, crowded.choices) == (None, alone.choices)
    runner.close()


def test_a_window_has_the_room_that_was_promised_for_drafts_too():
    cache = (runner := cpu_runner(tiny.language_model("sliding", sliding_window=64))).cache
    for pages in (6, 8):
        engine = new_engine(runner, 96, cache_bytes=pages * cache.stores[0].page_bytes)
        options = {"n": 2, "temperature": 1, "seed": 0, "logit_bias": {5: 9, 6: 9}}
        assert run(engine, (5, 6, 7) * 3 + (5,), cache.longest(500, 2, 10) - 10, **options).error is None
    runner.close()


def test_a_full_cache_is_not_planned_for_again_by_every_waiting_job():
    engine = Engine(gpu_runner(tiny.language_model("llama"), cache_bytes=TOKEN_BYTES * 700))
    plans, plan = [], engine.scheduler.plan
    engine.scheduler.plan = lambda: plans.append(None) or plan()
    jobs = [submit(engine, tiny.words(100, seed), 3 + seed % 7) for seed in range(64)]
    steps = finish(engine)
    assert all(job.listener.reasons for job in jobs)
    assert len(plans) < steps + 4 * len(jobs)


def test_a_prompt_is_read_in_chunks_that_a_small_window_store_holds():
    model = tiny.language_model("sliding-and-full", max_position_embeddings=8192)
    runner, prompt = gpu_runner(copy.deepcopy(model), cache_bytes=1_300_000, context=8192), tiny.words(1200, 0)
    assert run(Engine(runner), prompt, 2).tokens == generate(model, prompt, 2)[0]


def test_a_gpu_sets_no_room_aside_past_the_context():
    runner = gpu_runner(tiny.language_model("llama"), cache_bytes=1 << 30, context=64)
    assert runner.cache.stores[0].count * page_of(runner) == runner.max_sequences * 64


def test_a_cpu_takes_memory_as_pages_are_used_and_gives_it_back_at_rest():
    cache, process = (runner := cpu_runner(tiny.language_model("llama"))).cache, psutil.Process()
    before = process.memory_info().rss
    cache.reserve(state := cache.new_state(), (300 << 20) // TOKEN_BYTES)
    assert 280 << 20 < process.memory_info().rss - before < 400 << 20
    cache.free(state)
    cache.rest()
    assert cache.allocated == cpu_cache.WARM_BYTES
    assert process.memory_info().rss - before < 150 << 20
    runner.close()


def test_a_cpu_that_is_refused_the_address_space_holds_less(monkeypatch):
    def limited(nbytes):
        if nbytes > 1000 * TOKEN_BYTES:
            raise OSError(errno.ENOMEM, "Cannot allocate memory")
        return mapping(nbytes)

    mapping, model = cpu_cache.anonymous_mapping, tiny.language_model("llama")
    monkeypatch.setattr(cpu_cache, "anonymous_mapping", limited)
    runner = cpu_runner(model)
    assert 400 < (longest := runner.cache.longest(2048)) < 1000
    assert [run(Engine(runner), tiny.words(longest - 2, 0), 2).tokens] == generate(model, tiny.words(longest - 2, 0), 2)
    runner.close()


def test_a_program_can_fork_whatever_address_space_its_models_hold():
    budget = int(0.6 * (psutil.virtual_memory().total + psutil.swap_memory().total))
    mappings = [cpu_cache.anonymous_mapping(budget) for _ in range(4)]  # Linux joins neighbours into one
    if not (child := os.fork()):
        os._exit(mappings[-1][-1])
    assert os.waitpid(child, 0) == (child, 0)
