"""A Python call's arguments as a checked request. Options have the names, and the checks, of the HTTP API."""

import os
from collections.abc import Sequence
from typing import Any, TypeVar

from triptych.errors import InvalidRequestError
from triptych.generation import Pair
from triptych.media import images as pictures
from triptych.requests.body import BOOKKEEPING, Body
from triptych.requests.chat_body import ChatBody
from triptych.requests.completion_body import CompletionBody
from triptych.requests.embedding_body import EmbeddingBody
from triptych.requests.json_limits import check_tree
from triptych.requests.refusals import refuse
from triptych.requests.speech_body import SpeechBody
from triptych.requests.transcription_body import TranscriptionBody
from triptych.settings import Settings
from triptych.streams.stream import Stream
from triptych.types import ChatRequest, CompletionRequest, EmbeddingRequest, SpeechRequest, TranscriptionRequest

Model = str | os.PathLike[str] | Pair | None
Checked = TypeVar("Checked", bound=Body)


class _ChatKeywords(ChatBody):
    stream: bool = False  # a reply always streams, and can always be read whole


class _CompletionKeywords(CompletionBody):
    stream: bool = False


def chat_request(
    settings: Settings, stream: Stream, messages: Any, model: Model, system: str | None, images: Any, options: dict
) -> ChatRequest:
    listed = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
    if isinstance(listed, list | tuple):
        listed = [*([{"role": "system", "content": system}] if system else []), *listed]
        listed = _with_images(listed, images, options.pop("detail", None), settings.max_image_pixels)
    return _read(_ChatKeywords, settings, _name_of(model), messages=listed, **options).request(settings, stream)


def completion_request(settings: Settings, prompt: Any, model: Model, options: dict) -> CompletionRequest:
    return _read(_CompletionKeywords, settings, _name_of(model), prompt=prompt, **options).request()


def transcription_request(
    settings: Settings, recording: Any, model: Model, options: dict, **flags: bool
) -> TranscriptionRequest:
    return _read(TranscriptionBody, settings, model, **options).request(recording, settings, **flags)


def speech_request(settings: Settings, text: str, voice: str | None, speed: float) -> SpeechRequest:
    return _read(SpeechBody, settings, None, input=text, voice=voice, speed=speed).request()


def embedding_request(
    settings: Settings, texts: str | Sequence[str], model: Model, dimensions: int | None
) -> EmbeddingRequest:
    return _read(EmbeddingBody, settings, model, input=texts, dimensions=dimensions).request()


def pair_of(model: Model) -> Pair | None:
    return model if isinstance(model, tuple) else None


def _name_of(model: Model) -> Model:
    return None if isinstance(model, tuple) else model


def _read(kind: type[Checked], settings: Settings, model: Model, /, **values: Any) -> Checked:
    """A misspelt keyword is an error here, as it is anywhere in Python."""
    check_tree(values, settings.max_json_depth, "The request")
    name = os.fspath(model) if isinstance(model, os.PathLike) else model
    body = kind.read({**values, "model": name}, settings)
    for setting in values.keys() & Settings.model_fields.keys() - {"voice"}:
        refuse(setting, f"is a setting: pass it to launch(), or set TRIPTYCH_{setting.upper()} before the first call")
    kind.refuse_unknown(values, (*BOOKKEEPING, *(("images", "system") if "messages" in values else ())))
    return body


def take_shape(options: dict[str, Any]) -> Any:
    """Turn a pydantic class given as `response_format` into its schema, and return the class."""
    shape: Any = options.get("response_format")
    if not hasattr(shape, "model_json_schema"):
        return None
    options["response_format"] = {"type": "json_schema", "json_schema": {"schema": _closed(shape.model_json_schema())}}
    return shape


def _closed(schema: dict[str, Any]) -> dict[str, Any]:
    """pydantic would drop extra fields anyway, and a small model can write them for ever."""
    for model in (schema, *schema.get("$defs", {}).values()):
        if "properties" in model:
            model.setdefault("additionalProperties", False)
    return schema


def _with_images(messages: list[Any], images: Any, detail: str | None, max_pixels: int) -> list[Any]:
    if images is None:
        if detail:
            raise InvalidRequestError("'detail' applies to 'images', and there are none.", param="detail")
        return messages
    users = [at for at, each in enumerate(messages) if isinstance(each, dict) and each.get("role") == "user"]
    if not users:
        raise InvalidRequestError("'images' need a user message to go with.", param="images")
    parts = []
    for image in images if isinstance(images, list | tuple) else [images]:
        is_url = isinstance(image, str) and image.startswith(("http://", "https://", "data:"))
        source = image if is_url else pictures.as_picture(image, max_pixels).data
        parts.append({"type": "image_url", "image_url": {"url": source, "detail": detail}})
    content = messages[users[-1]].get("content") or []
    parts += [{"type": "text", "text": content}] if isinstance(content, str) else content
    return [{**each, "content": parts} if at == users[-1] else each for at, each in enumerate(messages)]
