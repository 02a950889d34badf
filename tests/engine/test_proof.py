"""The check at load notices a description that is wrong in a part which only a long prompt, or a picture, reaches."""

from dataclasses import replace

import pytest

from tests.support import tiny, tiny_vision
from tests.support.driving import best_runner
from triptych.engine import proof, select
from triptych.engine.families.description import Attention, Rope


def in_attention(change):
    def changed(layer):
        body = layer.mixer.body
        return replace(layer, mixer=replace(layer.mixer, body=change(body))) if isinstance(body, Attention) else layer

    return lambda decoder: replace(decoder, layers=tuple(map(changed, decoder.layers)))


def in_rope(change):
    return in_attention(lambda attention: replace(attention, rope=change(attention.rope)))


def one_expert_fewer(decoder):
    def changed(block):
        return replace(block, body=replace(block.body, used=block.body.used - 1))

    layers = (replace(layer, feed_forward=changed(layer.feed_forward)) for layer in decoder.layers)
    return replace(decoder, layers=tuple(layers))


WIDE = {"sliding_window": 1024}
FAR = {"original_max_position_embeddings": 1024}
MISTAKES = {
    "no window": ("sliding", WIDE, in_attention(lambda each: replace(each, window=None))),
    "a window one too wide": ("sliding", WIDE, in_attention(lambda each: replace(each, window=each.window + 1))),
    "no switch of rope": ("longrope", FAR, in_rope(lambda rope: Rope(rope.frequencies, rope.scale))),
    "always stretched": ("longrope", FAR, in_rope(lambda rope: replace(rope, frequencies=rope.stretched))),
    "a wrong slowest turn": ("llama", {}, in_rope(lambda rope: Rope((*rope.frequencies[:-1], 1e-5)))),
    "no growth of queries": (
        "ministral3",
        {"rope_parameters": tiny.YARN | FAR | {"factor": 2.0, "llama_4_scaling_beta": 0.1}},
        lambda decoder: replace(decoder, query_growth=None),
    ),
    "an expert too few": ("mixtral", {}, one_expert_fewer),
    "pictures seen one way": ("gemma3", None, in_attention(lambda each: replace(each, sees_whole_spans=False))),
    "axes mixed up": ("qwen3_vl", None, in_rope(lambda rope: replace(rope, axes=rope.axes[::-1]))),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_wrong_description_steps_aside(mistake, monkeypatch, caplog):
    name, changes, spoil = MISTAKES[mistake]
    model = tiny_vision.vision_model(name) if changes is None else tiny.language_model(name, **changes)
    right = best_runner(model, "float32")
    right.close()
    monkeypatch.setattr(select, "describe", lambda config, describe=select.describe: spoil(describe(config)))
    with caplog.at_level("INFO", "triptych"):
        assert (right.name, best_runner(model, "float32").name) == ("fused", "stock")
    assert "its logits differ" in caplog.text


@pytest.mark.parametrize(("name", "expected"), [("granite-experts", "fused"), ("granite", "stock")])
def test_only_a_model_with_experts_may_differ_on_one_prompt(name, expected, monkeypatch):
    """The real granite-3.1-1b-a400m-instruct does at int8, by 8% in its last three tokens."""
    shifts, errors = iter([0.08]), proof.relative_errors
    monkeypatch.setattr(proof, "relative_errors", lambda *logits: errors(*logits) + next(shifts, 0))
    runner = best_runner(tiny.language_model(name), "float32")
    runner.close()
    assert runner.name == expected
