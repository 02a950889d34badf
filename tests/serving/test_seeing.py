"""A model that is meant to see answers for its pictures itself, with or without torchvision, or says what it lacks."""

import json
import re
from importlib.util import find_spec

import numpy as np
import pytest
import torch
import transformers

import triptych
from tests.support import tiny_pictures, tiny_sound
from tests.support.adapters import adapted
from tests.support.asking import generation_for, status
from triptych.errors import InvalidRequestError
from triptych.library import shared
from triptych.media.sound_files import wav
from triptych.models.hub import Checkpoint
from triptych.models.names import Source
from triptych.models.processors import load_processor
from triptych.models.vision import PicturePreparer
from triptych.types import Picture

GREEDY = {"temperature": 0, "max_tokens": 4, "logprobs": True}
CHAT = "<|im_start|>user\n{}Why?<|im_end|><|im_start|>assistant\n"
PICTURE = tiny_pictures.scene(500, 300)
TILES = "".join(f"<|img_row_{row}_col_{column}|>{'<|IMAGE|>' * 16}" for row in (1, 2) for column in (1, 2, 3))
# What transformers' own processors make of PICTURE with torchvision 0.28: the text, the pixels' shape, and six of them.
WITH_TORCHVISION = {
    "mistral3": (
        "[IMG_BREAK]".join(["<|IMAGE|>" * 10] * 6) + "[IMG_END]",
        (1, 3, 168, 280),
        [-1.792, 0.281, -1.354, -1.512, 0.019, 1.62],
    ),
    "lfm2_vl": (
        f"<|image_start|>{TILES}<|img_thumbnail|>{'<|IMAGE|>' * 15}<|image_end|>",
        (7, 64, 768),
        [-1.0, -0.459, -0.369, -0.216, -0.835, 1.106],
    ),
    "gemma4_unified": (
        f"<|vision_bos|>{'<|IMAGE|>' * 60}<|vision_eos|>",
        (1, 70, 432),
        [0.004, 0.961, 0.071, 0.153, 0.125, 0.902],
    ),
}


@pytest.fixture
def served(tmp_path, monkeypatch, pool):
    """No other model can stand in, to see or to transcribe."""

    def served(model=tmp_path, **settings):
        (nothing := tmp_path / "nothing").mkdir(exist_ok=True)
        generation = generation_for(str(model), vision_model=str(nothing), asr_model=str(nothing), **settings)
        monkeypatch.setattr(shared, "_shared", generation)
        return generation

    return served


def prepared(folder, model, picture):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    processor = load_processor(Checkpoint(Source(str(folder), is_path=True)), model.config, tokenizer, {})
    expansion = PicturePreparer(processor, model.config.image_token_id, False).expand(picture, 9999)
    return tokenizer, tokenizer.decode(expansion.token_ids), dict(expansion.spans[0].inputs)


def assert_as_generated(reply, model, ids, inputs):
    if model.config.model_type == "gemma4_unified":
        inputs = inputs | {"mm_token_type_ids": (ids == model.config.image_token_id).long()}
    options = {"max_new_tokens": 4, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    output = model.generate(input_ids=ids, **inputs, **options)
    expected = torch.cat(output.logits).log_softmax(-1)[range(4), output.sequences[0, -4:]]
    assert reply.usage.prompt_tokens == ids.shape[1]
    assert [each.logprob for each in reply.logprobs] == pytest.approx(expected.tolist(), abs=2e-3)


@pytest.mark.parametrize("family", WITH_TORCHVISION)
def test_a_picture_is_prepared_as_with_torchvision(family, tmp_path):
    model, (text, shape, values) = getattr(tiny_pictures, family)(tmp_path), WITH_TORCHVISION[family]
    _, ours, inputs = prepared(tmp_path, model, Picture(PICTURE, "high"))
    pixels = inputs["pixel_values"]
    assert (ours, pixels.shape) == (text, shape)
    places = torch.linspace(0, pixels.numel() * 0.7, 6).long()
    assert pixels.flatten()[places].tolist() == pytest.approx(values, abs=0.03)


@pytest.mark.parametrize("family", WITH_TORCHVISION)
def test_the_named_model_sees(family, tmp_path, served):
    model, generation = getattr(tiny_pictures, family)(tmp_path), served(dtype="float32")
    for picture in (PICTURE, tiny_pictures.scene(500, 9)):
        tokenizer, text, inputs = prepared(tmp_path, model, Picture(picture))
        ids = tokenizer(CHAT.format(text), return_tensors="pt").input_ids
        assert_as_generated(triptych.chat("Why?", files=[picture], **GREEDY), model, ids, inputs)
    assert status(generation, "default").runner == "fused"


@pytest.mark.parametrize(
    ("settings", "runner"), [({}, "fused"), ({"attn_implementation": "eager"}, "stock")], ids=["fused", "stock"]
)
def test_gemma_4_unified_hears(settings, runner, tmp_path, served):
    model, generation = tiny_pictures.gemma4_unified(tmp_path), served(dtype="float32", **settings)
    samples = (np.random.default_rng(0).normal(size=20500) * 3000).astype("<i2")
    inputs = dict(transformers.Gemma4UnifiedAudioFeatureExtractor()([samples / 32768], return_tensors="pt"))
    text = CHAT.format(f"<|audio_bos|>{'<|AUDIO|>' * 33}<|audio_eos|>")
    ids = transformers.AutoTokenizer.from_pretrained(tmp_path)(text, return_tensors="pt").input_ids
    assert_as_generated(triptych.chat("Why?", files=[wav(samples.tobytes(), 16000)], **GREEDY), model, ids, inputs)
    assert status(generation, "default").runner == runner


def test_gemma_4_unified_takes_int4(tmp_path, served):
    tiny_pictures.gemma4_unified(tmp_path)
    generation = served(quantization="int4")
    assert len(triptych.chat("Why?", files=[PICTURE], **GREEDY).logprobs) == 4
    assert status(generation, "default").quantization == "int4"


@pytest.mark.skipif(bool(find_spec("torchvision")), reason="torchvision is installed")
@pytest.mark.parametrize("through_an_adapter", [False, True])
def test_one_that_needs_torchvision_chats_and_says_what_to_install(through_an_adapter, tmp_path, served):
    tiny_pictures.mistral3(name := tmp_path / "base")
    needy = {"processor_class": "Llama4Processor", "image_processor": {"image_processor_type": "Llama4ImageProcessor"}}
    (name / "processor_config.json").write_text(json.dumps(needy))
    if through_an_adapter:
        base = transformers.AutoModelForImageTextToText.from_pretrained(name)
        adapted(base, name := tmp_path / "adapter", target_modules=r".*language_model.*q_proj")
    served(name)
    for _ in range(2):
        with pytest.raises(InvalidRequestError, match=re.escape('pip install torchvision "torch==')):
            triptych.chat("Why?", files=[PICTURE])
        assert len(triptych.chat("Why?", **GREEDY).logprobs) == 4


def test_a_vision_model_in_memory_without_its_processor_says_so(tmp_path, served):
    pair = tiny_pictures.mistral3(tmp_path), tiny_sound.save_tokenizer(tmp_path, tiny_sound.template())
    served()
    with pytest.raises(InvalidRequestError, match=r"pass model=\(model, processor\)"):
        triptych.chat("Why?", files=[PICTURE], model=pair)
