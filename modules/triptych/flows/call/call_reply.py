"""One answer in a call: the events of its stream, as the items that it adds."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Literal

from triptych.errors import TriptychError
from triptych.flows.call.call_history import Item, new_id
from triptych.flows.call.call_options import Manner
from triptych.flows.call.observer import CallObserver
from triptych.flows.call.playback import Playback
from triptych.streams.stream import Heading
from triptych.types import AudioDelta, CallDelta, Event, Finished, Message, Summary, TextDelta, ToolCall, Usage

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
        self._message: Item | None = None
        self._calls: dict[int, Item] = {}
        self._blank = ""  # a model may write a line break before its calls

    def add(self, event: Event, observer: CallObserver, begin: Callable[[Item], None], free_at: float) -> None:
        """`free_at` is when the caller's player will have nothing else to play."""

        def opened(message: Message, playback: Playback | None = None) -> Item:
            self.items.append(item := Item(message, status="in_progress", playback=playback))
            begin(item)
            return item

        def message() -> Item:
            if not self._message:
                is_spoken = self.manner.voice and not self.heading.voice_error
                self._message = opened(Message("assistant"), Playback(free_at) if is_spoken else None)
            return self._message

        match event:
            case TextDelta() if not self._message and not event.text.strip():
                self._blank += event.text
            case TextDelta():
                item, text, self._blank = message(), self._blank + event.text, ""
                if item.playback:
                    item.playback.text += text
                if not (item.playback and item.playback.is_settled):
                    item.say(item.message.text + text)
                observer.wrote(self, item, text)
            case AudioDelta() if playback := message().playback:
                playback.add(event, time.monotonic())
                observer.spoke(self, message(), event.pcm)
            case CallDelta():
                if event.position not in self._calls:
                    call = ToolCall(event.id, event.name, "")
                    self._calls[event.position] = opened(Message("assistant", tool_calls=(call,)))
                item = self._calls[event.position]
                [call] = item.message.tool_calls
                item.message = replace(
                    item.message, tool_calls=(replace(call, arguments=call.arguments + event.arguments),)
                )
                observer.wrote(self, item, event.arguments)
            case Finished():
                self.was_cut_off = event.reason == "length"
            case Summary():
                self.usage = event.usage

    def end(self, outcome: Outcome) -> None:
        self.outcome = outcome
        for item in self.items:
            item.status = "completed" if outcome == "completed" else "incomplete"
            if (playback := item.playback) and not playback.is_settled and outcome in ("cancelled", "failed"):
                item.say(playback.heard(playback.seconds))  # the rest has no sound
