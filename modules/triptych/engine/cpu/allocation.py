"""Memory for the kernels."""

import mmap
import sys
from contextlib import suppress

import numpy as np

# Otherwise Linux refuses a fork once neighbouring mappings, however empty, add up to more than its memory.
MAP_NORESERVE = 0x4000 if sys.platform == "linux" else 0  # Python names it from 3.13


def anonymous_mapping(nbytes: int) -> mmap.mmap:
    """Zeroed, page-aligned bytes that cost nothing until touched and go back to the system when dropped."""
    private = {"flags": mmap.MAP_PRIVATE | MAP_NORESERVE} if hasattr(mmap, "MAP_PRIVATE") else {}
    memory = mmap.mmap(-1, max(1, nbytes), **private)
    if hasattr(mmap, "MADV_HUGEPAGE"):
        with suppress(OSError):
            memory.madvise(mmap.MADV_HUGEPAGE)
    return memory


def allocate(nbytes: int) -> np.ndarray:
    return np.frombuffer(anonymous_mapping(nbytes), np.uint8)[:nbytes]
