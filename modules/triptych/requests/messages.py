"""OpenAI's chat messages."""

import json
from typing import Any

from triptych.media import audio, fetch, images
from triptych.requests.fields import Fields, blaming, refuse
from triptych.settings import Limits
from triptych.streams.stream import Stream
from triptych.types import Message, Picture, Recording, ToolCall

ROLES = ("system", "developer", "user", "assistant", "tool", "raw")
MAX_PARTS = 4096
PART_TYPES = ("text", "refusal", "image_url", "input_audio")
DETAILS = {"auto": "auto", "low": "low", "high": "high", "original": "high"}


class MessageReader:
    """Reads the messages of one request, holding all its media together to the limits."""

    def __init__(self, limits: Limits, stream: Stream) -> None:
        self._stream = stream
        self._limits = limits
        self._pictures = self._recordings = 0
        self._fetch_allowance = int(limits.max_json_mb * 1e6)
        self._audio_allowance = limits.max_audio_seconds

    def read_all(self, fields: Fields) -> tuple[Message, ...]:
        fields.require("messages")
        messages = tuple(self.read(each) for each in fields.children("messages", self._limits.max_messages))
        if not messages:
            refuse("messages", "must hold at least one message")
        if any(message.role == "raw" for message in messages[:-1]):
            refuse("messages", "may have a 'raw' message only as the last")
        return messages

    def read(self, fields: Fields) -> Message:
        fields.require("role")
        role = fields.choice("role", ROLES)
        fields.unsupported("function_call", hint="use tool_calls")
        content = fields.require("content") if role == "user" else fields.get("content")
        if content is None or isinstance(content, str):
            # An answer that was spoken comes back with its words beside the sound.
            spoken = fields.child("audio")
            content = content or spoken.text("transcript") or fields.text("refusal")
            if spoken.values and not content:
                refuse(spoken.path, "needs its transcript, since audio is not stored here")
            parts: tuple[str | Picture | Recording, ...] = (content,) if content else ()
        elif isinstance(content, list | tuple):
            parts = tuple(self._part(each) for each in fields.children("content", MAX_PARTS))
        else:
            refuse(fields.param("content"), "must be a string or an array of parts")
        if role == "raw" and not all(isinstance(part, str) for part in parts):
            refuse(fields.param("content"), "of a 'raw' message can only be text")
        calls = tuple(_tool_call(each) for each in fields.children("tool_calls", MAX_PARTS))
        if calls and role != "assistant":
            refuse(fields.param("tool_calls"), "belongs only in an assistant message")
        return Message(
            role="system" if role == "developer" else role,
            parts=parts,
            name=fields.text("name"),
            reasoning=fields.text("reasoning_content"),
            tool_calls=calls,
            tool_call_id=fields.text("tool_call_id"),
        )

    def picture(self, source: Any, detail: str | None, param: str) -> Picture:
        """`source` is a URL, or something other than text that only a Python caller can pass."""
        self._pictures += 1
        if self._pictures > self._limits.max_images:
            refuse(param, f"is over the limit of {self._limits.max_images} images in a request")
        with blaming(param):
            if isinstance(source, str):
                source = fetch.read_url(source, self._fetch_allowance, self._count_fetched)
            elif isinstance(source, dict | list | int | float):
                refuse(param, "must be a string")
            return images.as_picture(source, self._limits.max_image_pixels, DETAILS[detail or "auto"])  # type: ignore[arg-type]

    def _count_fetched(self, nbytes: int) -> None:
        self._fetch_allowance -= nbytes
        self._stream.footprint.hold(nbytes)

    def _part(self, part: Fields) -> str | Picture | Recording:
        part.require("type")
        kind = part.choice("type", PART_TYPES)
        if kind in ("text", "refusal"):
            return part.required_text(kind)
        if kind == "input_audio":
            encoded = part.child(kind).required_text("data")
            self._recordings += 1
            if self._recordings > self._limits.max_messages:
                refuse(part.param(kind), f"is over the limit of {self._limits.max_messages} recordings in a request")
            with blaming(part.param(kind)):
                data = fetch.decode_base64(encoded.partition(",")[2] if encoded.startswith("data:") else encoded)
                recording = audio.as_recording(data, self._audio_allowance)
            self._audio_allowance -= recording.seconds
            return recording
        if isinstance(url := part.require(kind), str):
            return self.picture(url, None, part.param(kind))
        image = part.child(kind)
        return self.picture(image.require("url"), image.choice("detail", DETAILS), image.param("url"))


def _tool_call(fields: Fields) -> ToolCall:
    fields.choice("type", ["function"])
    function = fields.child("function")
    arguments = function.get("arguments") or "{}"
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return ToolCall(fields.text("id") or "", function.required_text("name"), text)
