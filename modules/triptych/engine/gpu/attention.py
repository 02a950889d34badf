"""Attention over runs of the cache. `cache` is one layer of it: [slots, 2, kv heads, head size]."""

from collections.abc import Callable

import torch
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention

# Queries [rows, heads, head size] and a layer's cache, to a result of the queries' shape.
Attend = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
SHORTEST_PIECE, MOST_PIECES = 256, 16


def has_flash(device: torch.device, dtype: torch.dtype, head_dim: int) -> bool:
    if device.type != "cuda" or torch.version.hip or not torch.backends.cuda.is_flash_attention_available():
        return False
    fits = dtype != torch.float32 and head_dim % 8 == 0 and head_dim <= 256
    return fits and torch.cuda.get_device_capability(device) >= (8, 0)


def flash_rows(starts: torch.Tensor, lengths: torch.Tensor, span: int) -> Attend:
    """Each row attends to `lengths` slots from `starts`, read in place. No length is over `span`."""
    rows = torch.arange(len(starts) + 1, dtype=torch.int32, device=starts.device)
    # With `seqused_k` the kernel reads its table of cumulative lengths only for where each run starts.
    offsets, used = torch.cat([starts, starts[-1:]]).int(), lengths.int()

    def attend(queries: torch.Tensor, cache: torch.Tensor) -> torch.Tensor:
        return torch.ops.aten._flash_attention_forward(
            queries, cache[:, 0], cache[:, 1], rows, offsets, 1, span, 0.0, False, False, seqused_k=used
        )[0]

    return attend


def split_flash_rows(starts: torch.Tensor, lengths: torch.Tensor, span: int) -> Attend:
    """The same with each row's context in pieces, since a few long rows would leave most of the GPU idle.

    The kernel does this by itself only where query heads share key-value heads.
    """
    pieces = min(MOST_PIECES, span // SHORTEST_PIECE)
    bounds = lengths[:, None] * torch.arange(pieces + 1, device=starts.device) // pieces
    used = bounds.diff()
    rows = torch.arange(used.numel() + 1, dtype=torch.int32, device=starts.device)
    firsts = (starts[:, None] + bounds[:, :-1]).flatten()
    offsets, empty, used = torch.cat([firsts, firsts[-1:]]).int(), used == 0, used.flatten().int()

    def attend(queries: torch.Tensor, cache: torch.Tensor) -> torch.Tensor:
        repeated = queries[:, None].expand(-1, pieces, -1, -1).flatten(0, 1).contiguous()
        results, log_sums, *_ = torch.ops.aten._flash_attention_forward(
            repeated, cache[:, 0], cache[:, 1], rows, offsets, 1, span // pieces, 0.0, False, False, seqused_k=used
        )
        shares = log_sums.view(-1, len(queries), pieces).masked_fill(empty, -torch.inf).softmax(-1)
        return (results.unflatten(0, (-1, pieces)) * shares.permute(1, 2, 0)[..., None]).sum(1).to(queries.dtype)

    return attend


def gathered_rows(starts: torch.Tensor, lengths: torch.Tensor, span: int) -> Attend:
    """The same on any device, at the cost of copying the slots out first."""
    steps = torch.arange(span, device=starts.device)
    visible = (steps < lengths[:, None])[:, None, None]
    slots = starts[:, None] + steps.minimum(lengths[:, None] - 1)

    def attend(queries: torch.Tensor, cache: torch.Tensor) -> torch.Tensor:
        keys, values = cache[slots].permute(2, 0, 3, 1, 4)  # each [rows, kv heads, span, head size]
        grouped = queries.unflatten(1, (keys.shape[1], -1))
        return scaled_dot_product_attention(grouped, keys, values, visible).flatten(1, 2)

    return attend


def chunks(pieces: list[tuple[int, int, int]], flash: bool, device: torch.device) -> Attend:
    """Causal attention for pieces of prompts, each given as (first slot, length with the piece, rows)."""
    starts, lengths, counts = (list(column) for column in zip(*pieces, strict=True))
    if flash:
        table = torch.tensor([[0, *counts], [*starts, 0], [*lengths, 0]], dtype=torch.int32)
        table[0] = table[0].cumsum(0)
        rows, offsets, used = table.to(device, non_blocking=True)
        limits = max(counts), max(lengths)
        return lambda queries, cache: torch.ops.aten._flash_attention_forward(
            queries, cache[:, 0], cache[:, 1], rows, offsets, *limits, 0.0, True, False, seqused_k=used[:-1]
        )[0]

    def attend(queries: torch.Tensor, cache: torch.Tensor) -> torch.Tensor:
        results = []
        for piece, start, length in zip(queries.split(counts), starts, lengths, strict=True):
            run = cache[start : start + length].permute(1, 2, 0, 3)
            keys, values = run.repeat_interleave(piece.shape[1] // run.shape[1], dim=1)[:, None]
            mask = causal_lower_right(len(piece), length)
            results.append(scaled_dot_product_attention(piece.transpose(0, 1)[None], keys, values, mask)[0])
        return torch.cat(results, dim=1).transpose(0, 1)

    return attend
