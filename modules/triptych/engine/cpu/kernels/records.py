"""The tables through which Python tells the compiled program what to do."""

from typing import Any

import numpy as np

Record = Any  # one element of such a table

MATMUL, LOGITS, EXPERT_MATMUL, ATTEND, CONVOLVE, DELTA, MAMBA, KEEP_HISTORY, ROUTE = range(9)
# These have a task for each row.
STORE_KV, NORMALIZE, ACTIVATE, QUANTIZE, GATHER, ADD, COMBINE, REMAINDER = range(9, 17)
SHRINK, EXPAND = range(17, 19)  # an adapter's, which come last


def _record(integers: str, floats: str = "") -> np.dtype:
    fields = [(name, np.int64) for name in integers.split()] + [(name, np.float32) for name in floats.split()]
    return np.dtype(fields, align=True)


def table(kind: np.dtype, rows: list[dict[str, Any]]) -> np.ndarray:
    """Fields that a row leaves out are 0."""
    result = np.zeros(len(rows), kind)
    for record, row in zip(result, rows, strict=True):
        for name, value in row.items():
            record[name] = value
    return result


OP = _record(
    "kind"
    " selected"  # works on the rows that need logits, not on all
    " copies"  # of each row: one for each expert that it goes through
    " width source source_stride target target_stride weights bias accumulate"
    " panels panel_bytes multiply abreast"  # a function's address, and how many panels it takes together
    " quantized quantized_stride quantized_as"  # where a matmul that follows wants the result too
    " second second_stride"  # another input
    " segments segment_weights"  # the parts of a row that are each a norm or a task; whether each has its own weights
    " interleaved row_gate"
    " mixer"  # an index into the mixers
    " site"  # an index into an adapter's table
    " route routing experts",  # the index of the op that chose the experts; where it wrote them; how many there are
    "scale slope cubic limit shift",
)
MIXER = _record(
    "heads kv_heads head_dim query_step"  # in a scan, keys are also Mamba's B, and values its x
    " angles turned window query_norm key_norm normalizes_values owns_keys sinks sees_whole_spans"
    " store pages page_stride"  # in the KV cache: which page table it reads, and where its part of page 0 lies
    " value_dim channels taps kernel kernel_bias history_width log_decay decay_bias",
    "scale",
)
STEP = _record(
    "store_kv attend coarse"  # the addresses of attention's functions, whether they may round more, ...
    " own_bytes shared_bytes output_bytes"  # ... and the sizes of its parts of a thread's scratch
    " logits logit_rows scratch scratch_stride"
    " runs row_runs selected_runs shrunk shrunk_stride",  # for adapters
    "epsilon",
)
# `tables` points to the address of its sequence's int32 page table in each store.
ROW = _record("position tables span_end", "growth")
# A sequence's rows in this step. A scan's state holds `settled` tokens before, and `settles` after.
PIECE = _record("first count position tables settled settles")
