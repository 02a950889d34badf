"""Low-rank adapters beside a plan. Their operations are in a table of their own, which only their steps run."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from cachetools import LRUCache

from triptych.engine.cpu.allocation import allocate
from triptych.engine.cpu.kernels import records
from triptych.engine.cpu.kernels.matmul import matmul_fields
from triptych.engine.cpu.kernels.panels import stride_of
from triptych.engine.cpu.kernels.tiles import TILE_ROWS
from triptych.engine.cpu.kernels.vectors import LANES
from triptych.engine.cpu.operations import inserted
from triptych.engine.cpu.packing import pack_floats
from triptych.engine.cpu.plan import Plan
from triptych.engine.runner import Adapter, check_fit
from triptych.models.lora import LowRank
from triptych.models.tensors.blocks import FLOAT32

ROWS_A_RUN = 2 * TILE_ROWS
TABLES_KEPT = 8
NO_ADAPTERS: tuple[int, ...] = (0, 0, 0, 0, 0)


class PackedAdapter(Adapter):
    def __init__(self, updates: Mapping[str, LowRank], plan: Plan, instructions: str) -> None:
        super().__init__(updates)
        check_fit(updates, {site.module: site.shape for site in plan.sites})
        self.kernel = matmul_fields(FLOAT32, instructions)
        self.modules = frozenset(updates)
        halves = {module: _padded(update) for module, update in updates.items()}
        self.rank_panels = max(_panels(len(a)) for a, _ in halves.values())
        self.nbytes = sum(_size(half) for pair in halves.values() for half in pair)
        self._memory = free = allocate(self.nbytes)
        places: dict[str, list[int]] = {}
        for module, pair in halves.items():
            for half in pair:
                panels, free = free[: _size(half)], free[_size(half) :]
                pack_floats(torch.from_numpy(panels).view(_panels(len(half)), -1), half, FLOAT32)
                places.setdefault(module, []).append(panels.ctypes.data)
            places[module].append(len(pair[0]))
        self._table = np.array([places.get(site.module, [0, 0, 0]) for site in plan.sites], np.int64)
        self.address = self._table.ctypes.data


@dataclass(frozen=True)
class AdaptedStep:
    """It owns the memory that `fields` points to."""

    ops: np.ndarray
    fields: tuple[int, ...]  # of the step's record, from `runs` on
    memory: tuple[np.ndarray, ...]


class AdapterPlanner:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._tables: LRUCache[frozenset[frozenset[str]], np.ndarray] = LRUCache(TABLES_KEPT)

    def step(self, by_row: Sequence[PackedAdapter | None], logit_rows: Sequence[int]) -> AdaptedStep:
        adapters = [each for each in set(by_row) if each]
        targets = frozenset(each.modules for each in adapters)
        if targets not in self._tables:
            self._tables[targets] = self._table(frozenset().union(*targets), adapters[0].kernel)
        all_runs, selected_runs = _runs(by_row), _runs([by_row[row] for row in logit_rows])
        runs = np.array(all_runs + selected_runs, np.int64)
        shrunk = np.empty((len(by_row), LANES * max(each.rank_panels for each in adapters)), np.float32)
        fields = runs.ctypes.data, len(all_runs), len(selected_runs), shrunk.ctypes.data, 4 * shrunk.shape[1]
        return AdaptedStep(self._tables[targets], fields, (runs, shrunk))

    def _table(self, modules: frozenset[str], kernel: dict[str, Any]) -> np.ndarray:
        """The plan's operations, with two more after each matmul that is updated."""
        sites = [(index, site) for index, site in enumerate(self._plan.sites) if site.module in modules]
        added = [
            site.op | kernel | {"kind": kind, "site": index}
            for index, site in sites
            for kind in (records.SHRINK, records.EXPAND)
        ]
        return inserted(self._plan.ops, np.repeat([site.ops_before for _, site in sites], 2), added)


def _runs(by_row: Sequence[PackedAdapter | None]) -> list[tuple[int, int, int]]:
    runs, end = [], 0
    for adapter, rows in itertools.groupby(by_row):
        start, end = end, end + len(list(rows))
        if adapter:
            runs += [(at, min(ROWS_A_RUN, end - at), adapter.address) for at in range(start, end, ROWS_A_RUN)]
    return runs


def _padded(update: LowRank) -> tuple[torch.Tensor, torch.Tensor]:
    """A, and B times the scale, at the next rank that a matmul can have as its depth."""
    more, pad = -len(update.a) % stride_of(FLOAT32), torch.nn.functional.pad
    return pad(update.a.float(), (0, 0, 0, more)), pad(update.b.float() * update.scale, (0, more))


def _panels(rows: int) -> int:
    return -(-rows // LANES)


def _size(matrix: torch.Tensor) -> int:
    return 4 * LANES * _panels(len(matrix)) * matrix.shape[1]
