"""The events that a client sends, and the items in them."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator

from triptych.flows.call.call_history import Item, new_id
from triptych.media import fetch
from triptych.media.audio import SAMPLE_RATE
from triptych.media.line_codecs import Coding, LineDecoder
from triptych.media.sound_files import written
from triptych.requests.attachments import AskedDetail, AttachedPicture, AttachmentReader
from triptych.requests.body import Body
from triptych.requests.constraints import Array, JsonObject, Range, by_type
from triptych.requests.messages import MAX_PARTS
from triptych.requests.refusals import blaming, fault, refuse
from triptych.requests.tools import PlainName
from triptych.types import Message, MessagePart, Recording, ToolCall

LONGEST_ID = 128


def _short(given: str) -> str:
    if len(given) > LONGEST_ID:
        raise fault(f"may have {LONGEST_ID} characters")
    return given


Id = Annotated[str, AfterValidator(_short)]


class WrittenPart(Body):
    text: str


class SpokenPart(Body):
    type: str
    audio: str = ""
    transcript: str | None = None


class ShownPart(Body):
    image_url: str
    detail: AskedDetail = "auto"


_PARTS: dict[str, Any] = {"input_text": WrittenPart, "output_text": WrittenPart, "text": WrittenPart}
_PARTS_BY_TYPE = by_type(**_PARTS, input_audio=SpokenPart, output_audio=SpokenPart, input_image=ShownPart)


class SaidItem(Body):
    id: Id = ""
    role: Literal["system", "user", "assistant"]
    content: Annotated[tuple[Annotated[WrittenPart | SpokenPart | ShownPart, _PARTS_BY_TYPE], ...], Array(MAX_PARTS)]


class CalledItem(Body):
    id: Id = ""
    call_id: Id = ""
    name: PlainName
    arguments: str


class ResultItem(Body):
    id: Id = ""
    call_id: Id
    output: str


class NamedItem(Body):
    id: Id


_ITEMS: dict[str, Any] = {"message": SaidItem, "function_call": CalledItem, "function_call_output": ResultItem}
GivenItem = SaidItem | CalledItem | ResultItem


class UpdateSession(Body):
    session: JsonObject


class AppendSound(Body):
    audio: str


class CreateItem(Body):
    item: Annotated[GivenItem, by_type("message", **_ITEMS)]
    previous_item_id: str | None = None


class AboutItem(Body):
    item_id: str


class TruncateItem(AboutItem):
    content_index: Annotated[int, Range(0, 0)]
    audio_end_ms: Annotated[int, Range(0, 10**9)]


class AskForResponse(Body):
    response: JsonObject | None = None


class ResponseContext(Body):
    """The part of a response's settings that no session has."""

    conversation: Literal["auto", "none"] = "auto"
    metadata: JsonObject | None = None
    input: (
        Annotated[
            tuple[Annotated[GivenItem | NamedItem, by_type("message", **_ITEMS, item_reference=NamedItem)], ...],
            Array("max_messages"),
        ]
        | None
    ) = None


class StopResponse(Body):
    response_id: str | None = None


def as_item(given: GivenItem, coding: Coding, attachments: AttachmentReader, path: str) -> Item:
    """May block, to fetch a picture."""
    if isinstance(given, CalledItem):
        message = Message(
            "assistant", tool_calls=(ToolCall(given.call_id or new_id("call"), given.name, given.arguments),)
        )
    elif isinstance(given, ResultItem):
        message = Message("tool", (given.output,), tool_call_id=given.call_id)
    else:
        places = ((part, f"{path}.content[{at}]") for at, part in enumerate(given.content))
        message = Message(given.role, tuple(_as_part(part, coding, attachments, at) for part, at in places))
        if given.role != "user" and not all(isinstance(part, str) for part in message.parts):
            refuse(f"{path}.content", "may have audio or an image only in a user's message")
    return Item(message, given.id) if given.id else Item(message)


def _as_part(
    part: WrittenPart | SpokenPart | ShownPart, coding: Coding, attachments: AttachmentReader, path: str
) -> MessagePart:
    if isinstance(part, WrittenPart):
        return part.text
    if isinstance(part, ShownPart):
        return attachments.open_one(AttachedPicture("image_url", part.image_url, part.detail), f"{path}.image_url")
    if part.transcript is None and (part.type == "output_audio" or not part.audio):
        refuse(path, "needs its transcript" if part.type == "output_audio" else "needs audio or a transcript")
    if part.type == "output_audio":
        return part.transcript or ""
    if not part.audio:
        return Recording(b"", 0, part.transcript)
    with blaming(f"{path}.audio"):
        samples = LineDecoder(coding).add(fetch.decode_base64(part.audio), last=True)
    attachments.count_seconds(seconds := len(samples) / SAMPLE_RATE, f"{path}.audio")
    return Recording(written(np.clip(samples, -1, 1), SAMPLE_RATE, "WAV"), seconds, part.transcript)
