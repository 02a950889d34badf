"""The seam between scheduling and arithmetic."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
import torch

from triptych.types import MediaSpan, Prompt


class CacheFullError(Exception):
    """A runner has no room for more tokens until some state is dropped."""


class State(ABC):
    """What a model remembers of one sequence. Dropping the last reference frees it."""

    length: int = 0

    @property
    @abstractmethod
    def nbytes(self) -> int: ...

    @abstractmethod
    def fork(self, length: int) -> "State":
        """Copy the first `length` tokens, which must be all of them unless the runner rewinds."""

    def detach(self) -> None:  # noqa: B027
        """Stop sharing memory with other states, so that keeping this one costs only its own `nbytes`."""

    @abstractmethod
    def reserve(self, length: int) -> None:
        """Make room for `length` tokens in all, or raise `CacheFullError` and change nothing."""


StateT = TypeVar("StateT", bound=State)


@dataclass(frozen=True)
class Feed(Generic[StateT]):
    """Tokens to append to a state. They hold at most one span of media, and all of it."""

    state: StateT
    tokens: np.ndarray
    wanted: int  # how many of the last tokens need logits
    prompt: Prompt

    @property
    def span(self) -> MediaSpan | None:
        start = self.state.length
        return next((span for span in self.prompt.spans if start <= span.start < start + len(self.tokens)), None)


class Runner(ABC, Generic[StateT]):
    """Runs one model. Only the engine's thread calls it."""

    name: str
    device: torch.device
    chunk_tokens: int  # prompt tokens in a step: the longest that running sequences must wait
    max_sequences: int
    rewinds: bool  # whether `fork` can cut a state short
    draft_rows: int = 0  # rows that cost about as much as one; needs states whose `length` can be lowered

    @abstractmethod
    def new_state(self) -> StateT: ...

    @abstractmethod
    def forward(self, feeds: list[Feed[StateT]]) -> torch.Tensor:
        """Advance each state and return float32 logits, [sum of wanted, vocabulary], in feed order.

        The caller has reserved the room and may change the logits. After an exception the states are unusable.
        """

    def close(self) -> None:
        """Stop any threads that the runner started."""
