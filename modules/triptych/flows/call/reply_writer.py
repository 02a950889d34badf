"""Turns the events of an answer's stream into its items, and tells the observer of each change."""

import time
from dataclasses import replace

from triptych.flows.call.call_history import CallHistory, Item
from triptych.flows.call.call_reply import CallReply
from triptych.flows.call.observer import CallObserver
from triptych.flows.call.playback import Playback
from triptych.types import AudioDelta, CallDelta, Event, Finished, Message, Summary, TextDelta, ToolCall


class ReplyWriter:
    def __init__(self, reply: CallReply, history: CallHistory, observer: CallObserver) -> None:
        self._reply, self._history, self._observer = reply, history, observer
        self._message: Item | None = None
        self._calls: dict[int, Item] = {}
        self._blank = ""  # a model may write a line break before its calls

    def add(self, event: Event, free_at: float) -> None:
        """`free_at` is when the caller's player will have nothing else to play."""
        match event:
            case TextDelta() if not self._message and not event.text.strip():
                self._blank += event.text
            case TextDelta():
                self._add_text(self._open_message(free_at), self._blank + event.text)
                self._blank = ""
            case AudioDelta():
                if (item := self._open_message(free_at)).playback:
                    item.playback.add(event, time.monotonic())
                    self._observer.spoke(self._reply, item, event.pcm)
            case CallDelta():
                self._add_to_call(event)
            case Finished():
                self._reply.was_cut_off = event.reason == "length"
            case Summary():
                self._reply.usage = event.usage

    def _add_text(self, item: Item, text: str) -> None:
        if item.playback:
            item.playback.text += text
        if not (item.playback and item.playback.is_settled):
            item.say(item.message.text + text)
        self._observer.wrote(self._reply, item, text)

    def _add_to_call(self, delta: CallDelta) -> None:
        if delta.position not in self._calls:
            opening = Message("assistant", tool_calls=(ToolCall(delta.id, delta.name, ""),))
            self._calls[delta.position] = self._begin(opening)
        item = self._calls[delta.position]
        [call] = item.message.tool_calls
        item.message = replace(item.message, tool_calls=(replace(call, arguments=call.arguments + delta.arguments),))
        self._observer.wrote(self._reply, item, delta.arguments)

    def _open_message(self, free_at: float) -> Item:
        if not self._message:
            is_spoken = self._reply.manner.voice and not self._reply.heading.voice_error
            self._message = self._begin(Message("assistant"), Playback(free_at) if is_spoken else None)
        return self._message

    def _begin(self, message: Message, playback: Playback | None = None) -> Item:
        item = Item(message, status="in_progress", playback=playback)
        self._reply.items.append(item)
        if not self._reply.is_aside:
            self._history.items.append(item)
        self._observer.item_began(self._reply, item)
        return item
