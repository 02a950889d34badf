"""Describes each step to the compiled program, and wakes the threads that run it."""

import threading
from queue import SimpleQueue

import numpy as np
import torch
from llvmlite import binding

from triptych.engine.cpu import program
from triptych.engine.cpu.cache import PanelCache
from triptych.engine.cpu.packing import STORED_AS, allocate
from triptych.engine.cpu.plan import MAX_ROWS, Plan
from triptych.engine.cpu.tiles import BLOCK, FLOAT16, FLOAT32, LANES, TILE_ROWS
from triptych.engine.families.decoder import Decoder, UnsupportedError
from triptych.engine.runner import Feed, Runner

QUERIES_TOGETHER = 4 * TILE_ROWS  # query rows that share one pass over a head's cache


def _require_support(decoder: Decoder, dtype: torch.dtype) -> None:
    shape, features = decoder.shape, binding.get_host_cpu_features()
    on_arm = binding.get_process_triple().startswith(("aarch64", "arm64"))
    if not on_arm and not all(features.get(name) for name in ("avx2", "fma", "f16c")):
        raise UnsupportedError("this processor has neither AVX2 nor NEON")
    if dtype not in STORED_AS:
        raise UnsupportedError(f"it does not store weights as {dtype}")
    if shape.head_dim % LANES or any(
        n % BLOCK for n in (shape.hidden, shape.intermediate, shape.heads * shape.head_dim)
    ):
        raise UnsupportedError("the model's widths are not whole vectors")


def _help(thread: int, steps: SimpleQueue[tuple | None]) -> None:
    while arguments := steps.get():
        program.run(thread, *arguments)


class CpuRunner(Runner[PanelCache]):
    name = "fused"
    device = torch.device("cpu")
    chunk_tokens = 96
    max_sequences = 32
    rewinds = True
    draft_rows = TILE_ROWS  # a second tile would double what a miss costs

    def __init__(self, decoder: Decoder, dtype: torch.dtype, threads: int) -> None:
        _require_support(decoder, dtype)
        shape = decoder.shape
        self._decoder = decoder
        self._plan = Plan(decoder, dtype)
        self._embeddings = _bits(decoder.stack.embed_tokens.weight.data)
        self._frequencies = decoder.frequencies.numpy()
        # Unquantized answers should equal transformers' own, and a 16-bit cache would flip near-ties.
        self._cache_stored = FLOAT16 if dtype == torch.int8 else FLOAT32
        self._group_tokens = max(1, QUERIES_TOGETHER // (shape.heads // shape.kv_heads))
        self._scratch = allocate(0)
        self._helpers: list[SimpleQueue[tuple | None]] = [SimpleQueue() for _ in range(threads - 1)]
        for thread, steps in enumerate(self._helpers, start=1):
            threading.Thread(target=_help, args=(thread, steps), name="triptych-kernel", daemon=True).start()

    def close(self) -> None:
        for steps in self._helpers:
            steps.put(None)

    def new_state(self) -> PanelCache:
        return PanelCache(self._decoder.shape, np.dtype(np.float16 if self._cache_stored == FLOAT16 else np.float32))

    def forward(self, feeds: list[Feed[PanelCache]]) -> torch.Tensor:
        rows, wanted = [], []
        for feed in feeds:
            state, end = feed.state, feed.state.length + len(feed.tokens)
            if end > state.capacity:  # the kernels check no bounds
                raise ValueError("A state was fed more tokens than it reserved.")
            rows += [(position, state.address, state.capacity) for position in range(state.length, end)]
            wanted += [False] * (len(feed.tokens) - feed.wanted) + [True] * feed.wanted
        embeddings = self._embed(np.concatenate([feed.tokens for feed in feeds]))
        self._decoder.paint_images(feeds, torch.from_numpy(embeddings))

        logits = np.empty((sum(wanted), self._plan.logits_width), np.float32)
        for start in range(0, len(rows), MAX_ROWS):
            part = slice(start, start + MAX_ROWS)
            self._run(embeddings[part], rows[part], np.flatnonzero(wanted[part]), logits[sum(wanted[:start]) :])
        for feed in feeds:
            feed.state.length += len(feed.tokens)
        return torch.from_numpy(logits[:, : self._decoder.shape.vocabulary])

    def _embed(self, tokens: np.ndarray) -> np.ndarray:
        rows = self._embeddings[tokens]
        return (rows.astype(np.uint32) << 16).view(np.float32) if rows.dtype == np.uint16 else rows.astype(np.float32)

    def _run(
        self, embeddings: np.ndarray, rows: list[tuple[int, int, int]], wanted: np.ndarray, logits: np.ndarray
    ) -> None:
        shape, threads = self._decoder.shape, len(self._helpers) + 1
        table = np.array(rows, program.ROW)
        self._plan.hidden[: len(rows)] = embeddings
        turns = table["position"].astype(np.float32)[:, None] * self._frequencies
        angles = np.concatenate([np.cos(turns), np.sin(turns)], axis=1) * np.float32(self._decoder.rotary_scale)

        groups: list[list[int]] = []
        for index, (_, cache, _) in enumerate(rows):
            if index and cache == rows[index - 1][1] and groups[-1][1] < self._group_tokens:
                groups[-1][1] += 1
            else:
                groups.append([index, 1])

        score_stride = 4 * LANES * (int(table["position"].max()) // LANES + 1 | 1)
        scratch_stride = self._group_tokens * shape.heads // shape.kv_heads * (score_stride + 4 * shape.head_dim)
        if len(self._scratch) < threads * scratch_stride:
            self._scratch = allocate(2 * threads * scratch_stride)
        step = (
            shape.heads, shape.kv_heads, shape.head_dim, self._cache_stored, angles.ctypes.data, logits.ctypes.data,
            self._scratch.ctypes.data, scratch_stride, score_stride, shape.epsilon,
        )  # fmt: skip

        # A helper that wakes after the step has ended finds every task claimed, and touches no buffer.
        counters = program.new_counters(len(self._plan.ops), threads)
        arguments = (self._plan.ops, np.array([step], program.STEP), table, np.array(groups), wanted, counters)
        for steps in self._helpers:
            steps.put(arguments)
        program.run(0, *arguments)


def _bits(table: torch.Tensor) -> np.ndarray:
    """A copy for numpy, which has no bfloat16: those come as their bits."""
    return (table.view(torch.uint16) if table.dtype == torch.bfloat16 else table).numpy().copy()
