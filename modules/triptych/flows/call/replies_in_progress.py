"""Runs a call's answers: begins one before it is asked for, and ends one when it is spoken over."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace

from triptych.errors import BusyError, InvalidRequestError, TriptychError, as_triptych_error
from triptych.flows.call.call_history import CallHistory, Item, as_messages
from triptych.flows.call.call_options import NO_QUESTION
from triptych.flows.call.call_reply import CallReply, Outcome
from triptych.flows.call.errands import Errands
from triptych.flows.call.observer import CallObserver
from triptych.flows.call.reply_writer import ReplyWriter
from triptych.settings import on_zerogpu
from triptych.streams.stream import Stream
from triptych.types import ChatRequest

MOST_ASIDES = 4


class RepliesInProgress:
    def __init__(
        self, errands: Errands, history: CallHistory, observer: CallObserver, on_end: Callable[[], None]
    ) -> None:
        self.silent_at = 0.0  # when the caller's player runs out
        self._errands, self._history, self._observer, self._on_end = errands, history, observer, on_end
        self._running: dict[CallReply, asyncio.Task[None]] = {}
        self._ahead: tuple[ChatRequest, Stream] | None = None
        self._priming: Stream | None = None
        self._works_ahead = not on_zerogpu()  # where each request is charged to the caller's quota

    @property
    def current(self) -> CallReply | None:
        return next((reply for reply in self._running if not reply.is_aside), None)

    def prime(self, request: ChatRequest) -> None:
        """Has the model read the history now, so that only the next question is left for later."""
        messages = request.messages if request.messages[-1].role == "user" else (*request.messages, NO_QUESTION)
        if self._priming:
            self._priming.cancel()
        request = replace(request, messages=messages, options={"max_tokens": 1}, voice=None, wanted=threading.Event())
        self._priming = self._errands.chat(request) if self._works_ahead else None

    def get_ahead(self, request: ChatRequest | None) -> None:
        """Its events wait in their stream, for a reply that makes the very same request. None drops them."""
        if self._ahead:
            self._ahead[1].cancel()
        request = request and replace(request, wanted=threading.Event())
        self._ahead = (request, self._errands.chat(request)) if request and self._works_ahead else None

    def begin(self, reply: CallReply, forgets: bool, words_known: Callable[[list[Item]], Awaitable[None]]) -> None:
        if (current := self.current) and not reply.is_aside:
            message = f"The conversation has a response in progress: {current.id}. Wait for it, or cancel it."
            raise InvalidRequestError(message, code="conversation_already_has_active_response")
        if reply.is_aside and sum(each.is_aside for each in self._running) >= MOST_ASIDES:
            raise BusyError(f"A call may have {MOST_ASIDES} responses outside its conversation at once.")
        items = list(self._history.items)
        if reply.context is not None:
            items = [
                self._history.find(each, "response.input") if isinstance(each, str) else each for each in reply.context
            ]
        self._running[reply] = self._errands.spawn(self._run(reply, items, forgets, words_known))
        self._observer.reply_began(reply)

    async def wait(self) -> None:
        while reply := self.current:
            await asyncio.wait([self._running[reply]])

    def cancel(self, reply_id: str | None) -> None:
        reply = next((each for each in self._running if each.id == reply_id), None) if reply_id else self.current
        if not reply:
            raise InvalidRequestError("There is no such response in progress.", code="response_cancel_not_active")
        self._stop(reply, "cancelled")

    def interrupt(self, is_playing: bool) -> None:
        """The history keeps what a player would have played by now, until the caller says otherwise."""
        now, reply = time.monotonic(), self.current
        for item in self._history.items:
            is_unfinished = item.status == "in_progress"
            if (playback := item.playback) and (is_unfinished or (is_playing and playback.ends_at > now)):
                if not playback.is_settled:
                    item.say(playback.heard(playback.played(now)))
                playback.ends_at = now
        self.silent_at = min(self.silent_at, now)
        if reply:
            self._stop(reply, "interrupted")

    async def _run(
        self, reply: CallReply, items: list[Item], forgets: bool, words_known: Callable[[list[Item]], Awaitable[None]]
    ) -> None:
        writer = ReplyWriter(reply, self._history, self._observer)
        try:
            await words_known(items)
            stream = self._stream_for(reply.manner.request(as_messages(items), forgets))
            reply.heading = stream.heading
            try:
                while (events := await stream.take_async()) is not None:
                    for event in events:
                        writer.add(event, self.silent_at)
                    self.silent_at = max(
                        [self.silent_at, *(each.playback.ends_at for each in reply.items if each.playback)]
                    )
            finally:
                stream.cancel()
        except Exception as error:
            reply.error = as_triptych_error(error)
            self._end(reply, "failed")
            if not isinstance(error, TriptychError):
                raise
        else:
            self._end(reply, "too_long" if reply.was_cut_off else "completed")

    def _stream_for(self, request: ChatRequest) -> Stream:
        if self._ahead and self._ahead[0] == request:
            (begun, stream), self._ahead = self._ahead, None
            if begun.wanted:
                begun.wanted.set()
            return stream
        self.get_ahead(None)
        return self._errands.chat(request)

    def _stop(self, reply: CallReply, outcome: Outcome) -> None:
        self._running[reply].cancel()
        self._end(reply, outcome)

    def _end(self, reply: CallReply, outcome: Outcome) -> None:
        del self._running[reply]
        reply.end(outcome)
        if reply.heading.context_length and not reply.is_aside:
            self._history.context_length = reply.heading.context_length
        self._observer.reply_ended(reply)
        self._on_end()
