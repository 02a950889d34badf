"""What one layer's page of the KV cache holds on a CPU, and the attention kernels that go with that."""

from types import ModuleType

import torch

from triptych.engine.cpu.kernels import attention_exact, attention_quantized
from triptych.engine.cpu.kernels.attention_tiles import PAGE
from triptych.engine.cpu.kernels.records import Record
from triptych.engine.cpu.kernels.recurrent import HISTORY
from triptych.engine.cpu.kernels.tiles import CACHE_LINE
from triptych.engine.families.description import Attention
from triptych.engine.kv.layout import Kind


class AttentionKernels:
    """In float32 if `exact`, and else in 8-bit integers: with fewer corrections if `coarse`."""

    def __init__(self, layers: list[Attention], exact: bool, coarse: bool, instructions: str) -> None:
        self._module: ModuleType = attention_exact if exact else attention_quantized
        store, attend = attention_exact.compiled() if exact else attention_quantized.compiled(instructions)
        self._fields = store.address or 0, attend.address or 0, coarse
        group = max((each.heads // each.kv_heads for each in layers), default=1)
        self.tokens_together = max(1, self._module.ROWS_TOGETHER // group)
        self._rows = self.tokens_together * group
        self._dim = max((each.head_dim for each in layers), default=0)

    def page(self, mixer: Record) -> Kind:
        shape = int(mixer["kv_heads"]), self._module.head_bytes(int(mixer["head_dim"]))
        return Kind(shape, torch.uint8, PAGE, int(mixer["window"]))

    def for_step(self, length: int) -> tuple[tuple[int, ...], int]:
        """Where no sequence is longer: attention's fields of the step's record, and the scratch that a thread needs."""
        outputs = 4 * self._dim * (self._rows + attention_quantized.TILE)
        shared, own = (size + -size % CACHE_LINE for size in self._module.scratch_bytes(self._rows, self._dim, length))
        return (*self._fields, own, outputs + shared, outputs), own + 2 * (outputs + shared)


def recurrent_page(mixer: Record) -> Kind:
    """A ring of the last inputs, then each head's state."""
    floats = HISTORY * mixer["history_width"] + mixer["heads"] * mixer["head_dim"] * mixer["value_dim"]
    return Kind((int(floats),), torch.float32)
