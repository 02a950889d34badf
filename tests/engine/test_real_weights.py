"""Greedy tokens equal `generate()` in float32 on real models, with the weights stored as they are by default."""

from functools import partial

import pytest
import torch
from PIL import Image
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText, AutoProcessor, AutoTokenizer

from tests.support.cards import DEVICE
from tests.support.driving import (
    assert_matches_under_traffic,
    best_runner,
    generate,
    gpu_runner,
    new_engine,
    run,
)

CHAT, VISION = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolVLM-256M-Instruct"
STOCK_FOR = {"fused": "", "stock": "a test"}


def assert_exact(runner, prompts, expected):
    assert run(new_engine(runner, 32), prompts[0], len(expected[0])).tokens == expected[0]
    engine = new_engine(runner, 32)
    assert_matches_under_traffic(engine, prompts, expected)
    again = run(engine, prompts[1], len(expected[1]))
    assert again.tokens == expected[1]
    assert again.cached > 20
    runner.close()


@pytest.fixture(scope="module")
def chats():
    tokenizer, reference = (
        AutoTokenizer.from_pretrained(CHAT),
        AutoModelForCausalLM.from_pretrained(CHAT, dtype=torch.float32),
    )
    questions = [
        "Why is the sky blue?",
        "Copy this: " + "the tide came in, and went out. " * 8,
        "Write a sorting function.",
    ]
    prompts = [
        tokenizer.apply_chat_template(
            [{"role": "user", "content": text}], add_generation_prompt=True, return_dict=False
        )
        for text in questions
    ]
    return prompts, [generate(reference, prompt, 24)[0] for prompt in prompts]


@pytest.fixture(scope="module")
def picture_chats():
    from tests.support.files import saved
    from triptych.models.media_prompt import with_media
    from triptych.models.vision import PicturePreparer
    from triptych.types import Picture

    processor = AutoProcessor.from_pretrained(VISION)
    reference = AutoModelForImageTextToText.from_pretrained(VISION, dtype=torch.float32)
    preparer = PicturePreparer(processor, reference.config.image_token_id, thorough_by_default=False)
    chat = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "Describe the colours."}]}]
    text, prompts, expected = processor.apply_chat_template(chat, add_generation_prompt=True), [], []
    for image in (
        Image.new("RGB", (200, 120), "red"),
        Image.effect_mandelbrot((200, 120), (-2, -1, 1, 1), 30).convert("RGB"),
    ):
        inputs = processor(text=text, images=[image], do_image_splitting=False, return_tensors="pt")
        media = {preparer.placeholder: iter([partial(preparer.expand, Picture(saved(image)))])}
        prompts.append(
            with_media(processor.tokenizer.encode(text), media, processor.tokenizer.added_tokens_decoder, list, 8192)
        )
        assert list(prompts[-1].token_ids) == inputs.input_ids[0].tolist()
        expected += generate(
            reference,
            prompts[-1],
            12,
            pixel_values=inputs.pixel_values,
            pixel_attention_mask=inputs.pixel_attention_mask,
        )
    assert expected[0] != expected[1]
    return prompts, expected


@pytest.mark.parametrize("kind", STOCK_FOR)
def test_smollm2(chats, kind):
    runner = best_runner(AutoModelForCausalLM.from_pretrained(CHAT), stock_for=STOCK_FOR[kind])
    assert runner.name == kind
    assert_exact(runner, *chats)


def test_smollm2_on_the_gpus_runner(chats):
    model = AutoModelForCausalLM.from_pretrained(CHAT, dtype=torch.float32).to(DEVICE)
    assert_exact(gpu_runner(model, cache_bytes=1 << 26), *chats)


@pytest.mark.parametrize("kind", STOCK_FOR)
def test_smolvlm(picture_chats, kind):
    runner = best_runner(AutoModelForImageTextToText.from_pretrained(VISION), stock_for=STOCK_FOR[kind])
    assert runner.name == kind
    assert_exact(runner, *picture_chats)
