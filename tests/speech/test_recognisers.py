"""Each kind of recogniser against transformers' own decoding, and what batches and drafts must not change."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import soxr
import torch
import transformers

import triptych
from tests.support.apps import ASR, eventually
from tests.support.checkpoints import Waiter, fetched
from tests.support.files import RATE, encoded, silence
from triptych.media.audio import as_recording
from triptych.models.hub import Checkpoint
from triptych.models.names import Source
from triptych.settings import Settings
from triptych.speech.recognisers.choosing import load_recogniser
from triptych.speech.recognisers.recogniser import RecognitionJob
from triptych.speech.recognisers.whisper import Heard, _change_of_language
from triptych.speech.recognisers.whisper_decoder import WhisperDecoder
from triptych.speech.recognisers.whisper_tokens import WhisperTokens
from triptych.speech.windows import FRAME, Window
from triptych.types import TranscriptionRequest

WAV2VEC2, PARAKEET = "facebook/wav2vec2-base-960h", "nvidia/parakeet-tdt-0.6b-v3"
SAYINGS = ("Good morning to you.", "Elephants are very large. They live in herds, and walk a long way.", "Yes.")
EXACT = Settings(device="cpu", dtype="float32")


def window_of(samples):
    floats = soxr.resample(samples / 32768, RATE, 16000).astype(np.float32)
    return Window(0, floats, np.ones(len(floats) // FRAME + 1, bool))


@torch.inference_mode()
def read_together(recogniser, windows, **request):
    """Their segments, and how many batches that took."""
    job = RecognitionJob(TranscriptionRequest(None, **request), lambda: True)
    readings, results, steps = [recogniser.read(each, job) for each in windows], {}, 0
    works = {next(reading): reading for reading in readings}
    while works:
        steps += 1
        for work in recogniser.advance(list(works)):
            reading = works.pop(work)
            try:
                works[next(reading)] = reading
            except StopIteration as end:
                results[reading] = end.value
    return [results[each] for each in readings], steps


@pytest.fixture(scope="module")
def whisper(app):
    return load_recogniser(Source("openai/whisper-tiny"), EXACT, Waiter())


def test_whispers_batch_writes_what_generate_does(whisper, say):
    windows = [window_of(say(each)) for each in SAYINGS]
    ours, _ = read_together(whisper, windows, language="en", prompt="Animals.")
    theirs = [
        whisper.read(
            each,
            RecognitionJob(
                TranscriptionRequest(None, language="en", prompt="Animals.", options={"num_beams": 1}), lambda: True
            ),
        )
        for each in windows
    ]
    for segments, reading in zip(ours, theirs, strict=True):
        with torch.inference_mode(), pytest.raises(StopIteration) as end:
            next(reading)
        assert [(each.start, each.end, each.tokens) for each in segments] == [
            (each.start, each.end, each.tokens) for each in end.value.value
        ]
        assert segments[0].mean_logprob == pytest.approx(end.value.value[0].mean_logprob, abs=1e-3)


def test_a_draft_saves_steps_and_changes_no_word(whisper, say):
    window = [window_of(say(SAYINGS[1]))]
    [[plain]], steps = read_together(whisper, window, live=True)
    for draft, saved in (
        (plain.text, steps - 1),
        (" ".join(plain.text.split()[:3]) + " wrong words", 3),
        ("No. " * 500, 0),
    ):
        [[drafted]], fewer = read_together(whisper, window, live=True, draft=draft)
        assert (drafted.tokens, steps - fewer >= saved) == (plain.tokens, True)


def test_windows_of_a_recording_and_of_other_callers_share_a_batch(app, say, monkeypatch):
    sizes, step = [], WhisperDecoder.step
    monkeypatch.setattr(WhisperDecoder, "step", lambda self, rows: step(self, sizes.append(len(rows)) or rows))

    def transcribe(samples):
        return app.client.audio.transcriptions.create(model=ASR, file=("a.wav", encoded(samples))).text

    assert transcribe(np.tile(np.concatenate([say(SAYINGS[0]), silence(30)]), 4)).lower().count("morning") == 4
    assert max(sizes) == 3
    sizes.clear()
    with ThreadPoolExecutor(2) as threads:
        first, second = threads.map(transcribe, [say(SAYINGS[1]), say(SAYINGS[0])])
    assert ("herds" in first, "morning" in second, max(sizes)) == (True, True, 2)
    eventually(lambda: not app.backend("asr_model")._windows)


def test_language_auto_is_detected(client, say):
    reply = client.audio.transcriptions.create(
        model=ASR, file=("a.wav", encoded(say(SAYINGS[0]))), language="auto", response_format="verbose_json"
    )
    assert reply.language == "english"


def test_wav2vec2_with_word_times(app, library, say):
    sound = encoded(
        np.concatenate([silence(2), say("Good morning to you."), silence(2), say("Elephants are very large.")])
    )
    heard = triptych.transcribe(sound, model=WAV2VEC2, language="en-GB", word_times=True)
    assert [each.text.strip() for each in heard.segments] == ["GOOD MORNING TO YOU", "ELEPHANTS ARE VERY LARGE"]
    assert heard.words[0].start == pytest.approx(2, abs=0.15)
    assert heard.words[-1].end == pytest.approx(as_recording(sound, 60).seconds - 0.3, abs=0.25)
    for options in ({"language": "de"}, {"prompt": "Tea."}, {"translate": True}, {"temperature": 0.5}):
        with pytest.raises(triptych.InvalidRequestError):
            triptych.transcribe(sound, model=WAV2VEC2, **options)
    assert app.client.models.retrieve(WAV2VEC2).kind == "transcription"
    triptych.unload(WAV2VEC2)


@pytest.mark.parametrize("head", ["TDT", "RNNT", "CTC"])
def test_a_tiny_parakeets_batch_writes_what_generate_does(head, say, tmp_path):
    real = Checkpoint(Source(PARAKEET)).folder
    for name in ("tokenizer.json", "tokenizer_config.json", "processor_config.json"):
        shutil.copy(real / name, tmp_path)
    encoder = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    encoder |= {"num_mel_bins": 128, "subsampling_conv_channels": 8, "initializer_range": 0.2}
    blank, torch_seed = 8192, torch.manual_seed(0)
    own = {"pad_token_id": blank} if head == "CTC" else {"blank_token_id": blank, "decoder_hidden_size": 16}
    config = getattr(transformers, f"Parakeet{head}Config")(encoder_config=encoder, vocab_size=blank + 1, **own)
    model = getattr(transformers, f"ParakeetFor{head}")(config).eval()
    output = model.ctc_head if head == "CTC" else model.joint.head
    for tensor in (
        output.weight,
        *([] if head == "CTC" else [model.encoder_projector.weight, *model.decoder.parameters()]),
    ):
        tensor.data.normal_(0, 0.3, generator=torch_seed)
    output.bias.data[:300], output.bias.data[blank] = -99, 3  # the first are control tokens
    output.bias.data[blank + 1 : blank + 2] = -99  # `generate` would stay on a frame for ever, at steps of 0
    model.save_pretrained(tmp_path)

    windows, features = (
        [window_of(say(each)) for each in SAYINGS],
        transformers.AutoFeatureExtractor.from_pretrained(tmp_path),
    )
    ours, batches = read_together(load_recogniser(Source(str(tmp_path), True), EXACT, Waiter()), windows)
    for window, segments in zip(windows, ours, strict=True):
        inputs = features(window.samples, sampling_rate=16000, return_tensors="pt")
        written = (
            model.generate(**inputs)
            if head == "CTC"
            else model.generate(**inputs, decoder_start_token_id=blank, max_new_tokens=2000).sequences
        )
        tokens = written[0].unique_consecutive() if head == "CTC" else written[0]
        assert [token for each in segments for token in each.tokens] == tokens[tokens != blank].tolist() != []
    assert batches == 1


@pytest.mark.heavy
@pytest.mark.parametrize("name", [PARAKEET, "nvidia/parakeet-ctc-0.6b", "openai/whisper-large-v3-turbo"])
def test_larger_recognisers(library, say, name):
    heard = triptych.transcribe(
        encoded(np.concatenate([silence(2), say(SAYINGS[1])])), model=fetched(name), word_times=True
    )
    assert [word.text.lower().strip(".,") for word in heard.words] == SAYINGS[1].lower().replace(".", "").replace(
        ",", ""
    ).split()
    assert heard.words[0].start == pytest.approx(2, abs=0.25)
    triptych.unload(fetched(name))


def test_the_cpus_short_cuts_change_no_word(whisper, say):
    hurried = load_recogniser(Source("openai/whisper-tiny"), Settings(device="cpu"), Waiter())
    windows = [window_of(say(each)) for each in SAYINGS]
    for options in ({}, {"live": True}):
        exact, quick = (read_together(each, windows, language="en", **options)[0] for each in (whisper, hurried))
        assert [_words(each) for each in quick] == [_words(each) for each in exact]


def _words(segments):
    return re.findall(r"\w+", " ".join(each.text for each in segments).lower())


def test_a_sentence_that_whisper_leaps_over_is_read_again(whisper, say, monkeypatch):
    window, stretches = (
        window_of(np.concatenate([say(SAYINGS[1]), silence(1), say(SAYINGS[1])])),
        WhisperTokens.stretches,
    )

    def leaping(self, tokens, seconds):
        found, unclosed = stretches(self, tokens, seconds)
        is_whole = seconds == window.seconds
        return ([replace(found[0], end=seconds, tokens=found[0].tokens[:2])], []) if is_whole else (found, unclosed)

    monkeypatch.setattr(WhisperTokens, "stretches", leaping)
    window.speech[len(window.speech) // 2 - 10 : len(window.speech) // 2 + 10] = False
    assert _words(read_together(whisper, [window], language="en")[0][0]).count("herds") == 2


@pytest.mark.parametrize("pause", [3, 8])
def test_a_long_pause_loses_no_short_sentence_and_no_subtitle_stands_through_it(library, say, pause, monkeypatch):
    before, stretches = say("The weather is fine today."), WhisperTokens.stretches

    def leaping(self, tokens, seconds):
        found, unclosed = stretches(self, tokens, seconds)
        return [replace(each, end=seconds) for each in (found + unclosed)[:1]], []

    monkeypatch.setattr(WhisperTokens, "stretches", leaping)
    first, second = triptych.transcribe(encoded(np.concatenate([before, silence(pause), say("Thank you.")]))).segments
    assert _words([first, second])[-3:] == ["today", "thank", "you"]
    assert second.start - first.end > pause - 1.2


def test_a_window_is_parted_where_its_language_changes():
    def heard(*french):
        phrases = {2.0 * at: {"en": 1 - each, "fr": each} for at, each in enumerate(french)}
        return Heard(None, None, None, {"en": 0.8, "fr": 0.2}, phrases, 0)

    assert _change_of_language(heard(0.001, 0.002, 0.3, 0.2)) == 4
    assert _change_of_language(heard(0.3, 0.001)) == 2
    assert [_change_of_language(heard(*odds)) for odds in ((), (0.001, 0.05), (0.2, 0.3))] == [None] * 3
