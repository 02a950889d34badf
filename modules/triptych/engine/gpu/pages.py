"""Pages that sequences share, counted by their users. No tensor is touched here."""

from collections.abc import Sequence

import numpy as np

SPARE = 0  # where the rows that pad a batch write, and what a table holds in place of a page that it has let go


class PagePool:
    def __init__(self, count: int) -> None:
        self.count = count
        self._users = np.zeros(count + 1, np.int32)
        self._free = list(range(count, SPARE, -1))

    @property
    def free(self) -> int:
        return len(self._free)

    def take(self) -> int:
        self._users[page := self._free.pop()] = 1
        return page

    def is_shared(self, page: int) -> bool:
        return bool(self._users[page] > 1)

    def share(self, pages: Sequence[int]) -> None:
        self._users[np.asarray(pages, np.int32)] += 1

    def release(self, pages: Sequence[int]) -> None:
        released = np.asarray(pages, np.int32)
        self._users[released] -= 1
        self._free += released[self._users[released] == 0][::-1].tolist()
