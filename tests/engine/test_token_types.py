"""On the stock runner, a model attends to pictures as its processor's token types would have it."""

import pytest
import torch
from transformers import AutoConfig, AutoModelForImageTextToText

from tests.support import tiny, tiny_vision
from tests.support.driving import finish, new_engine, run, stock_runner, submit
from triptych.engine.stock.token_types import token_types
from triptych.types import MediaSpan, Prompt


def paligemma():
    text = {"model_type": "gemma", "head_dim": 16, "use_bidirectional_attention": False} | tiny.COMMON
    vision = tiny_vision.TOWER | {"model_type": "siglip_vision_model", "image_size": 8, "patch_size": 4}
    config = AutoConfig.for_model(
        "paligemma", text_config=text, vision_config=vision, projection_dim=64, image_token_index=tiny.IMAGE_TOKEN
    )
    torch.manual_seed(0)
    return tiny.finished(AutoModelForImageTextToText.from_config(config))


@pytest.mark.parametrize("family", ["gemma4", "gemma4_unified", "paligemma"])
def test_two_pictures_in_a_prompt_of_several_chunks_and_its_next_turn(family):
    if family == "paligemma":
        model, inputs, count = paligemma(), {"pixel_values": torch.randn(1, 3, 8, 8)}, 4
    else:
        model, (*_, inputs, count) = tiny_vision.vision_model(family), tiny_vision.MODELS[family]
    other = inputs | {"pixel_values": inputs["pixel_values"].flip(1)}
    picture = [tiny.IMAGE_TOKEN] * count
    ids = (*tiny.words(20, 1), *picture, *tiny.words(3, 2), *picture, *tiny.words(30, 3))
    spans = MediaSpan(20, 20 + count, b"one", inputs), MediaSpan(23 + count, 23 + 2 * count, b"two", other)
    both = {name: torch.cat([inputs[name], other[name]]) for name in inputs}
    engine = new_engine(stock_runner(model))

    for prompt in (ids, ids, (*ids, *tiny.words(5, 4))):
        beside = submit(engine, tiny.words(4, 5), 30)
        answer = run(engine, Prompt(prompt, spans), 4, top_logprobs=0, suppress_tokens=(tiny.IMAGE_TOKEN,))
        finish(engine)
        whole = torch.tensor([[*prompt, *answer.tokens]])
        types = {"mm_token_type_ids": (whole == tiny.IMAGE_TOKEN).long()}
        if family == "paligemma":
            types = {"token_type_ids": (torch.arange(whole.shape[1]) >= len(prompt)).long()[None]}
        expected = model(whole, **both, **types).logits[0, -5:-1].log_softmax(-1)[range(4), answer.tokens]
        assert [pick.logprob for pick in answer.picks[0]] == pytest.approx(expected.tolist(), abs=2e-4)
        assert len(beside.listener.tokens) == 30


def test_a_processors_own_marks_cover_the_cache_for_a_mask_and_only_new_tokens_for_a_router():
    config = AutoConfig.for_model("ernie4_5_vl_moe", image_token_id=9)
    marks = {"moe_mm_token_type_ids": torch.ones(1, 4, dtype=torch.long)}
    prompt = Prompt((5, 5, 7, 9, 9, 8, 5), (MediaSpan(2, 6, b"", marks),))
    types = token_types(config, ("mm_token_type_ids", *marks), prompt, 1, 7)
    assert types["mm_token_type_ids"].tolist() == [[0, 0, 0, 1, 1, 0, 0]]
    assert types["moe_mm_token_type_ids"].tolist() == [[0, 1, 1, 1, 1, 0]]
