"""Speculation with a smaller model. It draws with the request's own noise, so its guesses hold when sampling too."""

import time
from dataclasses import dataclass

import numpy as np
import torch

from triptych.engine.job import Sequence
from triptych.engine.kv.cache import CacheFullError, State
from triptych.engine.runner import Feed, Runner
from triptych.engine.sampling.draw import NO_TOKEN
from triptych.types import Prompt

CATCH_UP_TOKENS = 512  # read in one step, while the others wait
EXTRA_ROW_COST = 0.04  # of checking one more token, in the main model's steps
MOST_CREDIT, FIRST_REST, LONGEST_REST = 4.0, 8, 256


@dataclass
class _Follower:
    """The small model's view of one sequence."""

    state: State
    credit: float = MOST_CREDIT / 2  # steps of the main model that drafts have saved, less what they have cost
    rest: int = FIRST_REST
    resumes_at: int = 0
    spent: float = 0.0  # on the draft that is being checked


class DraftModel:
    def __init__(self, runner: Runner, vocabulary: int) -> None:
        self.runner = runner
        self._vocabulary = vocabulary  # the main model's: one tokenizer may be padded to two sizes
        self._longest = runner.cache.longest(min(runner.rope_switch, 1 << 30))  # that it can follow
        self._followers: dict[Sequence, _Follower] = {}
        self._own_seconds = self._main_seconds = 0.0  # a step of each, averaged

    def note_main_step(self, seconds: float) -> None:
        self._main_seconds = _averaged(self._main_seconds, seconds)

    def propose(self, sequence: Sequence, limit: int) -> np.ndarray:
        draft = sequence.tokens[:0]
        if sequence.job.prompt.spans or len(sequence.tokens) + limit > self._longest:
            return draft
        try:
            follower = self._follower_of(sequence)
            if len(sequence.tokens) < follower.resumes_at or not self._main_seconds:
                return draft
            unread = sequence.tokens[follower.state.length :]
            if len(unread) > CATCH_UP_TOKENS:
                self._read(follower.state, unread[:CATCH_UP_TOKENS], drafted=0)
                return draft
            return self._guess(sequence, follower, unread, limit)
        except CacheFullError:
            if not self.runner.cache.evict():
                self.release(sequence, keep=False)
            return draft

    def record(self, sequence: Sequence, accepted: int) -> bool:
        """False if the draft was not its own. Where drafts do not pay, it rests, and for longer each time."""
        if not (follower := self._followers.get(sequence)) or not follower.spent:
            return False
        self.runner.cache.take_back(follower.state, min(follower.state.length, len(sequence.tokens) - 1))
        follower.credit, follower.spent = min(MOST_CREDIT, follower.credit + accepted - follower.spent), 0.0
        if follower.credit < 0:
            follower.resumes_at = len(sequence.tokens) + follower.rest
            follower.credit, follower.rest = 1.0, min(LONGEST_REST, 2 * follower.rest)
        elif follower.credit == MOST_CREDIT:
            follower.rest = FIRST_REST
        return True

    def release(self, sequence: Sequence, keep: bool = True) -> None:
        if follower := self._followers.pop(sequence, None):
            if keep and not follower.spent:
                self.runner.cache.keep(follower.state, sequence.job.cache_seed, sequence.tokens)
            else:
                self.runner.cache.free(follower.state)

    def _follower_of(self, sequence: Sequence) -> _Follower:
        if sequence in self._followers and self._followers[sequence].spent:  # its last draft was never checked
            self.release(sequence)
        if sequence not in self._followers:
            found = self.runner.cache.resume(sequence.job.cache_seed, sequence.tokens[:-1])
            self._followers[sequence] = _Follower(found or self.runner.cache.new_state())
        return self._followers[sequence]

    def _guess(self, sequence: Sequence, follower: _Follower, unread: np.ndarray, limit: int) -> np.ndarray:
        """Goes on for as long as a further token is likelier to be kept than it is costly."""
        draft, likelihood = sequence.tokens[:0], 1.0
        while len(draft) < limit:
            began = time.perf_counter()
            logits = self._read(follower.state, unread, drafted=len(draft))
            likelihood *= _chance_of_agreement(_confidence(logits[0]))
            [pick] = self.runner.draw(logits, [sequence.draw(draft)]).picks()
            if len(unread) <= 2:
                self._own_seconds = _averaged(self._own_seconds, time.perf_counter() - began)
            cost = self._own_seconds / self._main_seconds + EXTRA_ROW_COST
            if pick.token == NO_TOKEN:
                follower.resumes_at = len(sequence.tokens) + LONGEST_REST
                break
            follower.spent += cost
            draft, unread = np.append(draft, pick.token), np.array([pick.token])
            if (
                likelihood * _chance_of_agreement(0.5) < 1.5 * cost
                or pick.token in sequence.job.sampling.stop_token_ids
            ):
                break
        return draft

    def _read(self, state: State, tokens: np.ndarray, drafted: int) -> torch.Tensor:
        self.runner.cache.reserve(state, state.length + len(tokens))
        known = tokens.clip(max=self.runner.vocabulary - 1)
        logits = self.runner.forward([Feed(state, known, 1, Prompt(()), drafted)])
        if (missing := self._vocabulary - logits.shape[1]) > 0:
            return torch.nn.functional.pad(logits, (0, missing), value=-torch.inf)
        return logits[:, : self._vocabulary]


def _averaged(average: float, latest: float) -> float:
    return 0.9 * average + 0.1 * min(latest, 3 * average) if average else latest


def _confidence(logits: torch.Tensor) -> float:
    if not logits.is_cpu:
        return float(logits.softmax(0).max())
    row = logits.numpy()  # torch would wake a thread pool, to compete with the kernels
    return 1 / float(np.exp(row - row.max()).sum())


def _chance_of_agreement(confidence: float) -> float:
    """A rough line: two models agree on a likeliest token more often than the smaller one's probability says."""
    return 0.3 + 0.7 * confidence
