"""Kokoro: one model for all its voices, each of which is a table of styles, one for each length of sentence."""

import json
import re
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from triptych.models.hub import Loading
from triptych.speech.voices.phoneme_voice import PhonemeVoice, import_piper, open_session
from triptych.speech.voices.voice_files import STYLES_SHAPE, VoiceFiles
from triptych.speech.voices.voice_names import kokoro_language

# Kokoro learnt one sign for each of these pairs.
JOINED = {"t\u0283": "\u02a7", "d\u0292": "\u02a4", "a\u026a": "I", "e\u026a": "A", "a\u028a": "W", "o\u028a": "O"}
JOINED |= {"\u0259\u028a": "Q"}
IN_ENGLISH = JOINED | {"\u0254\u026a": "Y", "\u025a": "\u0259\u0279", "r": "\u0279", "\u02b2": "", "\u026c": "l"}

_sessions: WeakValueDictionary[Path, Any] = WeakValueDictionary()


class KokoroVoice(PhonemeVoice):
    sample_rate = 24_000

    def __init__(self, files: VoiceFiles, styles: Path, loading: Loading) -> None:
        piper = import_piper()
        self._styles = np.fromfile(styles, "<f4").reshape(STYLES_SHAPE)
        self._ids: dict[str, int] = json.loads(files.config.read_text("utf-8"))["model"]["vocab"]
        self.language = kokoro_language(styles.stem)
        self._signs = IN_ENGLISH if self.language.startswith("en") else JOINED
        # Through a Piper voice with no model, since espeak-ng must be called under Piper's own lock.
        self._phonemizer = piper.PiperVoice(
            None, piper.PiperConfig(0, 1, self.sample_rate, self.language, {}, piper.PhonemeType.ESPEAK)
        )
        if not (session := _sessions.get(files.model)):
            loading.admit(2 * files.model.stat().st_size)
            loading.report("loading")
            session = _sessions[files.model] = open_session(files.model, files.mended)
        self._session = session

    def _phonemize(self, sentence: str) -> list[list[str]]:
        spoken = ("".join(each).replace("c\u0327", "\u00e7") for each in self._phonemizer.phonemize(sentence))
        joined = (re.sub("|".join(self._signs), lambda pair: self._signs[pair[0]], each) for each in spoken)
        return [[sign for sign in each if sign in self._ids] for each in joined]

    def _synthesize(self, phonemes: list[str], speed: float) -> np.ndarray:
        ids = np.array([[0, *map(self._ids.__getitem__, phonemes), 0]], np.int64)
        given = {"input_ids": ids, "style": self._styles[len(phonemes) - 1], "speed": np.array([speed], np.float32)}
        return self._session.run(None, given)[0]
