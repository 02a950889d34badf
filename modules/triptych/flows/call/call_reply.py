"""One answer in a call: what it answers, the items that it has added, and how it ended."""

from typing import Literal

from triptych.errors import TriptychError
from triptych.flows.call.call_history import Item, new_id
from triptych.flows.call.call_options import Manner
from triptych.streams.stream import Heading
from triptych.types import Usage

Outcome = Literal["completed", "too_long", "interrupted", "cancelled", "failed"]


class CallReply:
    def __init__(self, manner: Manner, context: list[Item | str] | None = None, is_aside: bool = False) -> None:
        """`context` is what it answers in place of the history: items, or their ids. An aside adds nothing to that."""
        self.id = new_id("resp")
        self.manner, self.context, self.is_aside = manner, context, is_aside
        self.items: list[Item] = []
        self.outcome: Outcome | None = None
        self.error: TriptychError | None = None
        self.heading, self.usage = Heading(), Usage()
        self.was_cut_off = False

    def end(self, outcome: Outcome) -> None:
        self.outcome = outcome
        for item in self.items:
            item.status = "completed" if outcome == "completed" else "incomplete"
            if (playback := item.playback) and not playback.is_settled and outcome in ("cancelled", "failed"):
                item.say(playback.heard(playback.seconds))  # the rest has no sound
