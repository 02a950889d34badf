"""Triton, where it is installed. Without it the kernels' files still import, for their fallbacks."""

from typing import TYPE_CHECKING, Any, TypeAlias

from triptych.models.hardware import HAS_TRITON

Pointer: TypeAlias = Any  # one that is None leaves its code out
Scalar: TypeAlias = Any
Tile: TypeAlias = Any
tl: Any = None

if HAS_TRITON and not TYPE_CHECKING:
    import triton.language as tl

    Pointer = Scalar = Tile = tl.tensor  # its compiler reads annotations, and accepts only its own types


def jit(function: Any) -> Any:
    if not HAS_TRITON:
        return function
    import triton

    # It compiles again for an integer that is 1, or a multiple of 16, and a step's `count` can be anything.
    return triton.jit(function, do_not_specialize=["count"])


def power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
