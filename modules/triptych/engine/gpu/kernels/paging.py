"""How the kernels find a step's tokens in the cache. A layer of it is [pages, 2, kv heads, PAGE, head size]."""

from typing import NamedTuple

import torch

PAGE = 16  # tokens
TILE = 64  # the most tokens of a prompt in one entry of `Paging.tiles`


class Run(NamedTuple):
    """Neighbouring rows, which the fallback of attention takes together: as many tokens of each of some sequences."""

    first: int
    sequences: int
    tokens: int
    span: int  # no sequence is longer
    reach: int  # from a sequence's first row here to the end of what its last one sees


class Paging(NamedTuple):
    """The tensors are int32, and but for the first and the last, one value a row."""

    pages: torch.Tensor  # every sequence's table, end to end
    tables: torch.Tensor  # where its sequence's table starts
    places: torch.Tensor  # in its sequence
    ends: torch.Tensor  # of what it may see
    tiles: torch.Tensor | None  # [2, tiles]: first rows and counts. None where each row stands alone
    runs: tuple[Run, ...]

    def pages_of(self, tables: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
        return self.pages[tables + places // PAGE]


class Pieces(NamedTuple):
    """Each sequence's rows in a step, and the slot of its recurrent state."""

    on_device: tuple[torch.Tensor, ...]  # of int32: first rows, counts of rows and slots. A count may be 0
    on_host: list[list[int]]  # the same, a sequence at a time
