"""Processors whose video part needs torchvision still prepare pictures without it."""

import pytest
import transformers

from tests.support.apps import CHAT, VISION
from tests.support.files import plain
from triptych.models.hub import Checkpoint
from triptych.models.names import Source
from triptych.models.processors import load_processor
from triptych.models.vision import PicturePreparer
from triptych.types import Picture


def prepared(name):
    checkpoint = Checkpoint(Source.of(str(name), trusted=True))
    config = transformers.AutoConfig.from_pretrained(checkpoint.folder)
    processor = load_processor(checkpoint, config, transformers.AutoTokenizer.from_pretrained(checkpoint.folder), {})
    return PicturePreparer(processor, config.image_token_id, False).expand(Picture(plain("red")), 999)


def test_smolvlm2s_pictures_are_as_smolvlms():
    ours, expected = prepared("HuggingFaceTB/SmolVLM2-500M-Video-Instruct"), prepared(VISION)
    assert ours.token_ids == expected.token_ids
    assert ours.spans[0].inputs["pixel_values"].allclose(expected.spans[0].inputs["pixel_values"], atol=0.02)


@pytest.mark.parametrize("family", ["qwen2_5_vl", "qwen3_vl"])
def test_qwens(family, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(CHAT)
    tokenizer.add_special_tokens({"additional_special_tokens": ["<|image_pad|>"]})
    tokenizer.save_pretrained(tmp_path)
    transformers.AutoConfig.for_model(
        family, image_token_id=tokenizer.convert_tokens_to_ids("<|image_pad|>")
    ).save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text('{"image_processor_type": "Qwen2VLImageProcessor"}')
    (tmp_path / "model.safetensors").touch()
    [span] = prepared(tmp_path).spans
    assert span.end - span.start == span.inputs["image_grid_thw"].prod() // 4
