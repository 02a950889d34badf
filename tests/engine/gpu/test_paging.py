"""Pages are shared, copied only to be written, and all come back."""

import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import tiny
from tests.support.driving import finish, generate, gpu_runner, new_engine, run, submit
from triptych.engine.gpu.kernels.paging import PAGE
from triptych.engine.loop import Engine

KINDS = ["llama", "sliding-and-full", "delta-net-and-full"]


def used_pages(runner):
    return [store.pool.count - store.pool.free for store in runner.cache.stores]


def count_fed(runner):
    fed, forward = [], runner.forward
    runner.forward = lambda feeds: fed.extend(len(feed.tokens) for feed in feeds) or forward(feeds)
    return fed


@pytest.mark.parametrize("name", KINDS)
def test_64_requests_read_and_store_their_opening_once(name):
    length, model = 8000 if name == "llama" else 800, tiny.language_model(name, max_position_embeddings=8192)
    runner, opening = gpu_runner(copy.deepcopy(model), cache_bytes=1 << 27, context=8192), tiny.words(length, 0)
    engine, fed, most = new_engine(runner, 512, speculation=False), count_fed(runner), 0
    jobs = [submit(engine, opening + tiny.words(5, seed), 3) for seed in range(1, 65)]
    while engine.busy:
        engine.step()
        most = max(most, used_pages(runner)[-1])
    assert sum(fed) <= length + 64 * 7
    assert most <= length // PAGE + 64 * 3
    assert [jobs[-1].listener.tokens] == generate(model, jobs[-1].prompt, 3)


@pytest.mark.parametrize("options", [{"n": 4, "temperature": 1}, {"num_beams": 4}], ids=["samples", "beams"])
def test_choices_share_their_prompts_pages(options):
    runner, most = gpu_runner(tiny.language_model("llama")), 0
    submit(engine := new_engine(runner, 512), tiny.words(20 * PAGE + 3, 0), 9, **options)
    while engine.busy:
        engine.step()
        most = max(most, *used_pages(runner))
    assert most == 20 + 4


def test_a_window_holds_only_what_it_can_see():
    runner = gpu_runner(tiny.language_model("sliding-and-full"))
    run(new_engine(runner), tiny.words(50 * PAGE - 12, 0), 13)
    assert used_pages(runner) == [2 + 2, 50 + 1]  # the second of each is for the copy at the prompt's end


def test_shared_pages_count_once_against_what_may_be_kept():
    engine, opening = new_engine(gpu_runner(tiny.language_model("llama")), 512, 500 * 512), tiny.words(320, 0)
    prompts = [opening + tiny.words(9, seed) for seed in range(1, 20)]
    for prompt in prompts:
        run(engine, prompt, 2)
    assert used_pages(engine.runner) == [500 // PAGE]
    assert [run(engine, prompt, 2).cached for prompt in (prompts[-9], prompts[0])] == [328, 320]


@pytest.fixture(scope="module", params=KINDS)
def crowded_and_roomy(request):
    model = tiny.language_model(request.param)
    nbytes = {"delta-net-and-full": 130_000}.get(request.param, 100_000)
    return gpu_runner(copy.deepcopy(model), cache_bytes=nbytes, context=128), gpu_runner(model)


requests = st.fixed_dictionaries(
    {
        "prompt": st.tuples(st.integers(0, 50), st.integers(1, 20)).map(
            lambda sizes: tiny.words(50, 0)[: sizes[0]] + (5, 6, 7) * (sizes[1] // 3) + tiny.words(1, sizes[1])
        ),
        "max_tokens": st.integers(1, 20),
        "n": st.integers(1, 2),
        "stop_token_ids": st.sampled_from([(), (7,)]),
    }
)


@settings(max_examples=12)
@given(st.lists(st.tuples(requests, st.integers(0, 3), st.booleans()), min_size=3, max_size=6))
def test_any_traffic_in_a_small_cache_changes_no_answer_and_leaks_no_page(crowded_and_roomy, traffic):
    (crowded, roomy), jobs = crowded_and_roomy, []
    engine, options = new_engine(crowded), {"temperature": 1, "seed": 1, "logit_bias": {5: 6, 6: 6, 7: 5}}
    for request, steps, leaves in traffic:
        job = submit(engine, **request, **options)
        for _ in range(steps):
            engine.step()
        engine.cancel(job) if leaves and steps else jobs.append((job, request))
    finish(engine)
    while engine.scheduler.prefix_cache.evict():
        pass
    assert not any(used_pages(crowded))
    roomy.overlaps = False
    for job, request in jobs:
        alone = run(new_engine(roomy, 128, kept_bytes=0, speculation=False), **request, **options)
        assert (job.listener.error, job.listener.choices) == (None, alone.choices)


def test_a_full_cache_is_not_planned_for_again_by_every_waiting_job():
    engine = Engine(gpu_runner(tiny.language_model("llama"), cache_bytes=512 * 700))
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
