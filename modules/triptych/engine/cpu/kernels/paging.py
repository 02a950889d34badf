"""How the kernels find a sequence's pages in the KV cache."""

from triptych.engine.cpu.kernels.compiling import kernel
from triptych.engine.cpu.kernels.primitives import ints_at, longs_at
from triptych.engine.cpu.kernels.records import Record


@kernel
def page_at(mixer: Record, tables: int, index: int) -> int:
    """The address of one layer's part of a sequence's page."""
    return mixer.pages + ints_at(longs_at(tables)[mixer.store])[index] * mixer.page_stride
