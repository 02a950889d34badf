"""/v1/realtime."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from fastapi import APIRouter, WebSocket

from triptych.errors import InvalidRequestError, TriptychError, as_triptych_error
from triptych.flows.call.call_history import Item, new_id
from triptych.flows.call.call_options import SPOKEN_MANNER
from triptych.flows.call.call_reply import CallReply
from triptych.flows.call.live_call import LiveCall
from triptych.media import fetch
from triptych.media.line_codecs import LineDecoder
from triptych.protocols.openai.realtime import reading
from triptych.protocols.openai.realtime.session import Answering, CallSession, merged
from triptych.protocols.openai.realtime.writing import Asked, EventWriter, error_event, item_json
from triptych.requests.attachments import AttachmentReader
from triptych.requests.body import Body
from triptych.requests.refusals import blaming, not_among, refuse
from triptych.streams.stream import Stream
from triptych.web.sockets import JsonSocket

logger = logging.getLogger(__name__)

Json = dict[str, Any]
Checked = TypeVar("Checked", bound=Body)
LABELS = ("id", "object", "tracing", "expires_at")  # of a session, which a client may send back

router = APIRouter()


@router.websocket("/v1/realtime")
async def hold_call(peer: WebSocket, model: str = "", intent: str = "", call_id: str = "") -> None:
    offered = peer.scope.get("subprotocols") or ()
    if call_id:
        refuse("call_id", "is not supported: there are no WebRTC or SIP calls here")
    if "realtime=v1" in peer.headers.get("openai-beta", "") or "openai-beta.realtime-v1" in offered:
        raise InvalidRequestError("The beta Realtime protocol is not served. Leave out the OpenAI-Beta header.")
    if intent not in ("", "transcription"):
        refuse("intent", "can only be transcription")
    socket = JsonSocket(peer)
    try:
        line = RealtimeLine(socket, model or "default", bool(intent))
        await peer.accept("realtime" if "realtime" in offered else None)
        try:
            line.open()
            await socket.serve(line.handle, error_event)
        finally:
            line.call.close()
    finally:
        socket.stream.cancel()


class RealtimeLine:
    """Turns each of a client's events into what it asks of the call."""

    def __init__(self, socket: JsonSocket, model: str, transcribes: bool) -> None:
        self._socket, self._settings, self._id = socket, socket.generation.settings, new_id("sess")
        heard = {
            "turn_detection": {"type": "server_vad"},
            "transcription": {"model": model if transcribes else "default"},
        }
        self._given: Json = {
            "type": "transcription" if transcribes else "realtime",
            "model": "default" if transcribes else model,
            "instructions": self._settings.system_prompt or SPOKEN_MANNER,
            "audio": {"input": heard, "output": {}},
        }
        self._writer = EventWriter(socket.send, self._checked(CallSession, self._given, "session"))
        self._decoder = LineDecoder("PCM_16")
        self.call = LiveCall(socket.generation, self._settings, socket.stream, self._writer)
        self._writer.before = self.call.history.before
        self._handlers: dict[str, Callable[[Json], Awaitable[None]]] = {
            "session.update": self._update,
            "input_audio_buffer.append": self._append,
            "input_audio_buffer.commit": self._commit,
            "input_audio_buffer.clear": self._clear,
            "conversation.item.create": self._create,
            "conversation.item.retrieve": self._retrieve,
            "conversation.item.truncate": self._truncate,
            "conversation.item.delete": self._delete,
            "response.create": self._respond,
            "response.cancel": self._cancel,
            "output_audio_buffer.clear": self._hush,
        }

    def open(self) -> None:
        self._announce("session.created")

    async def handle(self, event: Json) -> None:
        try:
            if not isinstance(kind := event.get("type"), str) or kind not in self._handlers:
                refuse("type", not_among(self._handlers, kind), "invalid_event")
            await self._handlers[kind](event)
        except Exception as error:
            if not isinstance(error, TriptychError):
                logger.exception("An event of a call failed.")
            cause = event.get("event_id")
            self._socket.send(error_event(as_triptych_error(error), cause[:512] if isinstance(cause, str) else None))

    def _read(self, model: type[Checked], event: Json) -> Checked:
        if self._settings.strict:
            model.refuse_unknown(event, ("type", "event_id"))
        return model.read(event, self._settings)

    def _checked(self, model: type[Any], given: Json, path: str) -> Any:
        """With the names of its models, none of which is loaded yet."""
        found, generation = model.read(given, self._settings, path), self._socket.generation
        generation.language_entry(found.model, self._socket.stream)
        generation.catalog.resolve(
            (heard.model if (heard := found.audio.input.transcription) else "default"), "asr_model", False
        )
        return found

    def _announce(self, kind: str) -> None:
        session = self._writer.session
        self._writer.event(kind, session={"id": self._id} | session.described(self._given))
        self.call.configure(session.options())

    async def _update(self, event: Json) -> None:
        update = self._read(reading.UpdateSession, event).session
        if self._settings.strict:
            CallSession.refuse_unknown(update, LABELS, "session")
        given = merged(self._given, update)
        session = await asyncio.to_thread(self._checked, CallSession, given, "session")
        self._writer.session = session
        self._given = {name: value for name, value in given.items() if name in (*CallSession.model_fields, "tracing")}
        self._given["audio"] = session.audio.described()  # so that unknown fields do not pile up
        if (coding := session.audio.input.format.coding) != self._decoder.coding:
            await self._flush()
            self._decoder = LineDecoder(coding)
        self._announce("session.updated")

    async def _append(self, event: Json) -> None:
        with blaming("audio"):
            data = fetch.decode_base64(self._read(reading.AppendSound, event).audio)
            await self.call.hear(self._decoder.add(data))

    async def _flush(self) -> None:
        await self.call.hear(self._decoder.add(b"", last=True))

    async def _commit(self, _event: Json) -> None:
        await self._flush()
        self.call.commit()

    async def _clear(self, _event: Json) -> None:
        self._decoder.add(b"", last=True)
        self.call.clear()
        self._writer.event("input_audio_buffer.cleared")

    async def _create(self, event: Json) -> None:
        body = self._read(reading.CreateItem, event)
        [item] = await self._opened({"item": body.item})
        self.call.add(item, "" if body.previous_item_id == "root" else body.previous_item_id or None)

    async def _opened(self, items: dict[str, Any]) -> list[Any]:
        """Each by its path. One that only names another comes as that id."""
        stream = Stream(self._socket.stream.caller)
        attachments = AttachmentReader(self._settings, stream)

        def opened(path: str, given: Any) -> Item | str:
            is_named = isinstance(given, reading.NamedItem)
            return given.id if is_named else reading.as_item(given, self._decoder.coding, attachments, path)

        return await asyncio.to_thread(lambda: [opened(*each) for each in items.items()])

    async def _retrieve(self, event: Json) -> None:
        item = self.call.history.find(self._read(reading.AboutItem, event).item_id)
        self._writer.event("conversation.item.retrieved", item=item_json(item))

    async def _truncate(self, event: Json) -> None:
        body = self._read(reading.TruncateItem, event)
        self.call.truncate(body.item_id, body.audio_end_ms / 1000)
        self._writer.event("conversation.item.truncated", **body.model_dump())

    async def _delete(self, event: Json) -> None:
        self.call.delete(item_id := self._read(reading.AboutItem, event).item_id)
        self._writer.event("conversation.item.deleted", item_id=item_id)

    async def _respond(self, event: Json) -> None:
        if self._writer.session.type != "realtime":
            refuse("type", "cannot be response.create in a session that only transcribes")
        own = {k: v for k, v in (self._read(reading.AskForResponse, event).response or {}).items() if v is not None}
        if self._settings.strict:
            Answering.refuse_unknown(own, reading.ResponseContext.model_fields, "response")
        context = reading.ResponseContext.read(own, self._settings, "response")
        settings = await asyncio.to_thread(self._checked, Answering, merged(self._given, own), "response")
        items = {f"response.input[{at}]": each for at, each in enumerate(context.input or ())}
        given = None if context.input is None else await self._opened(items)
        reply = CallReply(settings.manner(), given, is_aside=context.conversation == "none")
        self._writer.asked[reply] = Asked(settings, context.metadata)
        try:
            self.call.respond(reply)
        except TriptychError:
            del self._writer.asked[reply]
            raise

    async def _cancel(self, event: Json) -> None:
        self.call.cancel(self._read(reading.StopResponse, event).response_id)

    async def _hush(self, _event: Json) -> None:
        self.call.hush()
        self._writer.event("output_audio_buffer.cleared", response_id=self._writer.last_response_id)
