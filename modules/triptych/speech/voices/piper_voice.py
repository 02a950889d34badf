"""Piper voices, by name from the Hub or from a file."""

import json
from typing import Any

import numpy as np

from triptych.errors import ModelLoadError
from triptych.models.hub import Loading
from triptych.speech.voices.phoneme_voice import PhonemeVoice, import_piper, open_session
from triptych.speech.voices.voice_files import VoiceFiles


class PiperVoice(PhonemeVoice):
    def __init__(self, files: VoiceFiles, loading: Loading) -> None:
        self._piper = piper = import_piper()
        loading.admit(2 * files.model.stat().st_size)
        loading.report("loading")
        try:
            config = piper.PiperConfig.from_dict(json.loads(files.config.read_text("utf-8-sig")))
        except (KeyError, TypeError) as error:
            raise ModelLoadError(f"{files.config.name} is not a Piper voice's config: {error!r}.") from None
        self._voice: Any = piper.PiperVoice(open_session(files.model, files.mended), config)
        self.language, self.sample_rate = config.espeak_voice, config.sample_rate

    def _phonemize(self, sentence: str) -> list[list[str]]:
        return self._voice.phonemize(sentence)

    def _synthesize(self, phonemes: list[str], speed: float) -> np.ndarray:
        manner = self._piper.SynthesisConfig(length_scale=self._voice.config.length_scale / speed)
        return self._voice.phoneme_ids_to_audio(self._voice.phonemes_to_ids(phonemes), manner)
