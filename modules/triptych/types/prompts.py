"""A request in tokens, as the engine takes it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from triptych.types.models import Medium


@dataclass(frozen=True)
class Sampling:
    """How tokens are chosen, once the request's options are laid over the model's."""

    max_tokens: int
    min_tokens: int = 0
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    repetition_window: int = 0  # how many of the last tokens that penalty looks at; 0 for all
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    no_repeat_ngram_size: int = 0
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    suppress_tokens: tuple[int, ...] = ()
    begin_suppress_tokens: tuple[int, ...] = ()  # as the answer's first token
    bad_words_ids: tuple[tuple[int, ...], ...] = ()  # runs of tokens that are never completed
    sequence_bias: tuple[tuple[tuple[int, ...], float], ...] = ()  # added to the token that would complete a run
    seed: int | None = None
    stop: tuple[str, ...] = ()
    stop_token_ids: tuple[int, ...] = ()
    top_logprobs: int | None = None  # None: no logprobs at all
    scored_tokens: tuple[int, ...] = ()  # whose logprobs are given, in place of the likeliest
    n: int = 1
    early_stop_threshold: float = 1.0
    num_beams: int = 1
    length_penalty: float = 1.0
    early_stopping: bool | Literal["never"] = False


@dataclass(frozen=True)
class MediaSpan:
    """The prompt positions that one piece of media fills, such as a picture or one tile of it."""

    start: int
    end: int
    digest: bytes
    inputs: Mapping[str, Any]  # the processor's tensors for this span alone
    medium: Medium = "pictures"

    @property
    def nbytes(self) -> int:
        return sum(getattr(value, "nbytes", 0) for value in self.inputs.values())


@dataclass(frozen=True)
class Prompt:
    token_ids: tuple[int, ...]
    spans: tuple[MediaSpan, ...] = ()
    source: tuple[int, ...] = ()  # what an encoder reads, in a model that has one

    @property
    def length(self) -> int:
        """As its caller counts it."""
        return len(self.source or self.token_ids)


@dataclass(frozen=True)
class PromptView:
    """A chat exactly as the model would read it."""

    text: str
    tokens: int
    context_length: int
    token_ids: tuple[int, ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class Tokenized:
    token_ids: Sequence[int]
    pieces: Sequence[bytes]  # of each token, if they were asked for
    context_length: int | None
