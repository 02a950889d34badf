"""Slows whoever guesses at the key, and refuses nobody who has it. Only the event loop uses this."""

import asyncio
import ipaddress
import time
from contextlib import suppress

from cachetools import LRUCache

SECONDS_A_GUESS = 0.2
FREE_GUESSES = 10
LONGEST_WAIT = 10.0
ADDRESSES_KEPT = 100_000


class Guesses:
    def __init__(self) -> None:
        self._paid_off_at: LRUCache[str, float] = LRUCache(ADDRESSES_KEPT)
        self._proven: LRUCache[str, bool] = LRUCache(ADDRESSES_KEPT)

    async def judge(self, address: str, is_right: bool) -> None:
        """Returns when the verdict may be given."""
        if seconds := self.wait_for(address, is_right, time.monotonic()):
            await asyncio.sleep(seconds)

    def wait_for(self, address: str, is_right: bool, now: float) -> float:
        """An address's first right key waits as a wrong one would, or a quick answer would give it away."""
        source = _network_of(address)
        if is_right and self._proven.get(source):
            return 0.0
        free = FREE_GUESSES * SECONDS_A_GUESS
        debt = min(max(0.0, self._paid_off_at.get(source, now) - now) + SECONDS_A_GUESS, free + LONGEST_WAIT)
        if is_right:
            self._proven[source] = True
        else:
            self._paid_off_at[source] = now + debt
        return max(0.0, debt - free)


def _network_of(address: str) -> str:
    """Whoever has one IPv6 address has its whole /64."""
    with suppress(ValueError):
        if not ipaddress.IPv6Address(address).ipv4_mapped:
            return str(ipaddress.IPv6Network((address, 64), strict=False))
    return address
