"""A paged cache, allocated once since a CUDA graph needs fixed addresses.

Samples, beams and conversations share pages, and a page is copied only when one of its users is about to write to it.
"""

from __future__ import annotations

from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import torch

from triptych.engine.cache import Cache, CacheBudget, CacheFullError, State
from triptych.engine.gpu.kernels.paging import PAGE
from triptych.engine.gpu.layout import Kind, Layout
from triptych.engine.gpu.pages import SPARE, PagePool

# The stores share the budget as a sequence of this length needs them, with room for a chunk beside each window, and
# for a recurrent state's copies at the ends of messages.
USUAL_LENGTH, USUAL_CHUNK, USUAL_STATES = 8192, 2048, 4
DRAFTING_STATES = 4  # set aside, since as many sequences can draft in one step


@dataclass(frozen=True)
class PageStore:
    kind: Kind
    pool: PagePool
    memory: torch.Tensor  # [layers, pages, *kind.shape]
    page_bytes: int

    def copy_of(self, page: int) -> int:
        self.memory[:, copy := self.pool.take()] = self.memory[:, page]
        return copy


@dataclass
class Table:
    store: PageStore
    pages: array[int] = field(default_factory=lambda: array("i"))
    first: int = 0  # earlier ones have left the window
    before_draft: int = SPARE  # a copy of a recurrent state

    @property
    def held(self) -> array[int]:
        return self.pages[self.first :]

    def trim(self, length: int) -> None:
        """Let go of what lies behind the window, but for a page's worth, within which drafts are taken back."""
        if (first := self.store.kind.first_needed(length - PAGE)) > self.first:
            self.store.pool.release(self.pages[self.first : first])
            self.pages[self.first : first], self.first = array("i", [SPARE]) * (first - self.first), first

    def cut(self, count: int) -> None:
        self.store.pool.release(self.pages[max(count, self.first) :])
        del self.pages[count:]
        self.settle(goes_back=False)

    def settle(self, goes_back: bool) -> None:
        if self.before_draft:
            if goes_back:
                self.pages[0], self.before_draft = self.before_draft, self.pages[0]
            self.store.pool.release([self.before_draft])
            self.before_draft = SPARE


class PagedState(State):
    writable = 0  # up to this length, its next pages are its own
    length_before_draft: int | None = None

    def __init__(self, tables: list[Table]) -> None:
        self.tables = tables


class PagedCache(Cache[PagedState]):
    def __init__(self, layout: Layout, device: torch.device, budget: CacheBudget, sequences: int, context: int) -> None:
        super().__init__(budget)
        self.rewinds = not any(kind.window or kind.recurrent for kind in layout.kinds)
        self._is_recurrent = any(kind.recurrent for kind in layout.kinds)
        self.stores = []
        for kind, count in _page_counts(layout, budget.total, sequences, context).items():
            memory = torch.zeros(layout.layers[kind], 1 + count, *kind.shape, dtype=kind.dtype, device=device)
            self.stores.append(PageStore(kind, PagePool(count), memory, layout.page_bytes(kind)))
        # Until a step is over, a window's store holds all of it.
        windows = [(each.kind.window, each.pool.count * PAGE) for each in self.stores if each.kind.window]
        spare = [tokens - window - 2 * PAGE for window, tokens in windows if tokens < context]
        self.longest_chunk = max(PAGE, min(spare, default=USUAL_CHUNK))

    @property
    def room(self) -> float:
        return self.budget.total - sum((each.pool.count - each.pool.free) * each.page_bytes for each in self.stores)

    def reserve(self, state: PagedState, length: int) -> None:
        if length <= state.writable:
            return
        needs = []
        for table in state.tables:
            kind, pool, pages = table.store.kind, table.store.pool, table.pages
            table.trim(state.length)
            written = range(0 if kind.recurrent else state.length // PAGE, kind.pages_for(length))
            needs.append([at for at in written if at >= len(pages) or pool.is_shared(pages[at])])
            if needs[-1] and len(needs[-1]) > pool.free - DRAFTING_STATES * kind.recurrent:
                raise CacheFullError
        for table, needed in zip(state.tables, needs, strict=True):
            store, pages = table.store, table.pages
            for at in needed:
                if at < len(pages):
                    shared, pages[at] = pages[at], store.copy_of(pages[at])
                    store.pool.release([shared])
                    continue
                pages.append(store.pool.take())
                if store.kind.recurrent:
                    store.memory[:, pages[at]] = 0
        state.writable = -(-length // PAGE) * PAGE
        _count_bytes(state)

    def holds(self, length: int, copies: int, shared: int) -> bool:
        def needs(kind: Kind) -> int:
            if kind.recurrent:
                return copies + DRAFTING_STATES
            common, pages = shared // PAGE, kind.pages_for(length)
            whole = common + copies * (pages - common)
            if not kind.window:
                return whole
            reading = min(pages, (kind.window + self.longest_chunk) // PAGE + 2)
            return min(whole, max(reading, copies * (kind.pages_for(kind.window) + 2)))

        return all(needs(each.kind) <= each.pool.count for each in self.stores)

    def resumable(self, state: PagedState, length: int) -> bool:
        if self._is_recurrent:
            return length == state.length
        return all(table.store.kind.first_needed(length) >= table.first for table in state.tables)

    def prepare_draft(self, state: PagedState) -> None:
        """A recurrent state cannot be cut back, so after a wrong draft the sequence goes on from a copy."""
        if self._is_recurrent and state.length_before_draft is None:
            for table in (table for table in state.tables if table.store.kind.recurrent):
                if not table.store.pool.free:
                    raise CacheFullError
                table.before_draft = table.store.copy_of(table.pages[0])
            state.length_before_draft = state.length

    def take_back(self, state: PagedState, length: int) -> None:
        goes_back = length < state.length
        for table in state.tables:
            table.settle(goes_back)
        state.length = state.length_before_draft or length if goes_back else length
        state.length_before_draft = None

    def free(self, state: PagedState) -> None:
        super().free(state)
        for table in state.tables:
            table.cut(0)
        state.writable = state.nbytes = 0

    def keep(self, state: PagedState, length: int) -> None:
        self._tighten(state, length)
        state.length = length

    def may_keep(self, states: Iterable[PagedState]) -> bool:
        """A page counts once, however many have it."""
        states = list(states)
        if super().may_keep(states) or self.budget.total - self.room <= self.budget.kept:
            return True
        by_store = zip(*(state.tables for state in states), strict=True)
        pages = [np.frombuffer(b"".join(table.held for table in tables), np.int32) for tables in by_store]
        sizes = (
            np.count_nonzero(np.bincount(own)) * each.page_bytes for own, each in zip(pages, self.stores, strict=True)
        )
        return bool(sum(sizes) <= self.budget.kept)

    def _blank_state(self) -> PagedState:
        return PagedState([Table(store) for store in self.stores])

    def _copy(self, source: PagedState, target: PagedState, length: int) -> None:
        for old, new in zip(source.tables, target.tables, strict=True):
            new.pages, new.first = old.pages[: old.store.kind.pages_for(length)], old.first
            new.store.pool.share(new.held)
        source.writable = 0
        self._tighten(target, length)

    def _tighten(self, state: PagedState, length: int) -> None:
        for table in state.tables:
            table.cut(table.store.kind.pages_for(length))
            table.trim(length)
        state.writable, state.length_before_draft = 0, None
        _count_bytes(state)

    def _size(self, state: PagedState, length: int) -> int:
        return sum(
            (each.kind.pages_for(length) - each.kind.first_needed(length - PAGE)) * each.page_bytes
            for each in self.stores
        )


def _count_bytes(state: PagedState) -> None:
    state.nbytes = sum((len(table.pages) - table.first) * table.store.page_bytes for table in state.tables)


def _page_counts(layout: Layout, nbytes: float, sequences: int, context: int) -> dict[Kind, int]:
    def needs(kind: Kind, length: int) -> int:
        held = min(length, kind.window + USUAL_CHUNK + 2 * PAGE) if kind.window else length
        return USUAL_STATES if kind.recurrent else kind.pages_for(held)

    nbytes -= sum(DRAFTING_STATES * layout.page_bytes(kind) for kind in layout.kinds if kind.recurrent)
    usual = {kind: needs(kind, min(context, USUAL_LENGTH)) for kind in layout.kinds}
    fitting = nbytes / sum(pages * layout.page_bytes(kind) for kind, pages in usual.items())
    return {
        kind: max(1, int(min(fitting * pages, sequences * needs(kind, context)))) + DRAFTING_STATES * kind.recurrent
        for kind, pages in usual.items()
    }
