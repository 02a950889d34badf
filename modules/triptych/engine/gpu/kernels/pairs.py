"""A kernel with its fallback, and the choice between the two."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Generic, NamedTuple, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Pair(Generic[Arguments, Result]):
    name: str
    fallback: Callable[Arguments, Result]
    kernel: Callable[Arguments, Result]
    writes: tuple[int, ...] = ()  # the arguments that both change in place
    fallback_waits: bool = False  # it goes by values that only the host or the device has, so no graph can hold it


class Kernels:
    """`kernels[pair]` is the kernel if it was chosen, and else the fallback."""

    def __init__(self, chosen: Iterable[Pair] = ()) -> None:
        self.chosen = frozenset(chosen)

    def can_capture(self, pairs: Iterable[Pair]) -> bool:
        return all(pair in self.chosen or not pair.fallback_waits for pair in pairs)

    def __getitem__(self, pair: Pair[Arguments, Result]) -> Callable[Arguments, Result]:
        return pair.kernel if pair in self.chosen else pair.fallback


class KernelChoice(NamedTuple):
    """A kernel may be the faster for a few rows and not for a prompt, as attention's is on a T4."""

    short: Kernels = Kernels()
    long: Kernels = Kernels()
