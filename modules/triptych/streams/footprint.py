"""The memory that a request and its unread events take, counted against its client's share."""

from collections.abc import Iterable
from dataclasses import dataclass

from triptych.concurrency.quotas import Claim
from triptych.types import AudioDelta, Event, Summary, TextDelta

BYTES_AN_EVENT, BYTES_A_LOGPROB = 250, 400
HELD_AHEAD = 4000


@dataclass
class Footprint:
    claim: Claim | None = None  # None where nothing is counted, as for a Python caller
    relayed: bool = False  # whether the reader drops each event once it has read it
    _ahead: int = 0  # held for events to come, so that not every token takes the allowance's lock

    def hold(self, nbytes: int) -> None:
        """Count memory that the request is about to take, or raise if there is no room for it."""
        if self.claim:
            self.claim.add(nbytes)

    def note_written(self, event: Event) -> None:
        self._ahead -= _size_of(event)
        if self._ahead < 0:
            owed, self._ahead = HELD_AHEAD - self._ahead, HELD_AHEAD
            self.hold(owed)

    def note_read(self, events: Iterable[Event]) -> None:
        if self.relayed:
            self.hold(-sum(_size_of(event) for event in events if not isinstance(event, Summary)))


def _size_of(event: Event) -> int:
    if isinstance(event, TextDelta):
        logprobs = sum(1 + len(each.top) for each in event.logprobs) if event.logprobs else 0
        return BYTES_AN_EVENT + len(event.text) + BYTES_A_LOGPROB * logprobs
    return BYTES_AN_EVENT + (len(event.pcm) if isinstance(event, AudioDelta) else 0)
