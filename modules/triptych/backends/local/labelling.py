"""Weighs the labels that a request offers, with one step of the model for each fork that it may take."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from triptych.engine.job import Job, Listener
from triptych.engine.sampling.draw import Pick
from triptych.errors import GenerationError, TriptychError
from triptych.streams.stream import Stream
from triptych.text.labels import Fork
from triptych.types import Finished, FinishReason, Labelled, Prompt, Sampling, TextDelta, Usage

NEGLIGIBLE = 1e-3  # a branch this unlikely is not followed: its labels share it equally


class Labeller:
    """After `ask`, all of this runs on the engine's thread. At a fork, only the labels' own tokens count."""

    def __init__(
        self,
        labels: tuple[str, ...],
        prompt: Prompt,
        stream: Stream,
        new_job: Callable[[Prompt, Sampling, Listener], Job],
        submit: Callable[[list[Job], Stream], None],
    ) -> None:
        self._prompt, self.stream, self._new_job, self._submit = prompt, stream, new_job, submit
        self._probabilities = dict.fromkeys(labels, 0.0)
        self._unanswered = self._steps = self.cached_tokens = 0

    def ask(self, fork: Fork, path: tuple[int, ...] = (), probability: float = 1.0) -> None:
        while path and len(fork.branches) == 1:
            [(token, fork)] = fork.branches.items()
            path += (token,)
        self._unanswered += 1
        sampling = Sampling(max_tokens=1, temperature=0, top_logprobs=0, scored_tokens=tuple(fork.branches))
        prompt = replace(self._prompt, token_ids=self._prompt.token_ids + path)
        listener = _ForkListener(self, fork, path, probability)
        listener.job = self._new_job(prompt, sampling, listener)
        self._submit([listener.job], self.stream)

    def weigh(self, asked: "_ForkListener", logprobs: dict[int, float]) -> None:
        if not math.isfinite(peak := max(logprobs.values())):
            raise GenerationError("No label can follow: the model's output is not a number.")
        weights = {token: math.exp(logprob - peak) for token, logprob in logprobs.items()}
        for token, fork in asked.fork.branches.items():
            probability = asked.probability * weights[token] / sum(weights.values())
            if len(fork.labels) > 1 and probability >= NEGLIGIBLE:
                self.ask(fork, (*asked.path, token), probability)
                continue
            for label in fork.labels:
                self._probabilities[label] += probability / len(fork.labels)
        self._unanswered, self._steps = self._unanswered - 1, self._steps + 1
        if not self._unanswered:
            asked.job.is_last = True
            self._answer()

    def _answer(self) -> None:
        ranked = dict(sorted(self._probabilities.items(), key=lambda pair: -pair[1]))
        self.stream.stopwatch.note_token()
        for event in (TextDelta(0, next(iter(ranked))), Labelled(0, ranked), Finished(0, "stop")):
            self.stream.put(event)
        self.stream.finish(Usage(self._prompt.length, self._steps, self.cached_tokens), self._steps)


@dataclass
class _ForkListener:
    labeller: Labeller
    fork: Fork
    path: tuple[int, ...]
    probability: float
    job: Job = field(init=False)

    def on_prompt(self, cached_tokens: int, scores: list[Pick]) -> None:
        self.labeller.cached_tokens += 0 if self.path else cached_tokens

    def on_token(self, index: int, pick: Pick) -> bool:
        self.labeller.weigh(self, dict(pick.top))
        return True

    def on_finish(self, index: int, reason: FinishReason) -> None:
        """`on_token` has done all."""

    def on_error(self, error: TriptychError) -> None:
        self.labeller.stream.fail(error)
