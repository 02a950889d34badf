"""States that are transformers' own caches."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from triptych.engine.kv.cache import Cache, CacheBudget, CacheFullError, State
from triptych.engine.stock import layers
from triptych.engine.stock.growth import Growth


@dataclass(eq=False)
class Batch:
    """The cache of rows that decode together. It lasts for as long as the same rows do."""

    past: Any
    lengths: list[int]


class StockState(State):
    def __init__(self, past: Any) -> None:
        self._past = past
        self.seat: tuple[Batch, int] | None = None

    @property
    def past(self) -> Any:
        """Its own cache; asking for it leaves the batch."""
        if self.seat:
            batch, row = self.seat
            self.past = layers.extract(batch.past, row, self.length)
        return self._past

    @past.setter
    def past(self, past: Any) -> None:
        self._past, self.seat, self.nbytes = past, None, layers.size_in_bytes(past)


@contextmanager
def seated(states: list[StockState]) -> Iterator[tuple[Any, torch.Tensor]]:
    """One cache for them all, and the mask for a token more each, which they then have."""
    lengths = [state.length for state in states]
    width = max(lengths)
    batch = states[0].seat[0] if states[0].seat else None
    if not batch or batch.lengths != lengths or any(s.seat != (batch, row) for row, s in enumerate(states)):
        batch = Batch(layers.join([state.past for state in states], width), lengths)
    yield batch.past, (torch.arange(width + 1) >= width - torch.tensor(lengths)[:, None]).long()
    batch.lengths = [length + 1 for length in lengths]
    row_bytes = layers.size_in_bytes(batch.past) // len(states)
    for row, state in enumerate(states):
        state.past = None
        state.seat, state.length, state.nbytes = (batch, row), state.length + 1, row_bytes


class StockCache(Cache[StockState]):
    def __init__(self, new_past: Callable[[], Any], budget: CacheBudget) -> None:
        super().__init__(budget)
        self._new_past = new_past
        self.growth = Growth()
        self.rewinds = layers.is_made_of(new_past(), layers.REWINDABLE)
        self.joins = layers.is_made_of(new_past(), layers.JOINABLE)

    def reserve(self, state: StockState, length: int) -> None:
        """Its layers grow by themselves, so this can only say when they have grown too far."""
        if self.room < 0:
            raise CacheFullError

    def holds(self, length: int, copies: int, shared: int) -> bool:
        return copies * self.growth.most_bytes(length) <= self.budget.total

    def free(self, state: StockState) -> None:
        super().free(state)
        state.past = None

    def _blank_state(self) -> StockState:
        return StockState(self._new_past())

    def _copy(self, source: StockState, target: StockState, length: int) -> None:
        if self.rewinds:
            target.past = layers.first_tokens(source.past, length)
        else:
            target.past = layers.extract(source.past, 0, length) if self.joins else copy.deepcopy(source.past)

    def _truncate(self, state: StockState, length: int) -> None:
        self._copy(state, state, length)

    def _size(self, state: StockState, length: int) -> float:
        past = state.past
        used, held = layers.growing_bytes(past)
        return state.nbytes - held + used * length / max(1, state.length)
