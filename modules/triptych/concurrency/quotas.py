"""Ways to bound something that all clients use, so that none of them can take it all."""

from __future__ import annotations

import threading
import time
from collections import Counter, OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar

from triptych.concurrency.threads import wait_awake
from triptych.errors import BusyError, TooLargeError

Value = TypeVar("Value")


class Allowance:
    """An amount that is lent out. One client may hold half, so that there is always room for another."""

    def __init__(self, total: float) -> None:
        self.total = total
        self._held: Counter[str] = Counter()
        self._used = 0
        self._lock = threading.RLock()
        # Each client's claims that wait, in order, with what they ask for. Only one that can go on is woken.
        self._waiting: dict[str, OrderedDict[Claim, tuple[int, threading.Event]]] = {}

    @property
    def used(self) -> int:
        return self._used

    def claim(self, client: str) -> Claim:
        return Claim(self, client)

    def _fits(self, client: str, amount: int) -> bool:
        return self._used + amount <= self.total and 2 * (self._held[client] + amount) <= self.total

    def _move(self, client: str, amount: int) -> None:
        self._used += amount
        self._held[client] += amount
        if not self._held[client]:
            del self._held[client]

    def _serve_waiting(self) -> None:
        for client, line in list(self._waiting.items()):
            while line and self._fits(client, next(iter(line.values()))[0]):
                claim, (amount, served) = line.popitem(last=False)
                claim.resize(claim._amount + amount)
                served.set()
            if not line:
                self._waiting.pop(client, None)


class Claim:
    """One request's part of an allowance. Any thread may use it, and once released it takes no more."""

    def __init__(self, allowance: Allowance, client: str) -> None:
        self._allowance = allowance
        self._client = client
        self._amount = 0
        self._released = False

    def add(self, amount: int, wait: bool = False) -> None:
        """Take more, or give some back. Where there is no room, raise or `wait` for it."""
        allowance = self._allowance
        with allowance._lock:
            if amount <= 0 or self._released or allowance._fits(self._client, amount):
                return self.resize(self._amount + amount)
            if 2 * (self._amount + amount) > allowance.total:
                most = f"{allowance.total / 2e6:,.0f} MB"
                raise TooLargeError(f"The request and its answer need over {most} of memory. Ask for less at once.")
            if not wait:
                raise BusyError("Too many requests are in progress. Try again in a moment.")
            served = threading.Event()
            allowance._waiting.setdefault(self._client, OrderedDict())[self] = amount, served
        wait_awake(served.wait)

    def resize(self, amount: int) -> None:
        """Count what has been spent already, whether or not there was room."""
        with self._allowance._lock:
            if not self._released:
                change, self._amount = amount - self._amount, amount
                self._allowance._move(self._client, change)
                if change < 0:
                    self._allowance._serve_waiting()

    def release(self) -> None:
        allowance = self._allowance
        with allowance._lock:
            if waiting := allowance._waiting.get(self._client, OrderedDict()).pop(self, None):
                waiting[1].set()
            self.resize(0)
            self._released = True
            allowance._serve_waiting()  # it may have stood in front of a smaller claim


class FairStore(Generic[Value]):
    """Each client's things, bounded in age and total size. Whoever has the most loses their oldest first."""

    def __init__(self, max_bytes: float, max_age: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._max_bytes = max_bytes
        self._max_age = max_age
        self._clock = clock
        self._entries: OrderedDict[tuple[str, str], tuple[Value, int, float]] = OrderedDict()  # oldest first
        self._names: dict[str, OrderedDict[str, None]] = {}  # the same, by client
        self._sizes: Counter[str] = Counter()
        self._lock = threading.RLock()

    def put(self, client: str, name: str, value: Value, nbytes: int) -> list[Value]:
        """Returns what had to go to make room. A value that could never fit is all that goes."""
        if nbytes > self._max_bytes:
            return [value]
        with self._lock:
            self.pop(client, name)
            self._entries[client, name] = (value, nbytes, self._clock())
            self._names.setdefault(client, OrderedDict())[name] = None
            self._sizes[client] += nbytes
            evicted = []
            while self._sizes.total() > self._max_bytes:
                [(greediest, _)] = self._sizes.most_common(1)
                evicted.append(self._remove(greediest, next(iter(self._names[greediest]))))
            return evicted

    def get(self, client: str, name: str) -> Value | None:
        with self._lock:
            self._expire()
            return entry[0] if (entry := self._entries.get((client, name))) else None

    def pop(self, client: str, name: str) -> Value | None:
        with self._lock:
            return None if self.get(client, name) is None else self._remove(client, name)

    def _expire(self) -> None:
        while self._entries and next(iter(self._entries.values()))[2] + self._max_age <= self._clock():
            self._remove(*next(iter(self._entries)))

    def _remove(self, client: str, name: str) -> Value:
        value, nbytes, _ = self._entries.pop((client, name))
        self._sizes[client] -= nbytes
        del self._names[client][name]
        if not self._names[client]:
            del self._names[client], self._sizes[client]
        return value
