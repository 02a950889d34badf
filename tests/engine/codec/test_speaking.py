"""Models that write codec tokens, against transformers' own `generate`."""

import base64
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from tests.engine.test_audio_input import noise, their_inputs
from tests.support import tiny_sound
from tests.support.apps import eventually, launched, user
from tests.support.calls import calling, sound_of
from tests.support.files import about, plain
from tests.support.tiny_sound import ID
from triptych.engine.codec import csm, talker
from triptych.engine.codec.token_to_wave import WaveStream
from triptych.speech.wording import as_said

TEXTS = ["Hello there.", "A longer one, with <s> in it.", "Hm."]
SPOKEN = {"modalities": ["text", "audio"], "max_tokens": 6}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("speaking")


@pytest.fixture(scope="module")
def voice(folder):
    return tiny_sound.csm(folder / "csm")


@pytest.fixture(scope="module")
def omni(folder):
    return tiny_sound.qwen2_5_omni(folder / "omni")


@pytest.fixture(scope="module")
def with_csm(folder, voice):
    with launched(voice=str(folder / "csm"), dtype="float32", tabs="chat", chat_model=str(folder / "omni")) as app:
        yield app


@pytest.fixture(scope="module")
def with_omni(folder, omni):
    with launched(chat_model=str(folder / "omni"), dtype="float32", tabs="chat", default_seed=1) as app:
        yield app


def samples_of(pcm):
    return np.frombuffer(pcm, "<i2") / 32767


def batch_sizes(monkeypatch, kind):
    sizes, write = [], kind._write
    monkeypatch.setattr(kind, "_write", lambda self, rows: write(self, sizes.append(len(rows)) or rows))
    return sizes


def test_csm_in_a_batch_gives_the_samples_that_it_gives_alone(omni, with_csm, voice, folder, monkeypatch):
    sizes, options = (
        batch_sizes(monkeypatch, csm.CsmBatch),
        {"model": "tts-1", "voice": "alloy", "response_format": "pcm"},
    )
    with ThreadPoolExecutor(3) as threads:
        ours = list(threads.map(lambda text: with_csm.client.audio.speech.create(input=text, **options).content, TEXTS))
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder / "csm")
    for text, pcm in zip(TEXTS, ours, strict=True):
        ids = tokenizer(f"[0]{as_said(text, 'en')}", return_tensors="pt", split_special_tokens=True)
        greedy = {"do_sample": False, "depth_decoder_do_sample": False, "max_new_tokens": len(pcm) // 2 // 1920}
        [theirs] = voice.generate(**ids, **greedy, output_audio=True)
        assert theirs.std() > 0.01
        assert np.abs(samples_of(pcm) - theirs.clamp(-1, 1).numpy()).max() < 1e-3
    assert max(sizes) > 1


def test_csm_streams_ends_by_itself_and_can_be_cancelled(omni, with_csm, monkeypatch):
    options = {
        "model": "tts-1",
        "voice": "alloy",
        "response_format": "pcm",
        "input": "A sentence of some length. " * 300,
    }
    with with_csm.client.audio.speech.with_streaming_response.create(**options) as response:
        assert next(_still_open := response.iter_bytes())
        assert sum(with_csm.backend("voice").occupancy()) == 1
    eventually(lambda: with_csm.backend("voice").occupancy() == (0, 0), 20)
    assert with_csm.post("/v1/audio/speech", input="Hi.", speed=2).json()["error"]["param"] == "speed"

    drawn = iter([5] * 12)
    monkeypatch.setattr(csm, "draw_codes", lambda *_: [next(drawn, 0)])
    assert len(with_csm.post("/v1/audio/speech", input="Hi.", response_format="pcm").content) == 3 * 2 * 1920


def test_csm_speaks_a_chats_answer_and_a_calls(omni, with_csm):
    reply = with_csm.chat(audio={"voice": "alloy", "format": "pcm16"}, **SPOKEN | {"max_tokens": 20})
    assert len(base64.b64decode(reply.choices[0].message.audio.data)) % 3840 == 0
    with calling(with_csm) as line:
        line.send("response.create", response={"max_output_tokens": 20})
        assert sound_of(line.until("response.done"))


@pytest.fixture
def codes(monkeypatch):
    """Those of each answer, which is spoken greedily and for at most 60 codes."""
    monkeypatch.setitem(talker.MANNER, "temperature", 0)
    monkeypatch.setattr(talker, "FEWEST_ALLOWED", 0)
    monkeypatch.setattr(talker, "CODES_A_TOKEN", 12)
    written, decode = {}, WaveStream.decode
    monkeypatch.setattr(
        WaveStream, "decode", lambda self, own, is_all: decode(self, written.setdefault(self, own), is_all)
    )
    return written


def with_mask(_talker, args, given):
    """`generate` drops a mask that hides nothing, and with none the talker leaves out its codec's opening tokens."""
    read = (
        given["cache"].get_seq_length()
        + (given["input_ids"] if given.get("inputs_embeds") is None else given["inputs_embeds"]).shape[1]
    )
    return args, given | {"attention_mask": torch.ones(1, read, dtype=torch.long)}


def generated(omni, inputs, speaker, count, noise_of):
    """The text's tokens, the codes and the samples."""
    kept, given = [], {"thinker_max_new_tokens": 6, "talker_max_new_tokens": count, "talker_eos_token_id": [60, 62]}
    with (
        pytest.MonkeyPatch.context() as patch,
        omni.talker.register_forward_pre_hook(with_mask, with_kwargs=True),
        omni.token2wav.register_forward_pre_hook(lambda _, args: kept.append(args[0])),
    ):
        noise = noise_of(0, count)
        patch.setattr(torch, "randn", lambda *_, **__: noise)
        inputs = {name.replace("pixel", "thinker_pixel"): each for name, each in inputs.items()}
        tokens, samples = omni.generate(
            **inputs, **given, speaker=speaker, talker_do_sample=False, thinker_do_sample=False
        )
    return tokens[0, inputs["input_ids"].shape[1] :].tolist(), kept[0][0].tolist(), samples.numpy()


def test_omni_writes_text_and_speech_together_in_a_batch(with_omni, omni, folder, codes, monkeypatch):
    sizes, tokenizer = (
        batch_sizes(monkeypatch, talker.TalkerBatch),
        transformers.AutoTokenizer.from_pretrained(folder / "omni"),
    )
    chat = "<|im_start|>user\n{}<|im_end|><|im_start|>assistant\n"
    sound = {"type": "input_audio", "input_audio": {"data": base64.b64encode(noise(1.3)).decode(), "format": "wav"}}
    picture = transformers.AutoImageProcessor.from_pretrained(folder / "omni")(
        Image.new("RGB", (96, 64), "red"), return_tensors="pt"
    )
    shown = f"<|vision_bos|>{'<|IMAGE|>' * int(picture.image_grid_thw.prod() // 4)}<|vision_eos|>Why?"
    cases = [
        (user("Why? " * 40), "alloy", "Chelsie", dict(tokenizer(chat.format("Why? " * 40), return_tensors="pt"))),
        (user("Why? " * 40), "ethan", "Ethan", dict(tokenizer(chat.format("Why? " * 40), return_tensors="pt"))),
        (
            user([sound, {"type": "text", "text": "Why?"}]),
            "Ethan",
            "Ethan",
            their_inputs("qwen2_5_omni", folder / "omni", omni, noise(1.3)),
        ),
        (
            about("Why?", plain("red")),
            "Ethan",
            "Ethan",
            dict(tokenizer(chat.format(shown), return_tensors="pt")) | dict(picture),
        ),
    ]
    with ThreadPoolExecutor(4) as threads:
        replies = list(
            threads.map(
                lambda case: with_omni.chat(case[0], audio={"voice": case[1], "format": "pcm16"}, **SPOKEN), cases
            )
        )
    for (_, _, speaker, inputs), reply in zip(cases, replies, strict=True):
        audio = reply.choices[0].message.audio
        ours = samples_of(base64.b64decode(audio.data))
        tokens, their_codes, samples = generated(omni, inputs, speaker, len(ours) // 40, next(iter(codes)).noise)
        assert their_codes in codes.values()
        assert audio.transcript.rstrip("\ufffd") == tokenizer.decode(tokens).rstrip("\ufffd")  # a cut character
        assert samples.std() > 0.01
        assert np.abs(ours - samples).max() < 2e-3
    assert max(sizes) > 1


def test_omnis_sound_comes_while_it_writes_and_stops_with_the_request(with_omni, codes):
    with with_omni.chat(
        audio={"voice": "alloy", "format": "pcm16"}, stream=True, **SPOKEN | {"max_tokens": 1500}
    ) as chunks:
        deltas = (chunk.choices[0].delta.to_dict() for chunk in chunks)
        assert any("data" in delta.get("audio", {}) for delta in deltas)
        assert any(delta.get("content") for delta in deltas)
    eventually(lambda: not with_omni.backend().engine.busy, 20)
    assert with_omni.client.models.list().data[0].capabilities["emits"] == ["sound", "text"]
    silent = with_omni.chat(audio={"voice": "alloy", "format": "pcm16"}, logit_bias={ID["</s>"]: 100}, **SPOKEN)
    assert (silent.choices[0].finish_reason, silent.choices[0].message.audio.data) == ("stop", "")


def test_omni_hears_a_calls_turn_and_answers_in_its_own_voice(with_omni, codes, say):
    with calling(with_omni) as line:
        line.update({"turn_detection": None}, {"voice": "Ethan"}, max_output_tokens=6, instructions="")
        line.append(said := say("Good morning to you."))
        line.send("input_audio_buffer.commit")
        line.send("response.create")
        events = line.until("response.done")
    assert len(sound_of(events)) == 80 * len(list(codes.values())[-1])
    assert events[-1].response.usage.input_tokens == pytest.approx(20 + 25 * len(said) / 24000, abs=2)
