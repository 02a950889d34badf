"""Gives freed memory back to the system. Imports no torch."""

import ctypes
import gc
import sys
from contextlib import suppress


def return_memory() -> None:
    """Allocators keep what is freed unless they are told to give it back."""
    gc.collect()
    torch = sys.modules.get("torch")
    with suppress(AttributeError):  # another thread may be in the middle of importing it
        if torch and torch.cuda.is_initialized():
            torch.cuda.empty_cache()
    with suppress(OSError, AttributeError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)
