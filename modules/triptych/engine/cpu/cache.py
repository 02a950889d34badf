"""The KV cache's memory on a CPU: address space for the whole budget, which takes memory only as pages are used."""

import math
import mmap

import numpy as np
import torch

from triptych.engine.cpu.allocation import anonymous_mapping
from triptych.engine.kv.cache import CacheBudget
from triptych.engine.kv.layout import Kind, Layout
from triptych.engine.kv.paged import PagedCache
from triptych.engine.kv.pages import PageStore

WARM_BYTES = 64 << 20  # of free pages that stay in memory: fresh ones cost a short request more than its arithmetic
UNLIMITED_BYTES = 1 << 32


class HostStore(PageStore):
    """All layers of a page lie together. numpy copies them, since torch would wake threads to compete with ours."""

    def __init__(self, layout: Layout, kind: Kind, count: int) -> None:
        size = layout.page_bytes(kind)
        self._mapping = _address_space(size, 1 + count)
        self.bytes = np.frombuffer(self._mapping, np.uint8).reshape(-1, size)
        pages = torch.from_numpy(self.bytes).view(kind.dtype).unflatten(1, (-1, *kind.shape))
        super().__init__(kind, pages.transpose(0, 1))
        self._cold = 0  # how many of the released pages, from the first, have given their memory back

    @property
    def allocated(self) -> int:
        return self._highest - self._cold

    def take(self) -> int:
        page = super().take()
        self._cold = min(self._cold, len(self._released))
        return page

    def blank(self) -> int:
        """Kernels read past a sequence's end with weights of zero, which a stale NaN would survive."""
        self.bytes[page := self.take()] = 0
        return page

    def copy_of(self, page: int) -> int:
        self.bytes[copy := self.take()] = self.bytes[page]
        return copy

    def rest(self) -> None:
        if not hasattr(mmap, "MADV_DONTNEED"):
            return
        cold = max(self._cold, len(self._released) - WARM_BYTES // self.page_bytes)
        for page in self._released[self._cold : cold]:
            start, end = page * self.page_bytes, (page + 1) * self.page_bytes
            start, end = start + -start % mmap.PAGESIZE, end - end % mmap.PAGESIZE
            if start < end:
                self._mapping.madvise(mmap.MADV_DONTNEED, start, end - start)
        self._cold = cold


def new_cache(layout: Layout, budget: CacheBudget, longest_chunk: int) -> PagedCache:
    """Any store may take all of the budget, so none is full while another has room."""
    nbytes = int(budget.total) if math.isfinite(budget.total) else UNLIMITED_BYTES
    state_bytes = sum(layout.page_bytes(kind) for kind in layout.kinds if kind.recurrent)  # these go together
    counts = {kind: nbytes // (state_bytes if kind.recurrent else layout.page_bytes(kind)) for kind in layout.kinds}
    return PagedCache(layout, [HostStore(layout, kind, count) for kind, count in counts.items()], budget, longest_chunk)


def _address_space(page_bytes: int, count: int) -> mmap.mmap:
    """Less where the system will not promise so much. The model's context is then cut to what that holds."""
    while True:
        try:
            return anonymous_mapping(page_bytes * count)
        except (OSError, OverflowError):
            if (count := count // 2) < 2:
                raise
