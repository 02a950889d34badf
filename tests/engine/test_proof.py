"""The check at load notices a description that is wrong in a part which only a long prompt, or a picture, reaches."""

from dataclasses import replace

import pytest

from tests.support import tiny, tiny_vision
from tests.support.driving import best_runner
from triptych.engine import select
from triptych.engine.families.description import Attention, Rope


def in_attention(change):
    def changed(layer):
        body = layer.mixer.body
        return replace(layer, mixer=replace(layer.mixer, body=change(body))) if isinstance(body, Attention) else layer

    return lambda decoder: replace(decoder, layers=tuple(map(changed, decoder.layers)))


def in_rope(change):
    return in_attention(lambda attention: replace(attention, rope=change(attention.rope)))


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
