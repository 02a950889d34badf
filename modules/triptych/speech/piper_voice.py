"""Piper voices, by name from the Hub or from a file."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from triptych.errors import ModelLoadError, ModelNotFoundError
from triptych.media.sound_files import to_speech_rate
from triptych.models import hardware
from triptych.models.hub import Loading, Source, fetch_file

REPO = "rhasspy/piper-voices"
VOICE_NAME = re.compile(r"(([a-z]{2,3})_[A-Z]{2})-(\w+)-(x_low|low|medium|high)")
PAUSE_SECONDS = 0.2  # after each sentence
PEAK = 0.9
MOST_PHONEMES = 400  # said at once: memory grows with their square, and one digit can be twenty


class Voice:
    def __init__(self, source: Source, loading: Loading) -> None:
        try:
            import piper
        except ImportError:
            raise ModelLoadError(
                "Speech needs piper-tts, which is GPL and so an extra: pip install piper-tts"
            ) from None
        model, config = _files(source, loading)
        loading.admit(2 * model.stat().st_size)
        loading.report("loading")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = min(4, hardware.allowed_cores())
        options.enable_cpu_mem_arena = False  # it would keep the longest sentence's memory for good
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # the chat model runs meanwhile
        session = onnxruntime.InferenceSession(str(model), options, providers=["CPUExecutionProvider"])
        self._piper = piper
        self._voice: Any = piper.PiperVoice(session, piper.PiperConfig.from_dict(json.loads(config.read_text("utf-8"))))

    def breaths(self, sentence: str, speed: float) -> Iterator[list[str]]:
        """Its phonemes, in pieces that can each be said at once."""
        for phonemes in self._voice.phonemize(sentence):
            yield from _cut_between_words(phonemes, int(MOST_PHONEMES * min(1, speed)))

    def say(self, phonemes: list[str], speed: float) -> bytes:
        voice, rate = self._voice, self._voice.config.sample_rate
        manner = self._piper.SynthesisConfig(length_scale=voice.config.length_scale / speed)
        samples = voice.phoneme_ids_to_audio(voice.phonemes_to_ids(phonemes), manner)
        pause = np.zeros(int(PAUSE_SECONDS / speed * rate), np.float32)
        return to_speech_rate(np.append(samples * PEAK / max(np.abs(samples).max(), 1e-3), pause), rate)


def _cut_between_words(phonemes: list[str], longest: int) -> Iterator[list[str]]:
    while len(phonemes) > longest:
        cut = next((at for at in range(longest, longest // 2, -1) if phonemes[at] == " "), longest)
        yield phonemes[:cut]
        phonemes = phonemes[cut:]
    if phonemes:
        yield phonemes


def _files(source: Source, loading: Loading) -> tuple[Path, Path]:
    if source.is_folder:
        model = Path(source.name).expanduser()
        return model, model.with_name(f"{model.name}.json")
    unknown = ModelNotFoundError(
        f"There is no voice {source.name!r}. Voices are named like en_US-ljspeech-medium; "
        f"they are listed at https://huggingface.co/{REPO}.",
        param="voice",
    )
    if not (parts := VOICE_NAME.fullmatch(source.name)):
        raise unknown
    locale, language, speaker, quality = parts.groups()
    path = f"{language}/{locale}/{speaker}/{quality}/{source.name}.onnx"
    try:
        config = fetch_file(REPO, f"{path}.json", loading)
    except ModelNotFoundError:
        raise unknown from None
    return fetch_file(REPO, path, loading), config
