"""A step is launched before the last one's tokens are collected, and nothing else changes."""

import copy

import numpy as np
import pytest

from tests.support import tiny
from tests.support.driving import finish, generate, gpu_runner, new_engine, run, submit
from triptych.engine.job import Job
from triptych.engine.sampling.on_device import DeviceDrawn

PROMPT = tiny.words(9, 0)


@pytest.fixture(scope="module")
def model():
    return tiny.language_model("llama")


@pytest.fixture(scope="module")
def runner(model):
    return gpu_runner(copy.deepcopy(model))


class Alternating:
    """Allows only tokens of the other parity than the last, and so needs to know that one."""

    def __init__(self, events):
        self._events, self._last = events, 0

    def allowed(self, _logits):
        self._events.append("mask")
        return np.arange(tiny.VOCABULARY) % 2 != self._last % 2

    def advance(self, token):
        self._last = token


def test_listeners_and_grammars_run_after_the_next_launch(runner, monkeypatch):
    events, forward, engine = [], runner.forward, new_engine(runner, speculation=False)
    monkeypatch.setattr(runner, "forward", lambda feeds: events.append("launch") or forward(feeds))
    like = submit(new_engine(runner), PROMPT, 4)
    like.listener.on_token = lambda _, pick: events.append(pick.token % 2)
    engine.submit(Job(like.prompt, like.sampling, like.listener, Alternating(events)))
    finish(engine)
    assert events == ["launch", "mask", "launch", 1, "mask", "launch", 0, "mask", "launch", 1, "mask", 0]


@pytest.mark.parametrize("name", ["llama", "delta-net-and-full"])
def test_the_step_after_an_end_token_is_unheard_and_serves_the_next_turn(name):
    model = tiny.language_model(name)
    engine, [whole] = new_engine(gpu_runner(copy.deepcopy(model))), generate(model, PROMPT)
    answer = run(engine, PROMPT, stop_token_ids=(whole[5],))
    assert (answer.tokens, answer.reasons) == (whole[:6], {0: "stop"})
    follow = run(engine, turn := (*PROMPT, *answer.tokens, 5, 6))
    assert ([follow.tokens], follow.cached) == (generate(model, turn), len(turn) - 2)


@pytest.mark.parametrize("name", ["llama", "delta-net-and-full"])
def test_drafts_take_over_where_the_text_repeats(name):
    runner, outcomes = gpu_runner(tiny.language_model(name)), []
    for speculation in (False, True):
        engine = new_engine(runner, speculation=speculation)
        job = submit(engine, PROMPT, 120, logit_bias={5: 12, 6: 9}, temperature=0.5, top_p=0.9, seed=3)
        outcomes.append((finish(engine), job.listener.tokens))
    assert outcomes[1][1] == outcomes[0][1]
    assert outcomes[1][0] < 0.9 * outcomes[0][0]


def test_256_streams_share_each_step(model, runner):
    engine = new_engine(runner, 2048)
    jobs = [submit(engine, tiny.words(3, seed), 6) for seed in range(256)]
    assert finish(engine) == 7
    assert [[jobs[at].listener.tokens] for at in (0, 255)] == [generate(model, jobs[at].prompt, 6) for at in (0, 255)]


@pytest.mark.parametrize("place", ["launch", "collect", "numbers"])
def test_a_fault_with_a_step_in_flight_fails_only_its_own_request(model, runner, monkeypatch, place):
    forward, picks, engine = runner.forward, DeviceDrawn.picks, new_engine(runner, 64, speculation=False)

    def faulty_forward(feeds):
        bad = [at for at, feed in enumerate(feeds) if feed.prompt.token_ids == PROMPT and feed.state.length >= 12]
        if bad and place == "launch":
            raise RuntimeError("launch")
        logits = forward(feeds)
        logits[bad if place == "numbers" else []] *= np.nan
        return logits

    def faulty_picks(drawn):
        if place == "collect" and any(draw.sampling.seed == 0 and len(draw.tokens) >= 12 for draw in drawn._draws):
            raise RuntimeError("collect")
        return picks(drawn)

    monkeypatch.setattr(runner, "forward", faulty_forward)
    monkeypatch.setattr(DeviceDrawn, "picks", faulty_picks)
    bad, *good = (submit(engine, tiny.words(9, seed), seed=seed) for seed in range(3))
    finish(engine)
    assert {"numbers": "not a number"}.get(place, place) in str(bad.listener.error)
    assert [[job.listener.tokens] for job in good] == [generate(model, job.prompt) for job in good]
