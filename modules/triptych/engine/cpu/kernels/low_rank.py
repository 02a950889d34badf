"""An adapter's update to a matmul: its inputs shrink to the adapter's rank, then expand onto its outputs.

A step lists its runs of rows that share an adapter, as (first row, count, the adapter's table). Those among the rows
that need logits come last. A table has (A's panels, B's panels, rank) for each site; a rank of 0 is no update.
"""

from typing import Any

import numpy as np

from triptych.engine.cpu.kernels import records
from triptych.engine.cpu.kernels.compiling import kernel
from triptych.engine.cpu.kernels.linear import ONE_PANEL
from triptych.engine.cpu.kernels.primitives import call_at, longs_at
from triptych.engine.cpu.kernels.records import Record
from triptych.engine.cpu.kernels.vectors import LANES

PANELS_A_TASK = 16  # of B, whose panels are short


@kernel
def _tasks_a_run(op: Record, step: Record) -> Any:
    if op.kind == records.SHRINK:
        return step.shrunk_stride // (4 * LANES)
    return (op.panels + PANELS_A_TASK - 1) // PANELS_A_TASK


@kernel
def update_tasks(op: Record, step: Record) -> Any:
    return (step.selected_runs if op.selected else step.row_runs) * _tasks_a_run(op, step)


@kernel
def update(op: Record, step: Record, task: int) -> None:
    index, part = divmod(task, _tasks_a_run(op, step))
    run = longs_at(step.runs + 24 * (index + step.row_runs * op.selected))
    first, rows, site = run[0], run[1], longs_at(run[2] + 24 * op.site)
    shrunk, stride, rank = step.shrunk + first * step.shrunk_stride, step.shrunk_stride, site[2]
    if op.kind == records.SHRINK:
        if part * LANES < rank:
            source, size = op.source + first * op.source_stride, 4 * LANES * op.width
            inputs = rows, source, op.source_stride, site[0] + part * size, size, op.width
            call_at(op.multiply, (*inputs, shrunk + 4 * LANES * part, stride, np.int64(0), np.float32(1), *ONE_PANEL))
    elif rank:
        target, size = (op.target if op.target else step.logits) + first * op.target_stride, 4 * LANES * rank
        for panel in range(part * PANELS_A_TASK, min(op.panels, (part + 1) * PANELS_A_TASK), op.abreast):
            inputs = rows, shrunk, stride, site[1] + panel * size, size, rank
            outputs = target + 4 * LANES * panel, op.target_stride, np.int64(1), op.scale
            call_at(op.multiply, (*inputs, *outputs, min(op.abreast, op.panels - panel), np.int64(1)))
