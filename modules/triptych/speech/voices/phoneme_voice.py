"""What Piper's and Kokoro's voices share: text becomes phonemes, and an ONNX model says them a breath at a time."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from triptych.errors import ModelLoadError, is_out_of_memory
from triptych.media.sound_files import to_speech_rate
from triptych.models import hardware
from triptych.speech.sentences import plain_sentences
from triptych.speech.wording import as_said

PAUSE_SECONDS, BREATH_SECONDS = 0.2, 0.03  # after a sentence, and after a piece of one
KEPT_BEFORE_SOUND = 0.02  # seconds
PEAK, QUIET = 0.9, 0.02
MOST_PHONEMES = 400  # said at once: memory grows with their square, and one digit can be twenty


class PhonemeVoice(ABC):
    language: str
    sample_rate: int

    def breaths(self, text: str, speed: float) -> Iterator[list[str]]:
        """Its phonemes, in pieces that can each be said at once."""
        for sentence in filter(None, (as_said(each, self.language) for each in plain_sentences(text))):
            for phonemes in self._phonemize(sentence):
                yield from _cut_between_words(phonemes, int(MOST_PHONEMES * min(1, speed)))

    def say(self, phonemes: list[str], speed: float) -> bytes:
        samples = self._synthesize(phonemes, speed).ravel()
        samples = samples * PEAK / max(np.abs(samples).max(), 1e-3)
        # The model's own silences would be heard as a late answer, and as gaps within a sentence.
        loud, margin = np.flatnonzero(np.abs(samples) > QUIET), int(KEPT_BEFORE_SOUND * self.sample_rate)
        samples = samples[max(0, loud[0] - margin) : loud[-1] + 3 * margin] if len(loud) else samples
        pause = PAUSE_SECONDS if "".join(phonemes).rstrip()[-1:] in ".!?:" else BREATH_SECONDS
        return to_speech_rate(np.pad(samples, (0, int(pause / speed * self.sample_rate))), self.sample_rate)

    @abstractmethod
    def _phonemize(self, sentence: str) -> list[list[str]]: ...

    @abstractmethod
    def _synthesize(self, phonemes: list[str], speed: float) -> np.ndarray: ...


def import_piper() -> Any:
    try:
        import piper
    except ImportError:
        raise ModelLoadError("Speech needs piper-tts, which is GPL and so an extra: pip install piper-tts") from None
    return piper


def open_session(model: Path, mended: Callable[[str], Path]) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = min(4, hardware.allowed_cores())
    options.enable_cpu_mem_arena = False  # it would keep the longest sentence's memory for good
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # the chat model runs meanwhile
    try:
        return onnxruntime.InferenceSession(os.fspath(model), options, providers=["CPUExecutionProvider"])
    except Exception as error:  # only reading all of an ONNX file shows whether it is whole
        if is_out_of_memory(error):
            raise
        model = mended(f"is cut short, damaged or no voice ({str(error).strip()})")
    return onnxruntime.InferenceSession(os.fspath(model), options, providers=["CPUExecutionProvider"])


def _cut_between_words(phonemes: list[str], longest: int) -> Iterator[list[str]]:
    while len(phonemes) > longest:
        cut = next((at for at in range(longest, longest // 2, -1) if phonemes[at] == " "), longest)
        yield phonemes[:cut]
        phonemes = phonemes[cut:]
    if phonemes:
        yield phonemes
