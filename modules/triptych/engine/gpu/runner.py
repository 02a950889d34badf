"""Runs short steps as CUDA graphs, by batch size, and long ones directly."""

import logging
import threading
from collections.abc import Callable

import numpy as np
import torch

from triptych.engine.families.decoder import Decoder
from triptych.engine.gpu import attention
from triptych.engine.gpu.cache import SPARE_SLOT, Pool, Run
from triptych.engine.gpu.network import Network
from triptych.engine.runner import Feed, Runner

logger = logging.getLogger(__name__)

ROW_BUCKETS = (1, 2, 4, 8, 16, 24, 32, 48, 64)
SHORTEST_SPAN = 512
_capturing = threading.Lock()  # torch allows one capture at a time in a process


class GraphRunner(Runner[Run]):
    name = "fused"
    chunk_tokens = 2048
    max_sequences = ROW_BUCKETS[-1]
    rewinds = True
    draft_rows = 8

    @torch.inference_mode()
    def __init__(self, decoder: Decoder, cache_bytes: int) -> None:
        self.device, dtype = decoder.model.device, decoder.model.dtype
        self._decoder = decoder
        self._network = Network(decoder)
        self._flash = attention.has_flash(self.device, dtype, decoder.shape.head_dim)
        self._pool = Pool(decoder.shape, self._slots_in(cache_bytes, dtype), dtype, self.device)
        # What a graph reads, for each row: its token, its position, and where its sequence's run starts.
        self._inputs = torch.zeros(3, ROW_BUCKETS[-1], dtype=torch.long, device=self.device)
        self._logits = torch.empty(ROW_BUCKETS[-1], decoder.shape.vocabulary, device=self.device)
        self._steps: dict[tuple[int, int], Callable[[], None]] = {}
        if self.device.type == "cuda":
            self._graph_memory = torch.cuda.graph_pool_handle()
            self._capture_stream = torch.cuda.Stream(self.device)
            for rows in reversed(ROW_BUCKETS):
                self._steps[rows, SHORTEST_SPAN] = self._capture(rows, SHORTEST_SPAN)

    def new_state(self) -> Run:
        return Run(self._pool)

    def forward(self, feeds: list[Feed[Run]]) -> torch.Tensor:
        counts = [len(feed.tokens) for feed in feeds]
        table = np.stack([
            np.concatenate([feed.tokens for feed in feeds]),
            np.concatenate([np.arange(feed.state.length, feed.state.length + len(feed.tokens)) for feed in feeds]),
            np.repeat([feed.state.start for feed in feeds], counts),
        ])  # fmt: skip
        ends = np.cumsum(counts)
        wanted = [row for feed, end in zip(feeds, ends, strict=True) for row in range(end - feed.wanted, end)]
        # Without flash attention each row copies its whole context, which only decoding can afford.
        short = ends[-1] <= ROW_BUCKETS[-1] and (self._flash or max(counts) <= self.draft_rows)
        if short and not any(feed.span for feed in feeds):
            logits = self._replay(table)
            logits = logits if len(wanted) == len(logits) else logits[self._place(np.array(wanted, np.int64))]
        else:
            logits = self._run_directly(feeds, table, wanted)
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
        tokens, positions, starts = self._inputs[:, :rows]
        shape, over_rows = self._decoder.shape, attention.flash_rows if self._flash else attention.gathered_rows
        if self._flash and shape.heads == shape.kv_heads and rows <= 4 and span > 2 * SHORTEST_SPAN:
            over_rows = attention.split_flash_rows
        attend = over_rows(starts, positions + 1, span)
        hidden = self._network.embed(tokens)
        self._network.run(hidden, positions, starts + positions, self._pool.memory, attend)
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

    def _run_directly(self, feeds: list[Feed[Run]], table: np.ndarray, wanted: list[int]) -> torch.Tensor:
        tokens, positions, starts = self._place(table)
        hidden = self._network.embed(tokens)
        self._decoder.paint_images(feeds, hidden)
        pieces = [(feed.state.start, feed.state.length + len(feed.tokens), len(feed.tokens)) for feed in feeds]
        attend = attention.chunks(pieces, self._flash, self.device)
        self._network.run(hidden, positions, starts + positions, self._pool.memory, attend)
        return self._network.logits(hidden[self._place(np.array(wanted, np.int64))])

    def _place(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(self.device, non_blocking=self.device.type == "cuda")

    def _slots_in(self, budget: int, dtype: torch.dtype) -> int:
        shape = self._decoder.shape
        token_bytes = shape.layers * 2 * shape.kv_heads * shape.head_dim * dtype.itemsize
        return min(budget // token_bytes, self.max_sequences * shape.context)
