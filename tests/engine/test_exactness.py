"""Greedy tokens equal transformers' own, on every runner and every kind of cache."""

import copy

import pytest
import torch

from tests.support import tiny
from tests.support.driving import (
    assert_matches_under_traffic,
    best_runner,
    generate,
    gpu_runner,
    new_engine,
    run,
    stock_runner,
)
from triptych.types import MediaSpan, Prompt

RUNNERS = {
    "stock": stock_runner,
    "cpu": lambda model: best_runner(model, "float32"),
    "gpu": gpu_runner,
}
CASES = [
    *(("stock", name) for name in ("llama", *tiny.STOCK_ONLY, *tiny.ODD_CACHES, "longrope")),
    *(("cpu", name) for name in tiny.DESCRIBED),
    *(("gpu", name) for name in tiny.DESCRIBED),
]
END_OF_MESSAGE = 2


@pytest.fixture(scope="module", params=CASES, ids="-".join)
def model_and_runner(request):
    kind, name = request.param
    model = tiny.language_model(name)
    runner = RUNNERS[kind](copy.deepcopy(model))
    assert runner.name == ("stock" if kind == "stock" else "fused")
    yield model, runner
    runner.close()


@pytest.mark.parametrize("length", [1, 5, 53])
def test_alone(model_and_runner, length):
    model, runner = model_and_runner
    prompt = tiny.words(length, seed=length)
    assert [run(new_engine(runner), prompt, 20).tokens] == generate(model, prompt, 20)


def test_with_requests_joining_and_cancelling(model_and_runner):
    model, runner = model_and_runner
    prompts = [tiny.words(length, seed=length) for length in (3, 40, 7, 21, 2)]
    expected = [generate(model, prompt, count)[0] for prompt, count in zip(prompts, (25, 9, 16, 4, 12), strict=True)]
    assert_matches_under_traffic(new_engine(runner), prompts, expected)


def test_with_a_prefix_hit(model_and_runner):
    model, runner = model_and_runner
    engine, options = new_engine(runner), {"stop_token_ids": (END_OF_MESSAGE,), "suppress_tokens": (END_OF_MESSAGE,)}
    system = (*tiny.words(19 + 20 * (runner.rope_switch < 99), 1), END_OF_MESSAGE)
    first = (*system, *tiny.words(14, 2), END_OF_MESSAGE, 7, 8)
    answer = run(engine, first, **options)
    assert answer.cached == 0
    next_turn = (*first, *answer.tokens, *tiny.words(6, 3))
    other_chat = (*system, *tiny.words(9, 4))
    for prompt, at_least in [(next_turn, len(first) + 11), (first, len(first) - 2), (other_chat, len(system))]:
        result = run(engine, prompt, **options)
        assert at_least <= result.cached < len(prompt)
        assert [result.tokens] == generate(model, prompt, suppress_tokens=[END_OF_MESSAGE])


def test_past_every_ring_with_drafts_and_a_next_turn(model_and_runner):
    """Few tokens are likely, so that the text repeats, and drafts are both accepted and taken back."""
    model, runner = model_and_runner
    engine, likely = new_engine(runner, chunk_tokens=100), dict.fromkeys((5, 6, 7), 20.0)
    biases = [[[token], bias] for token, bias in likely.items()]
    prompt = (*tiny.words(380, 1), *(token % 3 + 5 for token in tiny.words(60, 2)))
    answer = run(engine, prompt, 60, logit_bias=likely).tokens
    assert [answer] == generate(model, prompt, 60, sequence_bias=biases)
    next_turn = (*prompt, *answer, *tiny.words(5, 3))
    follow = run(engine, next_turn)
    assert ([follow.tokens], follow.cached) == (generate(model, next_turn), len(prompt) + 59)


def test_beams(model_and_runner):
    model, runner = model_and_runner
    prompt = tiny.words(11, 5)
    expected = generate(model, prompt, 8, num_beams=3, num_return_sequences=2)
    assert run(new_engine(runner), prompt, 8, num_beams=3, n=2).choices == expected


@pytest.mark.parametrize("name", ["sliding", "sliding-and-full", "convolution-and-full", "delta-net-and-full"])
def test_known_cache_layers_decode_together(name):
    assert stock_runner(tiny.language_model(name)).batches


def test_qwen_vl_keeps_positions_for_each_sequence():
    model = tiny.qwen_vl()
    text = Prompt(tiny.words(9, 1))
    one = tiny.with_qwen_picture(text, 8, 12, seed=1)
    other = tiny.with_qwen_picture(text, 8, 12, seed=2)
    two = tiny.with_qwen_picture(one, 6, 4, seed=3)
    prompts = [one, text, two, other]
    expected = [generate(model, prompt, 14)[0] for prompt in prompts]
    assert expected[0] != expected[3]

    runner = stock_runner(model)
    assert runner.batches
    assert [run(new_engine(runner), prompt, 14).tokens for prompt in prompts] == expected
    engine = new_engine(runner)
    assert_matches_under_traffic(engine, prompts, expected)
    again = run(engine, two, 14)
    assert (again.tokens, again.cached) == (expected[2], len(two.token_ids) - 1)


def test_gemma_attends_both_ways_inside_a_picture():
    model, pixels = tiny.gemma_vl(), torch.randn(1, 3, 16, 16, generator=torch.Generator().manual_seed(0))
    ids = (*tiny.words(30, 1), *[tiny.IMAGE_TOKEN] * 4, *tiny.words(3, 2))
    prompt = Prompt(ids, (MediaSpan(30, 34, b"a picture", {"pixel_values": pixels}),))
    marks = (torch.tensor([ids]) == tiny.IMAGE_TOKEN).long()
    both_ways, one_way = (
        model(torch.tensor([ids]), pixel_values=pixels, token_type_ids=each)
        .logits[0, -1]
        .log_softmax(-1)
        .topk(5)
        .values
        for each in (marks, None)
    )
    ours = torch.tensor(
        [logprob for _, logprob in run(new_engine(stock_runner(model)), prompt, top_logprobs=5).picks[0][0].top]
    )
    assert (ours - both_ways).abs().max() < 1e-4 < (one_way - both_ways).abs().max()
