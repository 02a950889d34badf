"""What one layer's page of the KV cache holds on a CPU."""

import torch

from triptych.engine.cpu.kernels.attention import PAGE
from triptych.engine.cpu.kernels.records import Record
from triptych.engine.cpu.kernels.recurrent import HISTORY
from triptych.engine.kv.layout import Kind


def attention_page(mixer: Record, exact: bool) -> Kind:
    """Unquantized answers should equal transformers' own, and a 16-bit cache would flip near-ties."""
    shape = int(mixer["kv_heads"]), 2, PAGE * int(mixer["head_dim"])
    return Kind(shape, torch.float32 if exact else torch.float16, PAGE, int(mixer["window"]))


def recurrent_page(mixer: Record) -> Kind:
    """A ring of the last inputs, then each head's state."""
    floats = HISTORY * mixer["history_width"] + mixer["heads"] * mixer["head_dim"] * mixer["value_dim"]
    return Kind((int(floats),), torch.float32)
