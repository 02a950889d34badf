"""The page's side of a live call: the messages of static/scripts/sound/call.js, to and from the flow."""

import asyncio
import base64
from collections.abc import Callable
from typing import Annotated, Literal

from triptych.errors import TriptychError, as_triptych_error
from triptych.flows.call.call_history import Item
from triptych.flows.call.call_options import CallOptions, Manner, TurnRules
from triptych.flows.call.call_reply import CallReply
from triptych.flows.call.live_call import LiveCall
from triptych.generation import Generation
from triptych.media import fetch
from triptych.media.line_codecs import LineDecoder
from triptych.requests.chat_body import ChatBody
from triptych.requests.constraints import Range
from triptych.streams.stream import Stream
from triptych.ui.asking import Json, Question
from triptych.ui.attaching import with_files
from triptych.ui.live_request import LiveRequest, following
from triptych.ui.plain_words import in_plain_words
from triptych.ui.uploads import Files

TURNS = TurnRules(silence=0.3, patience=2.0)
FINISH_REASONS = {"completed": "stop", "too_long": "length"}


class FromCaller(Question):
    type: Literal["start", "configure", "sound", "say", "hush", "played"]
    system: str = ""
    sound: str = ""
    id: str = ""
    seconds: Annotated[float, Range(0)] = 0


def failure(error: TriptychError) -> Json:
    return {"type": "failed", "error": in_plain_words(error)}


class Talk:
    def __init__(self, generation: Generation, files: Files, stream: Stream, send: Callable[[Json], None]) -> None:
        self._generation, self._files, self._stream, self._send = generation, files, stream, send
        self._decoder = LineDecoder("PCM_16")
        self.call = LiveCall(generation, generation.settings, stream, CallNews(send))

    async def handle(self, given: Json) -> None:
        try:
            await self._act(FromCaller.read(given, self._generation.settings))
        except Exception as error:
            self._send(failure(as_triptych_error(error)))

    async def _act(self, sent: FromCaller) -> None:
        call = self.call
        match sent.type:
            case "sound":
                await call.hear(self._decoder.add(fetch.decode_base64(sent.sound)))
            case "start":
                await self._load(options := self._options(sent))
                await self._add(sent)
                call.configure(options)
                self._send({"type": "ready"})
            case "configure":
                call.configure(self._options(sent))
            case "say" if call.options.manner:
                call.hush()
                await self._add(sent)
                call.respond(CallReply(call.options.manner))
            case "hush":
                call.hush()
            case "played" if playback := (item := call.history.find(sent.id)).playback:
                call.truncate(sent.id, min(sent.seconds, playback.seconds))
                self._send({"type": "trimmed", "id": sent.id, "text": item.message.text})

    def _options(self, sent: FromCaller) -> CallOptions:
        knobs, limits = sent.settings, self._generation.settings
        body = ChatBody.read(knobs.body(limits) | {"messages": [{"role": "user", "content": ""}]}, limits)
        manner = Manner(knobs.model, sent.system, knobs.voice, knobs.speed, options=body.options())
        return CallOptions(TURNS, manner=manner)

    async def _load(self, options: CallOptions) -> None:
        """Nobody should speak to a model that is still downloading."""
        manner, ready = options.manner or Manner(), self._generation.ready
        for start in (
            lambda stream: ready(manner.model, "chat_model", manner.voice, stream),
            lambda stream: ready(options.hearing.model, "asr_model", None, stream),
        ):
            with LiveRequest(Stream(self._stream.caller), start) as live:
                async for _ in following(live):
                    self._send({"type": "waiting", "text": live.stream.progress()})
            if live.error:
                raise live.error

    async def _add(self, sent: FromCaller) -> None:
        limits, stream = self._generation.settings, Stream(self._stream.caller)

        def opened() -> list[Item]:
            self._generation.admission.admit(stream)
            body = ChatBody.read({"messages": with_files(sent.messages, self._files, stream)}, limits)
            return list(map(Item, body.request(limits, stream).messages))

        try:
            for item in await asyncio.to_thread(opened) if sent.messages else ():
                self.call.add(item)
        finally:
            stream.cancel()


class CallNews:
    def __init__(self, send: Callable[[Json], None]) -> None:
        self._send = send
        self._spoken: set[str] = set()  # turns whose words are awaited

    def speech_started(self, item_id: str, seconds: float) -> None:
        self._send({"type": "speech"})

    def speech_stopped(self, item_id: str, seconds: float) -> None:
        self._send({"type": "pause"})

    def committed(self, item: Item) -> None:
        self._spoken.add(item.id)

    def transcribed(self, item: Item, part: int, error: TriptychError | None) -> None:
        if item.id in self._spoken:
            self._spoken.remove(item.id)
            [heard] = item.message.recordings
            self._send({"type": "heard", "text": heard.words, "sound": base64.b64encode(heard.data).decode()})
        if error:
            self.failed(error)

    def reply_began(self, reply: CallReply) -> None:
        self._send({"type": "thinking"})

    def wrote(self, reply: CallReply, item: Item, text: str) -> None:
        self._send({"type": "wrote", "id": item.id, "text": text})

    def spoke(self, reply: CallReply, item: Item, pcm: bytes) -> None:
        words = item.playback.saying if item.playback else ""
        self._send({"type": "spoke", "id": item.id, "text": words, "sound": base64.b64encode(pcm).decode()})

    def reply_ended(self, reply: CallReply) -> None:
        text = "".join(item.message.text for item in reply.items)
        reason, error = (
            FINISH_REASONS.get(reply.outcome or "", "cancelled"),
            reply.error and in_plain_words(reply.error),
        )
        self._send({"type": "answered", "text": text, "finish_reason": reason, "error": error})

    def failed(self, error: TriptychError) -> None:
        self._send(failure(error))

    def fell_silent(self, item_id: str, start: float, end: float) -> None: ...

    def added(self, item: Item) -> None: ...

    def forgotten(self, item: Item) -> None: ...

    def item_began(self, reply: CallReply, item: Item) -> None: ...
