"""Keeps a completion from ending in the middle of a sentence."""

from __future__ import annotations

import copy

import numpy as np

from triptych.text.vocabulary import Vocabulary

ENDINGS = (".", "?", "!", "\u2026", "\u3002", "\uff1f", "\uff01", '"', "'", "\u201d")


class WholeSentence:
    def __init__(self, vocabulary: Vocabulary, end_tokens: tuple[int, ...]) -> None:
        self._vocabulary = vocabulary
        self._end_tokens = end_tokens
        self._last_tokens: tuple[int, ...] = ()

    def allowed(self, logits: object = None) -> np.ndarray:
        allowed = np.ones(self._vocabulary.size, bool)
        allowed[list(self._end_tokens)] = self._vocabulary.decode(self._last_tokens).rstrip().endswith(ENDINGS)
        return allowed

    def advance(self, token: int) -> None:
        self._last_tokens = (*self._last_tokens[-7:], token)

    def copy(self) -> WholeSentence:
        return copy.copy(self)
