"""A call: someone speaks, a model answers, and either may be cut short.

It is quick by overlap. Speech is recognised as it comes, the answer begins at the first sign of a pause and is dropped
if they go on, and the first words are voiced while the rest are written.
"""

import asyncio
import copy
import functools
import time
from dataclasses import replace

import numpy as np

from triptych.concurrency.threads import start_daemon
from triptych.errors import InvalidRequestError, TriptychError
from triptych.flows.call.call_history import CallHistory, Item, as_messages
from triptych.flows.call.call_options import CallOptions
from triptych.flows.call.call_reply import CallReply
from triptych.flows.call.errands import Errands, Models
from triptych.flows.call.observer import CallObserver
from triptych.flows.call.playback import Playback
from triptych.flows.call.replies_in_progress import RepliesInProgress
from triptych.flows.call.turn_detection import TurnDetector, shared_detector
from triptych.flows.call.utterance import Recognition, Utterance
from triptych.media.audio import SAMPLE_RATE
from triptych.settings import Settings
from triptych.speech.rumble import RumbleFilter
from triptych.speech.turn_ending import load_listener
from triptych.speech.voices.voice_names import language_of
from triptych.streams.stream import Stream
from triptych.types import ChatRequest, Message, Recording

OPEN_MICROPHONE_GAP = 0.5  # seconds. Sound that comes with longer gaps is not live, and nothing is being played to it
AUDIO_END_SLACK = 0.05


class LiveCall:
    def __init__(self, models: Models, settings: Settings, stream: Stream, observer: CallObserver) -> None:
        """`stream` is the call's place, and counts its memory. Nothing happens until it is configured."""
        self.history = CallHistory(settings)
        self.options = CallOptions(manner=None)
        self._stream, self._observer = stream, observer
        self._errands = Errands(models, stream.caller)
        self._recognition = Recognition(self._errands, self.options.recognition, language_of(settings.voice))
        self._turn_detector = TurnDetector(self._recognition, self, settings.max_audio_seconds)
        self._replies = RepliesInProgress(self._errands, self.history, observer, self._after_reply)
        self._filter: RumbleFilter | None = None
        self._loaded: dict[str, str] = {}  # the name for each role
        self._transcribing: dict[Item, asyncio.Task[None]] = {}
        self._next: asyncio.Task[None] | None = None  # waits for a turn's words, to answer them
        self._heard_at = self._live_since = self._asked_at = 0.0
        self._idle_since: tuple[float, float] | None = None  # on the clock, and in the sound
        self._held_bytes = 0

    def configure(self, options: CallOptions) -> None:
        before, self.options = self.options, options
        self._recognition.options, self._turn_detector.rules = options.recognition, options.turns
        if bool(before.turns) != bool(options.turns):
            self._turn_detector.change_mode()
        self._filter = (self._filter or RumbleFilter()) if options.recognition.filters_rumble else None
        shared_detector()
        self._load("asr_model", options.recognition.model)
        if options.turns and options.turns.patience and not (before.turns and before.turns.patience):
            start_daemon(load_listener, "triptych-call")
        if options.manner and options.manner != before.manner:
            self._load("chat_model", options.manner.model, options.manner.voice)
            self._prime()

    async def hear(self, samples: np.ndarray) -> None:
        """Floats at `SAMPLE_RATE`."""
        self._turn_detector.check_room(len(samples) / SAMPLE_RATE)
        if (now := time.monotonic()) - self._heard_at > OPEN_MICROPHONE_GAP:
            self._live_since = now
        for start in range(0, len(samples), SAMPLE_RATE):
            second = samples[start : start + SAMPLE_RATE]
            await self._turn_detector.hear(
                self._filter(second) if self._filter else second, start + SAMPLE_RATE >= len(samples)
            )
            await asyncio.sleep(0)
        self._heard_at = time.monotonic()
        self._notice_idleness()

    def commit(self) -> None:
        self._take_turn(*self._turn_detector.commit())

    def clear(self) -> None:
        self._turn_detector.clear()

    def add(self, item: Item, after: str | None = None) -> None:
        """`after` is an item's id, or empty for the very start."""
        items = self.history.items
        at = len(items) if after is None else after and items.index(self.history.find(after, "previous_item_id")) + 1
        self._admit(item, at or 0)
        self._observer.added(item)
        self._transcribe(item)

    def delete(self, item_id: str) -> None:
        self.history.items.remove(item := self.history.find(item_id))
        if task := self._transcribing.pop(item, None):
            task.cancel()
        self._count_memory()

    def truncate(self, item_id: str, seconds: float) -> None:
        """To what the caller has really played."""
        item, playback = self._spoken(item_id)
        if seconds > playback.seconds + AUDIO_END_SLACK:
            message = f"The item's audio lasts only {1000 * playback.seconds:.0f} ms."
            raise InvalidRequestError(message, param="audio_end_ms", code="invalid_value")
        self._settle(item, playback, playback.heard(seconds))

    def cut(self, item_id: str, characters: int) -> None:
        """The caller stopped playing an answer there, and wants no more of it."""
        item, playback = self._spoken(item_id)
        self._settle(item, playback, playback.text[:characters])
        if item.status == "in_progress":
            self.hush()

    def respond(self, reply: CallReply) -> None:
        self._replies.begin(reply, bool(self.options.forgetting), self._words_known)
        if not reply.is_aside:
            self._drop_next()
            self._asked_at, self._idle_since = time.monotonic(), None

    def cancel(self, reply_id: str | None = None) -> None:
        self._replies.cancel(reply_id)

    def hush(self) -> None:
        self._replies.interrupt(is_playing=True)

    def close(self) -> None:
        self._errands.close()

    # What the turn detector reports.

    def on_speech(self, item_id: str, start: float) -> None:
        self._observer.speech_started(item_id, start)
        self._idle_since = None
        self._drop_next()
        self._replies.get_ahead(None)
        if self.options.turns and self.options.turns.interrupts:
            self._replies.interrupt(is_playing=self._live_since <= self._asked_at)
        self._prime()

    def on_pause(self, heard: asyncio.Task[Recording] | None) -> None:
        async def answer_ahead(words: asyncio.Task[Recording]) -> None:
            if (recording := await asyncio.shield(words)).words and not (self._transcribing or self._replies.current):
                self._replies.get_ahead(self._request(Message("user", (recording,))))

        self._drop_next()
        self._replies.get_ahead(None)
        if heard and self.options.turns and self.options.turns.answers:
            self._next = self._errands.spawn(answer_ahead(heard))

    def on_turn(self, utterance: Utterance, heard: asyncio.Task[Recording], end: float) -> None:
        async def answer(item: Item) -> None:
            await self._words_known([item])
            await self._replies.wait()
            # After a cough there is nothing new to answer, unless it cut an answer off before its first word.
            messages = as_messages(self.history.items)
            if self.options.manner and messages and messages[-1].role in ("user", "tool"):
                self._next = None
                self.respond(CallReply(self.options.manner))

        self._observer.speech_stopped(utterance.id, end)
        self._drop_next()
        try:
            item = self._take_turn(utterance, heard)
        except TriptychError as error:
            return self._observer.failed(error)
        if self.options.turns and self.options.turns.answers:
            self._next = self._errands.spawn(answer(item))

    def _take_turn(self, utterance: Utterance, heard: asyncio.Task[Recording]) -> Item:
        item = Item(Message("user", (utterance.recording(),)), utterance.id)
        try:
            self._admit(item, len(self.history.items))
        except TriptychError:
            utterance.abandon()
            raise
        self._observer.committed(item)
        self._transcribe(item, heard)
        return item

    def _spoken(self, item_id: str) -> tuple[Item, Playback]:
        if not (item := self.history.find(item_id)).playback:
            raise InvalidRequestError("Only an answer that was spoken can be truncated.", param="item_id")
        return item, item.playback

    def _settle(self, item: Item, playback: Playback, heard: str) -> None:
        playback.is_settled = True
        item.say(heard)
        self._replies.silent_at = min(self._replies.silent_at, time.monotonic())

    def _admit(self, item: Item, at: int) -> None:
        self.history.check(item)
        self._count_memory(item.nbytes)
        self.history.items.insert(at, item)

    def _transcribe(self, item: Item, begun: asyncio.Task[Recording] | None = None) -> None:
        async def fill_in() -> None:
            try:
                for at, part in enumerate(item.message.parts):
                    if isinstance(part, Recording) and part.words is None:
                        error = None
                        try:
                            part = await begun if begun else replace(part, words=await self._recognition.words_of(part))
                        except TriptychError as fault:
                            part, error = replace(part, words=""), copy.copy(fault)
                        item.say(*item.message.parts[:at], part, *item.message.parts[at + 1 :])
                        self._observer.transcribed(item, at, error)
            finally:
                self._transcribing.pop(item, None)
            if not self.options.manner:
                self._tidy()

        if any(each.words is None for each in item.message.recordings):
            self._transcribing[item] = self._errands.spawn(fill_in())

    async def _words_known(self, items: list[Item]) -> None:
        for item in items:
            if item not in self._transcribing:
                self._transcribe(item)
        if tasks := [task for item in items if (task := self._transcribing.get(item))]:
            await asyncio.wait(tasks)

    def _request(self, *more: Message) -> ChatRequest | None:
        manner = self.options.manner
        messages = (*as_messages(self.history.items), *more)
        return manner.request(messages, bool(self.options.forgetting)) if manner else None

    def _prime(self) -> None:
        if not self._replies.current and (request := self._request()):
            self._replies.prime(request)

    def _drop_next(self) -> None:
        if self._next:
            self._next.cancel()
        self._next = None

    def _after_reply(self) -> None:
        if not self._turn_detector.is_in_turn:
            wait = max(0.0, self._replies.silent_at - time.monotonic())
            self._idle_since = time.monotonic() + wait, self._turn_detector.position + wait
        if self._tidy():
            self._prime()

    def _tidy(self) -> bool:
        for item in (forgotten := self.history.tidy(self.options.forgetting)):
            self._observer.forgotten(item)
        self._count_memory(required=False)
        return bool(forgotten)

    def _count_memory(self, more: int = 0, required: bool = True) -> None:
        needed = self.history.nbytes + more
        if required or needed < self._held_bytes:
            self._stream.footprint.hold(needed - self._held_bytes)
            self._held_bytes = needed

    def _notice_idleness(self) -> None:
        rules, manner, since = self.options.turns, self.options.manner, self._idle_since
        if rules and rules.idle and manner and since and time.monotonic() >= since[0] + rules.idle:
            self._idle_since = None
            if not self._replies.current:
                self._admit(item := Item(Message("user", (Recording(b"", 0, ""),))), len(self.history.items))
                self._observer.fell_silent(
                    item.id, min(since[1], self._turn_detector.position), self._turn_detector.position
                )
                self._observer.committed(item)
                self.respond(CallReply(manner))

    def _load(self, role: str, name: str, voice: str | None = None) -> None:
        """Now, so that the first turn need not wait, and so that a wrong name shows at once."""

        async def report(stream: Stream) -> None:
            try:
                async for _ in stream:
                    pass
            except TriptychError as error:
                self._observer.failed(error)

        if self._loaded.get(role) != (wanted := f"{name} {voice}"):
            self._loaded[role] = wanted
            submit = functools.partial(self._errands.models.ready, name, role, voice)
            self._errands.spawn(report(self._errands.start(submit)))
