"""A kernel with its twin, and the choice between the two."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Generic, NamedTuple, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Pair(Generic[Arguments, Result]):
    name: str
    twin: Callable[Arguments, Result]
    kernel: Callable[Arguments, Result]
    writes: tuple[int, ...] = ()  # the arguments that both change in place
    twin_waits: bool = False  # it goes by values that only the host or the device has, so no graph can hold it


class Kernels:
    """`kernels[pair]` is the kernel if it was chosen, and else the twin."""

    def __init__(self, chosen: Iterable[Pair] = ()) -> None:
        self.chosen = frozenset(chosen)

    def can_capture(self, pairs: Iterable[Pair]) -> bool:
        return all(pair in self.chosen or not pair.twin_waits for pair in pairs)

    def __getitem__(self, pair: Pair[Arguments, Result]) -> Callable[Arguments, Result]:
        return pair.kernel if pair in self.chosen else pair.twin


class KernelChoice(NamedTuple):
    """A kernel may be the faster for a few rows and not for a prompt, as attention's is on a T4."""

    short: Kernels = Kernels()
    long: Kernels = Kernels()
