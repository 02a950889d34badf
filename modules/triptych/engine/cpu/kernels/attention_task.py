"""What the exact and the quantized attention kernels are both given."""

from collections import namedtuple
from typing import Any

from numba import from_dtype, types

from triptych.engine.cpu.kernels import records
from triptych.engine.cpu.kernels.attention_tiles import PAGE
from triptych.engine.cpu.kernels.compiling import kernel
from triptych.engine.cpu.kernels.paging import page_at
from triptych.engine.cpu.kernels.primitives import floats_at
from triptych.engine.cpu.kernels.rows import single

NO_SINK = single(-1e30)
# Each stage ends before the next begins. Its parts may run on different threads, and never change the result.
PREPARE, SCORE, SOFTMAX, MIX, FINISH = range(5)

# Consecutive tokens of one sequence, for the query heads that share one KV head. Each token and head is a row.
Task = namedtuple(
    "Task",
    "mixer tokens"  # the layer's record, and those of the tokens
    " head rows"
    " start end"  # the positions that any of the rows sees
    " queries outputs"  # float32 [rows, head size]
    " coarse"  # whether the model's weights are so rough that attention may be too
    " shared own",  # scratch: of the threads that work on the task, and of this one
)
_TASK = types.NamedTuple([from_dtype(records.MIXER), from_dtype(records.ROW)[::1], *[types.int64] * 9], Task)
STAGE_SIGNATURE = types.void(_TASK, types.int64, types.int64, types.int64)  # the stage, which part, and of how many
STORE_SIGNATURE = types.void(
    *[types.int64] * 6
)  # a key, a value, their size, the page, the head, the place in the page


@kernel
def visible(mixer: records.Record, token: records.Record) -> tuple[int, int]:
    start = max(0, token.position + 1 - mixer.window) if mixer.window else 0
    return start, max(token.position + 1, token.span_end * mixer.sees_whole_spans)


@kernel
def token_of(task: Task, row: int) -> records.Record:
    return task.tokens[row // (task.mixer.heads // task.mixer.kv_heads)]


@kernel
def sink_of(task: Task, row: int) -> Any:
    group = task.mixer.heads // task.mixer.kv_heads
    return floats_at(task.mixer.sinks)[task.head * group + row % group] if task.mixer.sinks else NO_SINK


@kernel
def head_page(task: Task, page: int, head_bytes: int) -> int:
    """Past the task's last page, which prefetching asks for, it is that one."""
    return page_at(task.mixer, task.tokens[0].tables, min(page, (task.end - 1) // PAGE)) + task.head * head_bytes


@kernel
def four(first: int, stride: int) -> tuple[int, int, int, int]:
    return first, first + stride, first + 2 * stride, first + 3 * stride


@kernel
def streams(task: Task, pages: Any, head_bytes: int, offset: int, nbytes: int) -> tuple[int, int, int, int]:
    """What to prefetch: a quarter of `nbytes` in each of four coming pages.

    As the pages move up, each one's quarters follow on, so the processor sees four streams.
    """
    first, second, third, fourth = four(offset, nbytes // 4)
    return (
        head_page(task, pages[3], head_bytes) + first,
        head_page(task, pages[2], head_bytes) + second,
        head_page(task, pages[1], head_bytes) + third,
        head_page(task, pages[0], head_bytes) + fourth,
    )


@kernel
def share(start: int, end: int, part: int, parts: int) -> tuple[int, int]:
    return start + (end - start) * part // parts, start + (end - start) * (part + 1) // parts
