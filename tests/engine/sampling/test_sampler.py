"""Both ways of drawing, against transformers' own warpers and OpenAI's formulas."""

import numpy as np
import pytest
import torch
from transformers import generation

from triptych.engine.gpu.kernels.gumbel import GUMBEL_MAX
from triptych.engine.sampling.draw import Draw, Rules
from triptych.engine.sampling.on_device import DeviceDrawn
from triptych.engine.sampling.penalties import adjust
from triptych.engine.sampling.sampler import GROUP, draw_on_host, sample
from triptych.types import Sampling

LOGITS = torch.tensor([2.0, 1.5, 0.1, 1.0, -1.0, 0.5, -3.0, 1.8])
WARPERS = {
    "temperature": generation.TemperatureLogitsWarper,
    "top_k": generation.TopKLogitsWarper,
    "top_p": generation.TopPLogitsWarper,
    "min_p": generation.MinPLogitsWarper,
}


def rules(prompt_length=1, **options):
    return Rules(Sampling(10, **options), prompt_length)


def on_host(logits, draws):
    return [draw_on_host(row, draw) for row, draw in zip(logits.numpy(), draws, strict=True)]


def on_device(logits, draws):
    return [pick.token for pick in DeviceDrawn(logits, draws, GUMBEL_MAX.fallback).picks()]


@pytest.mark.parametrize("draw_all", [on_host, on_device])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"temperature": 0.5},
        {"top_k": 3},
        {"top_p": 0.6},
        {"min_p": 0.3},
        {"temperature": 1.6, "top_k": 5, "top_p": 0.8},
    ],
)
def test_draws_follow_the_warped_distribution(draw_all, options, monkeypatch):
    monkeypatch.setattr("triptych.engine.sampling.sampler.GROUP", 3)
    expected = LOGITS[None]
    for name, value in options.items():
        expected = WARPERS[name](value)(None, expected)
    expected = expected.softmax(-1)[0].numpy()
    draws = [Draw(rules(seed=seed, **options), np.zeros(1)) for seed in range(3000)]
    shares = np.bincount(draw_all(LOGITS.repeat(3000, 1), draws), minlength=8) / 3000
    assert np.abs(shares - expected).max() < 0.03
    assert not shares[expected == 0].any()


@pytest.mark.parametrize("draw_all", [on_host, on_device])
@pytest.mark.parametrize("options", [{"top_p": 0}, {"min_p": 1}, {"top_k": 1}, {"temperature": 1e-4}])
def test_the_narrowest_settings_are_greedy(draw_all, options):
    draws = [Draw(rules(seed=seed, **options), np.zeros(1)) for seed in range(20)]
    assert set(draw_all(LOGITS.repeat(20, 1), draws)) == {0}


@pytest.mark.parametrize("top_k", [0, 5, 100])
def test_ruling_out_groups_changes_no_draw(top_k):
    row = np.random.default_rng(0).normal(0, 4, 20 * GROUP + 7).astype(np.float32)
    weights = np.exp(row - row.max()) * (row >= np.sort(row)[-top_k])
    groups = np.split(weights, range(GROUP, len(row), GROUP))
    for seed in range(200):
        draw = Draw(rules(seed=seed, top_k=top_k), np.zeros(1))
        noise = np.random.default_rng(draw.seed).standard_exponential
        winner = np.argmax([group.sum() for group in groups] / noise(len(groups)))
        assert draw_on_host(row.copy(), draw) == GROUP * winner + np.argmax(groups[winner] / noise(len(groups[winner])))


def test_penalties_and_bias():
    row, tokens = LOGITS.numpy().copy(), np.array([0, 4, 1, 1, 3])
    options = {"repetition_penalty": 2, "presence_penalty": 0.5, "frequency_penalty": 0.25, "logit_bias": {7: -1}}
    adjust(row, Draw(rules(2, **options), tokens))
    # The repetition penalty counts the prompt too; OpenAI's two count only what was generated.
    assert row == pytest.approx([1.0, 0.75 - 0.5 - 0.5, 0.1, 0.5 - 0.5 - 0.25, -2.0, 0.5, -3.0, 0.8])


class Only:
    def __init__(self, *tokens):
        self.allowed = lambda _logits: np.isin(np.arange(len(LOGITS)), tokens)


@pytest.mark.parametrize("all_constrained", [False, True])
def test_a_batch_on_a_device_is_adjusted_and_scored_as_each_row_on_the_host(all_constrained):
    tokens = np.array([0, 4, 7, 1, 7])
    cases = [
        ({}, {}),
        ({"repetition_penalty": 3, "top_logprobs": 3}, {}),
        ({"frequency_penalty": 1, "logit_bias": {0: -5, 7: 1}, "top_logprobs": 0}, {}),
        ({"min_tokens": 9, "stop_token_ids": (0, 0, 7), "no_repeat_ngram_size": 2, "suppress_tokens": (0,)}, {}),
        ({"top_logprobs": 0, "scored_tokens": (6, 2)}, {"constraint": Only(2, 6)}),
        ({"suppress_tokens": (4,)}, {"forced": 4}),
        ({}, {"constraint": Only(3, 5), "forced": 4}),
        ({}, {"constraint": Only()}),
    ][4 * all_constrained :]
    draws = [Draw(rules(2, temperature=0, **options), tokens, **more) for options, more in cases]
    expected = sample(LOGITS.repeat(len(draws), 1), draws)
    picks = DeviceDrawn(LOGITS.repeat(len(draws), 1), draws, GUMBEL_MAX.fallback).picks()
    assert (
        [pick.token for pick in picks] == [pick.token for pick in expected] == [0, 3, 3, 3, 2, 4, 3, -1][-len(draws) :]
    )
    for pick, other in zip(picks, expected, strict=True):
        assert (pick.logprob, dict(pick.top)) == (pytest.approx(other.logprob), pytest.approx(dict(other.top)))
