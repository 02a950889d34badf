"""Two ways for the rows of a Whisper batch to attend, each to its own past and to its own window of sound."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch.nn.functional import scaled_dot_product_attention

from triptych.engine.cpu.kernels.whisper import WIDTH, WhisperKernels

FIRST_ROOM = 64  # tokens


@dataclass(frozen=True)
class Sound:
    """The keys and values of a window."""

    held: torch.Tensor  # [layers, 2, heads, steps, width]
    steps: range  # those that are attended to
    scales: torch.Tensor | None = None  # [layers, 2, heads * width], if it is held as int8


@dataclass(eq=False)
class Row:
    sound: Sound
    unread: list[int]  # the prompt, or the last token, and then any draft
    most: int = 0  # tokens to write
    timed: bool = True
    drafted: int = 0
    least_steps: int = 0  # of sound that its time stamps must cover before it may end
    tokens: list[int] = field(default_factory=list)  # without the end token
    logprobs: list[float] = field(default_factory=list)
    length: int = 0  # of `past`
    past: torch.Tensor = field(default_factory=lambda: torch.empty(0, 2, 0, 0, 0))  # as a sound's is held

    def make_room(self, dtype: torch.dtype) -> None:
        if self.past.shape[3] < (end := self.length + len(self.unread)):
            (layers, _, heads, _, width), old = self.sound.held.shape, self.past
            self.past = self.sound.held.new_empty(layers, 2, heads, max(FIRST_ROOM, 2 * end), width, dtype=dtype)
            if self.length:
                self.past[:, :, :, : self.length] = old[:, :, :, : self.length]


class RowAttention(ABC):
    """For one step. Queries, keys, values and results are [the unread tokens of all rows, heads * width]."""

    @abstractmethod
    def __init__(self, rows: list[Row]) -> None: ...

    @staticmethod
    @abstractmethod
    def keep(projected: Iterable[torch.Tensor], layers: int, heads: int, steps: int) -> Sound:
        """From each layer's keys and then its values, [steps, heads * width]."""

    @abstractmethod
    def look_back(
        self, layer: int, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor
    ) -> torch.Tensor: ...

    @abstractmethod
    def listen(self, layer: int, queries: torch.Tensor) -> torch.Tensor: ...


class ExactAttention(RowAttention):
    """On any device."""

    def __init__(self, rows: list[Row]) -> None:
        self._rows, self._heads, self._masks = rows, rows[0].sound.held.shape[2], []
        for row in rows:
            row.make_room(row.sound.held.dtype)
            seen = row.past.new_ones(len(row.unread), row.length + len(row.unread), dtype=torch.bool)
            self._masks.append(seen.tril(row.length) if len(row.unread) > 1 else None)

    @staticmethod
    def keep(projected: Iterable[torch.Tensor], layers: int, heads: int, steps: int) -> Sound:
        held = torch.stack([each.unflatten(1, (heads, -1)).transpose(0, 1) for each in projected])
        return Sound(held.unflatten(0, (layers, 2)), range(steps))

    def look_back(self, layer: int, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        looks, news = [], self._by_row(torch.stack([keys, values]))
        for row, query, new, mask in zip(self._rows, self._by_row(queries[None]), news, self._masks, strict=True):
            past = row.past[layer, :, :, : row.length + len(row.unread)]
            past[:, :, row.length :] = new
            looks.append(scaled_dot_product_attention(query, past[:1], past[1:], mask))
        return _joined(looks)

    def listen(self, layer: int, queries: torch.Tensor) -> torch.Tensor:
        heard = (row.sound.held[layer, :, None, :, row.sound.steps.start : row.sound.steps.stop] for row in self._rows)
        pairs = zip(self._by_row(queries[None]), heard, strict=True)
        return _joined([scaled_dot_product_attention(query, *sound) for query, sound in pairs])

    def _by_row(self, stacked: torch.Tensor) -> Any:
        return stacked.unflatten(2, (self._heads, -1)).transpose(1, 2).split([len(row.unread) for row in self._rows], 2)


class CompiledAttention(RowAttention):
    """On the CPU: all rows in one call, with the sound as int8."""

    kernels = staticmethod(functools.cache(WhisperKernels))

    def __init__(self, rows: list[Row]) -> None:
        pasts, sounds = [], []
        for row in rows:
            row.make_room(torch.float32)
            (held, steps, scales), stops = (
                vars(row.sound).values(),
                range(row.length + 1, row.length + 1 + len(row.unread)),
            )
            pasts += [(row.past.data_ptr(), 0, row.past.shape[3], 0, stop) for stop in stops]
            sounds += [(held.data_ptr(), scales.data_ptr(), held.shape[3], steps.start, steps.stop)] * len(stops)
        self._pasts, self._sounds = np.array(pasts, np.int64), np.array(sounds, np.int64)

    @staticmethod
    def keep(projected: Iterable[torch.Tensor], layers: int, heads: int, steps: int) -> Sound:
        held, scales = (
            torch.empty(layers, 2, heads, steps, WIDTH, dtype=torch.int8),
            torch.empty(layers, 2, heads * WIDTH, dtype=torch.float32),
        )
        for parts in zip(projected, held.flatten(0, 1), scales.flatten(0, 1), strict=True):
            CompiledAttention.kernels().round(parts[0].float().numpy(), parts[1].numpy(), parts[2].numpy())
        return Sound(held, range(steps), scales)

    def look_back(self, layer: int, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        news = torch.cat([keys, values], 1).float().numpy()
        self.kernels().store_kv(news.reshape(len(news), -1, WIDTH), self._pasts, layer)
        return self._attend(queries, self._pasts, layer)

    def listen(self, layer: int, queries: torch.Tensor) -> torch.Tensor:
        return self._attend(queries, self._sounds, layer)

    def _attend(self, queries: torch.Tensor, table: np.ndarray, layer: int) -> torch.Tensor:
        scaled = queries.float() * WIDTH**-0.5
        self.kernels().attend(scaled.numpy().reshape(len(scaled), -1, WIDTH), table, layer)
        return scaled.to(queries.dtype)


def _joined(looks: list[torch.Tensor]) -> torch.Tensor:
    return torch.cat(looks, 2)[0].transpose(0, 1).flatten(1)
