"""A token to be drawn, and the token that was."""

from __future__ import annotations

import functools
import secrets
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from triptych.types import Sampling

GREEDY_BELOW = 1e-5
LEAST_EXPONENT = -60  # further down, numbers turn subnormal and slow
NO_TOKEN = -1  # the row held NaN, or allowed nothing


@dataclass(slots=True)
class Pick:
    token: int
    logprob: float | None = None
    top: tuple[tuple[int, float], ...] = ()
    hidden_states: Any = field(default=None, compare=False)  # that led to it, if its job reads any: [layers, hidden]


class Drawn(Protocol):
    """A batch's draws, which a device may still be working on."""

    @property
    def tokens(self) -> Any:
        """For the runner that drew them."""

    def picks(self) -> list[Pick]:
        """Waits for them."""


class Constraint(Protocol):
    """Limits which token may come next."""

    def allowed(self, logits: Any = None) -> np.ndarray:
        """One bool for each token of the vocabulary. `logits` are the model's own for that token, on any device."""

    def advance(self, token: int) -> None: ...

    def copy(self) -> Constraint: ...


class Rules:
    """What holds for every draw of one request."""

    def __init__(self, sampling: Sampling, prompt_length: int) -> None:
        self.sampling = sampling
        self.prompt_length = prompt_length
        self.seed = secrets.randbits(64) if sampling.seed is None else sampling.seed % 2**64
        penalties = sampling.repetition_penalty != 1, sampling.presence_penalty, sampling.frequency_penalty
        bans = sampling.suppress_tokens, sampling.no_repeat_ngram_size, sampling.min_tokens
        by_place = sampling.begin_suppress_tokens, sampling.bad_words_ids, sampling.sequence_bias
        self.is_plain = not any((*penalties, *bans, *by_place, sampling.logit_bias))
        reads_others = sampling.top_logprobs is not None or sampling.num_beams > 1
        self.is_greedy = self.is_plain and sampling.temperature < GREEDY_BELOW and not reads_others

    @functools.cached_property
    def biases(self) -> tuple[np.ndarray, np.ndarray]:
        """Token ids and what to add to their logits. A request may list the whole vocabulary, so this is made once."""
        table = {**self.sampling.logit_bias, **dict.fromkeys(self.sampling.suppress_tokens, -np.inf)}
        return np.fromiter(table, np.int64), np.fromiter(table.values(), np.float32)

    @functools.cached_property
    def run_biases(self) -> dict[int, list[tuple[list[int], int, float]]]:
        """Each run's opening, last token and bias, by the token that the opening ends in."""
        table: dict[int, list[tuple[list[int], int, float]]] = {}
        banned = ((run, -np.inf) for run in self.sampling.bad_words_ids)
        for (*opening, last), bias in (*self.sampling.sequence_bias, *banned):
            table.setdefault(opening[-1], []).append((opening, last, bias))
        return table


@dataclass(slots=True)
class Draw:
    rules: Rules
    tokens: np.ndarray  # what precedes the token to draw, earlier drafted tokens included
    choice: int = 0
    constraint: Constraint | None = None
    forced: int | None = None  # the token, whatever the logits, unless the constraint forbids it

    @property
    def is_plain(self) -> bool:
        """Its logits need no change."""
        return self.rules.is_plain and not self.constraint and self.forced is None

    @property
    def sampling(self) -> Sampling:
        return self.rules.sampling

    @property
    def seed(self) -> np.random.SeedSequence:
        return np.random.SeedSequence(self.rules.seed, spawn_key=(self.choice, len(self.tokens)))
