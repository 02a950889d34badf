"""Piper voices, by name from the Hub or from a file."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from triptych.errors import ModelLoadError, is_out_of_memory
from triptych.media.sound_files import to_speech_rate
from triptych.models import hardware
from triptych.models.hub import Loading, Source
from triptych.speech.voice_files import VoiceFiles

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
        files = VoiceFiles(source, loading.report)
        loading.admit(2 * files.model.stat().st_size)
        loading.report("loading")
        try:
            config = piper.PiperConfig.from_dict(json.loads(files.config.read_text("utf-8-sig")))
        except (KeyError, TypeError) as error:
            raise ModelLoadError(f"{files.config.name} is not a Piper voice's config: {error!r}.") from None
        try:
            session = _open_session(files.model)
        except Exception as error:  # only reading all of an ONNX file shows whether it is whole
            if is_out_of_memory(error):
                raise
            session = _open_session(files.mended(f"is cut short, damaged or no voice ({str(error).strip()})"))
        self._piper = piper
        self._voice: Any = piper.PiperVoice(session, config)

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


def _open_session(model: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = min(4, hardware.allowed_cores())
    options.enable_cpu_mem_arena = False  # it would keep the longest sentence's memory for good
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # the chat model runs meanwhile
    return onnxruntime.InferenceSession(str(model), options, providers=["CPUExecutionProvider"])


def _cut_between_words(phonemes: list[str], longest: int) -> Iterator[list[str]]:
    while len(phonemes) > longest:
        cut = next((at for at in range(longest, longest // 2, -1) if phonemes[at] == " "), longest)
        yield phonemes[:cut]
        phonemes = phonemes[cut:]
    if phonemes:
        yield phonemes
