"""What happens in a call, as the server's events."""

import base64
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from triptych.errors import TriptychError
from triptych.flows.call.call_history import Item, new_id
from triptych.flows.call.call_reply import CallReply
from triptych.media.line_codecs import LineEncoder, bytes_a_second
from triptych.protocols.openai import shapes
from triptych.protocols.openai.realtime.session import Answering, CallSession
from triptych.types import MessagePart, Picture, Recording

Json = dict[str, Any]
SECONDS_A_DELTA = 0.4
STATUSES: dict[str | None, tuple[str, str | None]] = {
    None: ("in_progress", None),
    "completed": ("completed", None),
    "too_long": ("incomplete", "max_output_tokens"),
    "interrupted": ("cancelled", "turn_detected"),
    "cancelled": ("cancelled", "client_cancelled"),
    "failed": ("failed", None),
}


@dataclass
class Asked:
    """A response's settings, as far as only the wire has use for them."""

    settings: Answering
    metadata: Any = None
    encoder: LineEncoder = field(init=False)

    def __post_init__(self) -> None:
        self.encoder = LineEncoder(self.settings.audio.output.format.coding)


def error_event(error: TriptychError, cause: str | None = None) -> Json:
    return {
        "type": "error",
        "event_id": new_id("event"),
        "error": shapes.error_body(error)["error"] | {"event_id": cause},
    }


def item_json(item: Item) -> Json:
    message, common = item.message, {"id": item.id, "object": "realtime.item", "status": item.status}
    if message.tool_calls:
        [call] = message.tool_calls
        return common | {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}
    if message.role == "tool":
        return common | {"type": "function_call_output", "call_id": message.tool_call_id, "output": message.text}
    if item.playback:
        content = [{"type": "output_audio", "transcript": text} for text in message.parts]
    else:
        content = [_part_json(part, "output" if message.role == "assistant" else "input") for part in message.parts]
    return common | {"type": "message", "role": message.role, "content": content}


def _part_json(part: MessagePart, direction: str) -> Json:
    if isinstance(part, Recording):
        return {"type": "input_audio", "transcript": part.words}
    if isinstance(part, Picture):
        return {"type": "input_image", "detail": part.detail}
    return {"type": f"{direction}_text", "text": part}


class EventWriter:
    def __init__(self, send: Callable[[Json], None], session: CallSession) -> None:
        self.session = session
        self.asked: dict[CallReply, Asked] = {}
        self.before: Callable[[Item], str | None] = lambda _: None
        self.last_response_id = ""
        self._send, self._conversation_id = send, new_id("conv")

    def event(self, kind: str, **fields: Any) -> None:
        self._send({"type": kind, "event_id": new_id("event"), **fields})

    def speech_started(self, item_id: str, seconds: float) -> None:
        self.event("input_audio_buffer.speech_started", item_id=item_id, audio_start_ms=round(1000 * seconds))

    def speech_stopped(self, item_id: str, seconds: float) -> None:
        self.event("input_audio_buffer.speech_stopped", item_id=item_id, audio_end_ms=round(1000 * seconds))

    def fell_silent(self, item_id: str, start: float, end: float) -> None:
        times = {"audio_start_ms": round(1000 * start), "audio_end_ms": round(1000 * end)}
        self.event("input_audio_buffer.timeout_triggered", item_id=item_id, **times)

    def committed(self, item: Item) -> None:
        self.event("input_audio_buffer.committed", item_id=item.id, previous_item_id=self.before(item))
        self.added(item)

    def added(self, item: Item) -> None:
        self._in_conversation("added", item)
        self._in_conversation("done", item)

    def transcribed(self, item: Item, part: int, error: TriptychError | None) -> None:
        kind, place = "conversation.item.input_audio_transcription", {"item_id": item.id, "content_index": part}
        recording = item.message.parts[part]
        if error:
            self.event(f"{kind}.failed", **place, **shapes.error_body(error))
        elif isinstance(recording, Recording) and self.session.audio.input.transcription:
            if recording.words:
                self.event(f"{kind}.delta", **place, delta=recording.words)
            usage = {"type": "duration", "seconds": math.ceil(recording.seconds)}
            self.event(f"{kind}.completed", **place, transcript=recording.words, usage=usage)

    def forgotten(self, item: Item) -> None:
        self.event("conversation.item.deleted", item_id=item.id)

    def reply_began(self, reply: CallReply) -> None:
        self.asked[reply] = self.asked.get(reply) or Asked(self.session)
        self.last_response_id = reply.id
        self.event("response.created", response=self._response(reply))

    def item_began(self, reply: CallReply, item: Item) -> None:
        self.event("response.output_item.added", **_place(reply, item), item=item_json(item))
        if not reply.is_aside:
            self._in_conversation("added", item)
        if not item.message.tool_calls:
            self.event("response.content_part.added", **_part_place(reply, item), part=_content_part(item))

    def wrote(self, reply: CallReply, item: Item, text: str) -> None:
        if not text:
            return
        if calls := item.message.tool_calls:
            place = _place(reply, item) | {"item_id": item.id, "call_id": calls[0].id}
            return self.event("response.function_call_arguments.delta", **place, delta=text)
        kind = "output_audio_transcript" if item.playback else "output_text"
        self.event(f"response.{kind}.delta", **_part_place(reply, item), delta=text)

    def spoke(self, reply: CallReply, item: Item, pcm: bytes, last: bool = False) -> None:
        encoder = self.asked[reply].encoder
        data, step = encoder.add(pcm, last), int(SECONDS_A_DELTA * bytes_a_second(encoder.coding))
        for start in range(0, len(data), step):
            delta = base64.b64encode(data[start : start + step]).decode()
            self.event("response.output_audio.delta", **_part_place(reply, item), delta=delta)

    def reply_ended(self, reply: CallReply) -> None:
        """A call is done only now, since a client answers it at once, and that needs the response to be over."""
        for item in reply.items:
            self._item_ended(reply, item)
        self.event("response.done", response=self._response(reply))
        del self.asked[reply]

    def failed(self, error: TriptychError) -> None:
        self._send(error_event(error))

    def _item_ended(self, reply: CallReply, item: Item) -> None:
        place, text = _part_place(reply, item), item.message.text
        if item.playback:
            if reply.outcome in ("completed", "too_long"):
                self.spoke(reply, item, b"", last=True)
            self.event("response.output_audio.done", **place)
            self.event("response.output_audio_transcript.done", **place, transcript=text)
        elif not item.message.tool_calls:
            self.event("response.output_text.done", **place, text=text)
        for call in item.message.tool_calls if item.status == "completed" else ():  # half a call must not be run
            fields = {"item_id": item.id, "call_id": call.id, "name": call.name, "arguments": call.arguments}
            self.event("response.function_call_arguments.done", **_place(reply, item), **fields)
        if not item.message.tool_calls:
            self.event("response.content_part.done", **place, part=_content_part(item))
        if not reply.is_aside:
            self._in_conversation("done", item)
        self.event("response.output_item.done", **_place(reply, item), item=item_json(item))

    def _in_conversation(self, stage: str, item: Item) -> None:
        self.event(f"conversation.item.{stage}", previous_item_id=self.before(item), item=item_json(item))

    def _response(self, reply: CallReply) -> Json:
        asked, usage, (status, reason) = self.asked[reply], reply.usage, STATUSES[reply.outcome]
        details = {"type": status, "reason": reason} | (shapes.error_body(reply.error) if reply.error else {})
        sound, cached = asked.settings.audio.output, {"text_tokens": usage.cached_tokens, "audio_tokens": 0}
        counts = {
            "input_tokens": usage.prompt_tokens,
            "output_tokens": usage.completion_tokens,
            "total_tokens": usage.total_tokens,
            "input_token_details": {
                **{"text_tokens": usage.prompt_tokens, "audio_tokens": 0, "image_tokens": 0},
                **{"cached_tokens": usage.cached_tokens, "cached_tokens_details": cached},
            },
            "output_token_details": {"text_tokens": usage.completion_tokens, "audio_tokens": 0},
        }
        return {
            "id": reply.id,
            "object": "realtime.response",
            "status": status,
            "status_details": None if status in ("in_progress", "completed") else details,
            "output": list(map(item_json, reply.items)),
            "conversation_id": None if reply.is_aside else self._conversation_id,
            "output_modalities": [asked.settings.modality],
            "max_output_tokens": asked.settings.max_output_tokens,
            "audio": {"output": {"format": sound.format.described(), "voice": sound.voice}},
            "usage": counts if reply.outcome else None,
            "metadata": asked.metadata,
        }


def _place(reply: CallReply, item: Item) -> Json:
    return {"response_id": reply.id, "output_index": reply.items.index(item)}


def _part_place(reply: CallReply, item: Item) -> Json:
    return _place(reply, item) | {"item_id": item.id, "content_index": 0}


def _content_part(item: Item) -> Json:
    text = item.message.text
    return {"type": "audio", "transcript": text} if item.playback else {"type": "text", "text": text}
