"""What each layer caches of a sequence. Layers that cache alike make one store, and share a page table."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import torch


class Kind(NamedTuple):
    shape: tuple[int, ...]  # of one layer's page, which only its device's kernels look into
    dtype: torch.dtype
    tokens: int = 0  # in a page; 0 for a recurrent state, where one page holds the whole sequence
    window: int = 0

    @property
    def recurrent(self) -> bool:
        return not self.tokens

    @property
    def is_full_attention(self) -> bool:
        return not (self.recurrent or self.window)

    def pages_for(self, length: int) -> int:
        return 1 if self.recurrent else -(-length // self.tokens)

    def first_needed(self, length: int) -> int:
        """The first page that the token after `length` reads."""
        return max(0, length + 1 - self.window) // self.tokens if self.window else 0

    def first_held(self, length: int) -> int:
        """A page earlier, so that drafts can be taken back."""
        return self.first_needed(length - self.tokens)


class Layout:
    def __init__(self, layers: Iterable[Kind | int], page_tokens: int) -> None:
        """A number stands for a layer that reads that earlier layer's keys and values."""
        self.page_tokens = page_tokens
        self.layers: Counter[Kind] = Counter()
        self.places: list[tuple[int, int]] = []  # each layer's store, and its place in that
        for kind in layers:
            if isinstance(kind, int):
                self.places.append(self.places[kind])
                continue
            self.layers[kind] += 1
            self.places.append((list(self.layers).index(kind), self.layers[kind] - 1))
        self.kinds = list(self.layers)

    def page_bytes(self, kind: Kind) -> int:
        return self.layers[kind] * math.prod(kind.shape) * kind.dtype.itemsize
