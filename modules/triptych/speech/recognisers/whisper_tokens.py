"""What Whisper's tokens mean: languages, tasks, hints, text and time stamps."""

import threading
from dataclasses import dataclass
from typing import Any

import numpy as np

from triptych.errors import InvalidRequestError
from triptych.speech.recognisers.languages import as_code

SECONDS_A_STEP = 0.02


@dataclass(frozen=True)
class Stretch:
    """Text tokens between two time stamps, in seconds from the window's start."""

    start: float
    end: float
    tokens: list[int]


class WhisperTokens:
    def __init__(self, tokenizer: Any, config: Any, positions: int) -> None:
        self.tokenizer, self._config, self.positions = tokenizer, config, positions
        self.start: int = config.decoder_start_token_id
        self.untimed: int = config.no_timestamps_token_id
        multilingual = getattr(config, "is_multilingual", False)
        self.languages = {name.strip("<|>"): i for name, i in config.lang_to_id.items()} if multilingual else {}
        self._encoding = threading.Lock()

    def language_code(self, language: str) -> str:
        if (code := as_code(language)) not in (self.languages or {"en"}):
            raise InvalidRequestError(f"The model does not know the language {language[:40]!r}.", param="language")
        return code

    def language_odds(self, first_logits: np.ndarray) -> dict[str, float]:
        odds = _softmax(first_logits[list(self.languages.values())]).tolist() if self.languages else [1.0]
        return dict(zip(self.languages or ["en"], odds, strict=True))

    def no_speech_probability(self, first_logits: np.ndarray) -> float:
        return float(_softmax(first_logits)[self.untimed - 1])

    def opening(self, language: str, translate: bool) -> list[int]:
        if not self.languages:
            return [self.start]
        return [
            self.start,
            self.languages[language],
            self._config.task_to_id["translate" if translate else "transcribe"],
        ]

    def hint(self, prompt: str | None) -> list[int]:
        if not prompt:
            return []
        return [self._config.prev_sot_token_id, *self.encode(prompt[-4000:])[-(self.positions // 2 - 1) :]]

    def encode(self, text: str) -> list[int]:
        with self._encoding:
            return self.tokenizer.encode(f" {text.strip()}", add_special_tokens=False, split_special_tokens=True)

    def text(self, tokens: list[int]) -> str:
        words = [token for token in tokens if token < self._config.eos_token_id]
        return self.tokenizer.backend_tokenizer.decode(words).replace("\ufffd", "")

    def stretches(self, tokens: list[int], seconds: float) -> tuple[list[Stretch], list[Stretch]]:
        """Those that a time stamp closes, and the one that none does, if there is one."""
        closed: list[Stretch] = []
        start, text = 0.0, []
        for token in tokens:
            if token < self._config.eos_token_id:
                text.append(token)
            elif token > self.untimed:
                time = min(seconds, (token - self.untimed - 1) * SECONDS_A_STEP)
                closed += [Stretch(start, time, text)] if text else []
                start, text = time, []
        return closed, [Stretch(start, seconds, text)] if text else []


def _softmax(logits: np.ndarray) -> np.ndarray:
    weights = np.exp(logits - logits.max())
    return weights / weights.sum()
