"""Finds a greedy step's tokens without reading the whole output head, which can be a third of a small model.

A 2-bit copy of the head estimates every logit. A weight's rounding error is uniform within its step, which gives each
estimate's standard deviation. Only tokens that come within `DEVIATIONS` of the best get their true logit: a few panels
in a hundred. So the result is likely, not proven: a token is missed if its estimate is lower than that, and by more
than its lead over the next token.
"""

import numpy as np

from triptych.engine.cpu.allocation import allocate
from triptych.engine.cpu.kernels import records, screening
from triptych.engine.cpu.kernels.matmul import matmul_kernel, unpacker
from triptych.engine.cpu.kernels.panels import input_form, panel_bytes
from triptych.engine.cpu.kernels.screening import INT2
from triptych.engine.cpu.kernels.vectors import LANES
from triptych.engine.cpu.matrices import PackedWeights
from triptych.engine.cpu.plan import Plan

DEVIATIONS = 3.8  # as if every block of a row had its widest step; as measured, that is 5.3 true ones
LEAST_SHARE = 1 / 8  # of all weights; a smaller head is not worth the copy's memory
LEAST_BYTES = 8 << 20
MOST_ROWS = 2  # with more, a matmul no longer waits for memory
SAMPLED_PANELS = 64  # for the mean row
# Costs, as shares of the time that one thread takes to read the head.
SAVED = 0.4
SCAN = 0.015
MOST_THREADS = 6  # more seldom read memory any faster


class HeadScreen:
    """Only the engine's thread uses it."""

    def __init__(self, plan: Plan, weights: PackedWeights, vocabulary: int, threads: int) -> None:
        head, self._hidden = plan.head
        self._plan, self._refine = plan, screening.refiner()
        self._saved, self._credit = SAVED / min(threads, MOST_THREADS), 1.0

        # All logits share the mean row's, and without it the others round more finely.
        starts = LANES * np.linspace(0, vocabulary // LANES - 1, SAMPLED_PANELS, dtype=int)
        self._mean = np.concatenate([weights.unpack(head, start, start + LANES) for start in starts]).mean(0)
        self._panels = allocate(len(head.panels) * panel_bytes(INT2, head.depth)).reshape(len(head.panels), -1)
        unpack, scratch = unpacker(head.format, weights.instructions), np.empty(LANES * head.depth, np.float32)
        screening.packer()(unpack.address, head.panels, self._mean, self._panels, scratch)
        widest_steps = 255 * self._panels[:, -4 * LANES :].view(np.float32).flatten()
        self._margins = widest_steps[:vocabulary] * np.float32(DEVIATIONS / 12**0.5)
        self._rounded = np.zeros((len(self._hidden), 2 * head.depth + 4 * LANES), np.int8)
        self.nbytes = self._panels.nbytes + self._margins.nbytes + self._rounded.nbytes

        # The plan's operations, with the copy in the head's place.
        self.ops = np.concatenate([plan.ops, plan.ops[-1:]])
        rounding, estimating = self.ops[-2:]
        rounding["kind"], rounding["quantized_as"] = records.QUANTIZE, input_form(INT2)
        rounding["target"], rounding["target_stride"] = self._hidden.ctypes.data, self._hidden.strides[0]
        rounding["width"] = head.depth
        rounding["quantized"] = estimating["source"] = self._rounded.ctypes.data
        rounding["quantized_stride"] = estimating["source_stride"] = self._rounded.strides[0]
        estimating["weights"], estimating["panel_bytes"] = self._panels.ctypes.data, self._panels.shape[1]
        estimating["multiply"] = matmul_kernel(INT2, weights.instructions).address

    @staticmethod
    def suits(plan: Plan, weights: PackedWeights) -> bool:
        last, nbytes = plan.ops[-1], plan.head[0].panels.nbytes
        is_plain = not (last["bias"] or last["accumulate"]) and last["scale"] > 0
        return weights.is_quantized and is_plain and nbytes >= max(LEAST_BYTES, LEAST_SHARE * weights.memory.nbytes)

    def pays(self, rows: int) -> bool:
        """Asked before each greedy step. Where too many tokens come close, it is tried only now and then."""
        self._credit += self._saved / 50
        return 0 < rows <= MOST_ROWS and self._credit > 0

    def refine(self, logits: np.ndarray) -> None:
        """After `ops` have run. Each row's highest logit is then true, and most others are too high."""
        panels = self._refine(self._plan.ops, self._hidden, self._mean, self._margins, logits)
        cost = panels / len(self._panels) + SCAN * len(logits)
        self._credit = min(1.0, self._credit + self._saved - cost)
