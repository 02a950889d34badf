"""A write costs the server more than a token does. So when streams are many and fast, each writes several at once."""

import asyncio
from typing import TypeGuard

from triptych.types import Event, ReasoningDelta, TextDelta

WRITES_A_SECOND = 1500  # of all streams together
SHORTEST_PAUSE = 0.005


class Pacer:
    def __init__(self) -> None:
        self._next_turn = 0.0

    async def pause_after_write(self, wake: asyncio.Event) -> bool:
        """Whether there was any need. Setting `wake` cuts the pause short."""
        loop = asyncio.get_running_loop()
        self._next_turn = max(now := loop.time(), self._next_turn) + 1 / WRITES_A_SECOND
        if is_crowded := self._next_turn - now > SHORTEST_PAUSE:
            loop.call_at(self._next_turn, wake.set)
            await wake.wait()
            wake.clear()
        return is_crowded


def joined(events: list[Event]) -> list[Event]:
    """Neighbouring pieces of one text become one event. Those with logprobs stay apart."""
    result: list[Event] = []
    for event in events:
        last = result[-1] if result else None
        if _is_plain_text(event) and _is_plain_text(last) and (type(last), last.index) == (type(event), event.index):
            result[-1] = type(last)(last.index, last.text + event.text)
        else:
            result.append(event)
    return result


def _is_plain_text(event: Event | None) -> TypeGuard[TextDelta | ReasoningDelta]:
    return isinstance(event, ReasoningDelta) or (isinstance(event, TextDelta) and not event.logprobs)
