"""The functions of `import triptych`. Options have the names, and the checks, of the HTTP API."""

import os
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from triptych.answer import Answer
from triptych.errors import InvalidRequestError
from triptych.generation import Generation, Pair
from triptych.library.media import Speech, Transcript
from triptych.library.reply import Reply
from triptych.media import audio
from triptych.media import images as pictures
from triptych.requests import bodies
from triptych.requests.fields import BOOKKEEPING, Fields, check_tree, refuse
from triptych.settings import Settings, read_settings
from triptych.stream import Stream

Model = str | os.PathLike[str] | Pair | None

_shared: Generation | None = None
_creating = threading.Lock()


def chat(
    messages: str | Sequence[Any], *, model: Model = None, system: str | None = None, images: Any = None, **options: Any
) -> Reply:
    """Answer a question or a list of OpenAI messages. `images` go with the last user message."""
    generation = shared_generation()
    listed = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
    if isinstance(listed, list | tuple):
        listed = [*([{"role": "system", "content": system}] if system else []), *listed]
        listed = _with_images(listed, images, options.pop("detail", None), generation.settings.max_image_pixels)
    shape, (name, pair) = _take_shape(options), _name_and_pair(model)
    with _waiting() as stream:
        with _fields(generation, name, messages=listed, **options) as fields:
            fields.flag("stream")  # a reply always streams, and can always be read whole
            request = bodies.read_chat(fields, generation.settings, stream)
        generation.chat(request, stream, pair)
    return Reply(stream, request.options.get("n", 1), shape)


def complete(prompt: str | Sequence[Any], *, model: Model = None, **options: Any) -> Reply:
    """Continue a text, a list of token ids, or a list of either, with no chat template."""
    generation = shared_generation()
    shape, (name, pair) = _take_shape(options), _name_and_pair(model)
    with _fields(generation, name, prompt=prompt, **options) as fields:
        fields.flag("stream")
        request = bodies.read_completion(fields, generation.settings)
    with _waiting() as stream:
        generation.complete(request, stream, pair)
    return Reply(stream, len(request.prompts) * request.options.get("n", 1), shape)


def transcribe(
    recording: Any, *, model: Model = None, translate: bool = False, word_times: bool = False, **options: Any
) -> Transcript:
    """Transcribe a path, bytes, a binary file, or (sample rate, samples). Options: language, prompt, temperature."""
    generation = shared_generation()
    if isinstance(recording, Speech):
        recording = recording.to_bytes()
    checked = audio.as_recording(recording, generation.settings.max_audio_seconds)
    with _fields(generation, model, **options) as fields:
        request = bodies.read_transcription(
            fields, checked, generation.settings, translate=translate, word_times=word_times
        )
    with _waiting() as stream:
        generation.transcribe(request, stream)
        answer = _whole(stream)
    language = answer.segments[0].language if answer.segments else None
    return Transcript(answer.transcript, language, round(checked.seconds, 3), answer.segments)


def speak(text: str, *, voice: str | None = None, speed: float = 1.0) -> Speech:
    """Read text aloud, leaving out Markdown, code blocks and emoji."""
    generation = shared_generation()
    with _fields(generation, None, input=text, voice=voice, speed=speed) as fields:
        request = bodies.read_speech(fields, generation.settings)
    with _waiting() as stream:
        generation.speak(request, stream)
        return Speech(bytes(_whole(stream).pcm))


def embed(texts: str | Sequence[str], *, model: Model = None, dimensions: int | None = None) -> np.ndarray:
    """A vector for a text, or a row for each of a list."""
    generation = shared_generation()
    with _fields(generation, model, input=texts, dimensions=dimensions) as fields:
        request = bodies.read_embedding(fields, generation.settings)
    with _waiting() as stream:
        generation.embed(request, stream)
        vectors = _whole(stream).vectors
    return vectors[0] if isinstance(texts, str) else vectors


def unload() -> None:
    """Free every model that is not answering right now. Each loads again when it is next needed."""
    Generation.unload()


def shared_generation() -> Generation:
    global _shared
    with _creating:
        _shared = _shared or Generation(read_settings(), keep_loaded=True)
        return _shared


def share_generation(generation: Generation) -> None:
    """Have later calls use these settings and default models."""
    global _shared
    _shared = generation


@contextmanager
def _fields(generation: Generation, model: Model, **values: Any) -> Iterator[Fields]:
    """A misspelt keyword is an error here, as it is anywhere in Python."""
    check_tree(values, generation.settings.max_json_depth, "The request")
    name = os.fspath(model) if isinstance(model, os.PathLike) else model
    fields = Fields({**values, "model": name})
    yield fields
    for setting in values.keys() & Settings.model_fields.keys() - {"voice"}:
        refuse(setting, f"is a setting: pass it to launch(), or set TRIPTYCH_{setting.upper()} before the first call")
    fields.refuse_unread(*BOOKKEEPING, *(("images", "system") if "messages" in values else ()))


def _name_and_pair(model: Model) -> tuple[Model, Pair | None]:
    return (None, model) if isinstance(model, tuple) else (model, None)


@contextmanager
def _waiting() -> Iterator[Stream]:
    """A stream whose long waits, for a download above all, are shown on stderr."""
    stream, done = Stream("python", trusted=True), threading.Event()

    def show() -> None:
        width = 0
        while not done.wait(1):
            if line := stream.progress():
                width = max(width, len(line))
                print(f"\r{line:{width}}", end="", file=sys.stderr, flush=True)
        if width:
            print(f"\r{'':{width}}\r", end="", file=sys.stderr, flush=True)

    thread = threading.Thread(target=show, daemon=True)
    thread.start()
    try:
        yield stream
    finally:
        done.set()
        thread.join()


def _whole(stream: Stream) -> Answer:
    answer = Answer()
    for event in stream:
        answer.add(event)
    return answer


def _take_shape(options: dict[str, Any]) -> Any:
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
