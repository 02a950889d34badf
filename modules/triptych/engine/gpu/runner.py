"""Runs short steps as CUDA graphs, by batch size, and long ones directly."""

import logging
import threading
from collections.abc import Callable

import numpy as np
import torch

from triptych.engine.cache import CacheBudget
from triptych.engine.gpu import attention
from triptych.engine.gpu.cache import SPARE_SLOT, SlotCache, SlotRun
from triptych.engine.gpu.network import Network
from triptych.engine.runner import Feed, Runner
from triptych.engine.spans import SpanEncoder

logger = logging.getLogger(__name__)

ROW_BUCKETS = (1, 2, 4, 8, 16, 24, 32, 48, 64)
SHORTEST_SPAN = 512
_capturing = threading.Lock()  # torch allows one capture at a time in a process


class GraphRunner(Runner[SlotRun]):
    name = "fused"
    chunk_tokens = 2048
    max_sequences = ROW_BUCKETS[-1]
    cache: SlotCache
    draft_rows = 8

    @torch.inference_mode()
    def __init__(self, network: Network, spans: SpanEncoder, budget: CacheBudget, context: int) -> None:
        self.device, self.spans, self.vocabulary = network.device, spans, network.decoder.vocabulary
        self._network = network
        self._flash = attention.has_flash(self.device, network.dtype, network.attention.head_dim)
        self.cache = SlotCache(network, budget, self.max_sequences * context)
        # What a graph reads, for each row: its token, its place in its sequence, where that one's run starts, and its
        # rotary position.
        self._inputs = torch.zeros(4, ROW_BUCKETS[-1], dtype=torch.long, device=self.device)
        self._logits = torch.empty(ROW_BUCKETS[-1], network.decoder.vocabulary, device=self.device)
        self._steps: dict[tuple[int, int], Callable[[], None]] = {}
        if self.device.type == "cuda":
            self._graph_memory = torch.cuda.graph_pool_handle()
            self._capture_stream = torch.cuda.Stream(self.device)
            for rows in reversed(ROW_BUCKETS):
                self._steps[rows, SHORTEST_SPAN] = self._capture(rows, SHORTEST_SPAN)

    def forward(self, feeds: list[Feed[SlotRun]]) -> torch.Tensor:
        counts = [len(feed.tokens) for feed in feeds]
        table = np.stack([
            np.concatenate([feed.tokens for feed in feeds]),
            np.concatenate([np.arange(feed.state.length, feed.state.length + len(feed.tokens)) for feed in feeds]),
            np.repeat([feed.state.start for feed in feeds], counts),
            np.concatenate([self.spans.positions(feed)[0] for feed in feeds]),
        ])  # fmt: skip
        ends = np.cumsum(counts)
        logit_rows = [row for feed, end in zip(feeds, ends, strict=True) for row in range(end - feed.logit_rows, end)]
        # Without flash attention each row copies its whole context, which only decoding can afford.
        short = ends[-1] <= ROW_BUCKETS[-1] and (self._flash or max(counts) <= self.draft_rows)
        if short and not any(feed.span for feed in feeds):
            logits = self._replay(table)
            logits = logits if len(logit_rows) == len(logits) else logits[self._place(np.array(logit_rows, np.int64))]
        else:
            logits = self._run_directly(feeds, table, logit_rows)
        for feed in feeds:
            feed.state.length += len(feed.tokens)
        return logits

    def _replay(self, table: np.ndarray) -> torch.Tensor:
        count = table.shape[1]
        rows = next(bucket for bucket in ROW_BUCKETS if bucket >= count)
        span = max(SHORTEST_SPAN, 1 << int(table[1].max()).bit_length())
        padded = np.zeros(self._inputs.shape, np.int64)
        padded[2] = SPARE_SLOT
        padded[:, :count] = table
        self._inputs.copy_(torch.from_numpy(padded), non_blocking=self.device.type == "cuda")
        if self.device.type != "cuda":
            self._step(rows, span)
        else:
            if (rows, span) not in self._steps:
                self._steps[rows, span] = self._capture_or_run(rows, span)
            self._steps[rows, span]()
        return self._logits[:count]

    def _step(self, rows: int, span: int) -> None:
        """Every row is its own query, so drafts and short prompts use the same graphs as decoding."""
        tokens, places, starts, positions = self._inputs[:, :rows]
        shape, over_rows = self._network.attention, attention.flash_rows if self._flash else attention.gathered_rows
        if self._flash and shape.heads == shape.kv_heads and rows <= 4 and span > 2 * SHORTEST_SPAN:
            over_rows = attention.split_flash_rows
        attend = over_rows(starts, places + 1, span)
        hidden = self._network.embed(tokens)
        self._network.run(hidden, positions, starts + places, self.cache.memory, attend)
        self._logits[:rows] = self._network.logits(hidden)

    def _capture(self, rows: int, span: int) -> Callable[[], None]:
        graph, stream, current = torch.cuda.CUDAGraph(), self._capture_stream, torch.cuda.current_stream(self.device)
        stream.wait_stream(current)
        with _capturing, torch.cuda.stream(stream):
            self._step(rows, span)  # libraries set themselves up on first use, which a capture forbids
            # Other models' threads go on using the GPU meanwhile.
            graph.capture_begin(self._graph_memory, capture_error_mode="thread_local")
            try:
                self._step(rows, span)
            finally:
                graph.capture_end()
        current.wait_stream(stream)
        return graph.replay

    def _capture_or_run(self, rows: int, span: int) -> Callable[[], None]:
        try:
            return self._capture(rows, span)
        except RuntimeError:
            logger.warning("No CUDA graph for %d rows of %d tokens; running uncaptured.", rows, span, exc_info=True)
            return lambda: self._step(rows, span)

    def _run_directly(self, feeds: list[Feed[SlotRun]], table: np.ndarray, logit_rows: list[int]) -> torch.Tensor:
        tokens, places, starts, positions = self._place(table)
        hidden = self._network.embed(tokens)
        for feed, rows in zip(feeds, hidden.split([len(feed.tokens) for feed in feeds]), strict=True):
            if feed.span:
                slots, [features] = self.spans.features(feed)
                rows[self._place(slots)] = features.to(rows.dtype)
        pieces = [(feed.state.start, feed.state.length + len(feed.tokens), len(feed.tokens)) for feed in feeds]
        attend = attention.chunks(pieces, self._flash, self.device)
        self._network.run(hidden, positions, starts + places, self.cache.memory, attend)
        return self._network.logits(hidden[self._place(np.array(logit_rows, np.int64))])

    def _place(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(self.device, non_blocking=self.device.type == "cuda")
