"""The functions of `import triptych`."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from triptych.generation import Generation
from triptych.library import keywords
from triptych.library.background import off_the_loop
from triptych.library.keywords import Model
from triptych.library.progress import waiting_stream
from triptych.library.reply import Reply
from triptych.library.sound import Speech, Transcript
from triptych.settings import Settings, read_settings
from triptych.streams.answer import Answer
from triptych.streams.stream import Stream

_shared: Generation | None = None
_settings: Settings | None = None  # those of the last launch
_creating = threading.Lock()


def chat(
    messages: str | Sequence[Any], *, model: Model = None, system: str | None = None, images: Any = None, **options: Any
) -> Reply:
    """Answer a question or a list of OpenAI messages. `images` go with the last user message."""
    with waiting_stream() as stream:
        return _start_chat(stream, messages, model, system, images, options)


async def achat(
    messages: str | Sequence[Any], *, model: Model = None, system: str | None = None, images: Any = None, **options: Any
) -> Reply:
    """`chat` for an event loop, which it never blocks. Read the reply with `async for`, or `await` it whole."""
    with waiting_stream() as stream:
        return await off_the_loop(
            admit=lambda: shared_generation().admission.admit(stream),
            start=lambda: _start_chat(stream, messages, model, system, images, options),
        )


def complete(prompt: str | Sequence[Any], *, model: Model = None, **options: Any) -> Reply:
    """Continue a text, a list of token ids, or a list of either, with no chat template."""
    generation = shared_generation()
    shape = keywords.take_shape(options)
    request = keywords.completion_request(generation.settings, prompt, model, options)
    with waiting_stream() as stream:
        generation.complete(request, stream, keywords.pair_of(model))
    return Reply(stream, len(request.prompts) * request.options.get("n", 1), shape)


def transcribe(
    recording: Any, *, model: Model = None, translate: bool = False, word_times: bool = False, **options: Any
) -> Transcript:
    """Transcribe a path, bytes, a binary file, or (sample rate, samples). Options: language, prompt, temperature."""
    generation = shared_generation()
    if isinstance(recording, Speech):
        recording = recording.to_bytes()
    request = keywords.transcription_request(
        generation.settings, recording, model, options, translate=translate, word_times=word_times
    )
    with waiting_stream() as stream:
        generation.transcribe(request, stream)
        answer = _whole(stream)
    language = answer.segments[0].language if answer.segments else None
    return Transcript(answer.transcript, language, round(request.recording.seconds, 3), answer.segments)


def speak(text: str, *, voice: str | None = None, speed: float = 1.0) -> Speech:
    """Read text aloud, leaving out Markdown, code blocks and emoji."""
    generation = shared_generation()
    request = keywords.speech_request(generation.settings, text, voice, speed)
    with waiting_stream() as stream:
        generation.speak(request, stream)
        return Speech(bytes(_whole(stream).pcm))


def embed(texts: str | Sequence[str], *, model: Model = None, dimensions: int | None = None) -> np.ndarray:
    """A vector for a text, or a row for each of a list."""
    generation = shared_generation()
    request = keywords.embedding_request(generation.settings, texts, model, dimensions)
    with waiting_stream() as stream:
        generation.embed(request, stream)
        vectors = _whole(stream).vectors
    return vectors[0] if isinstance(texts, str) else vectors


def unload() -> None:
    """Free every model that is not answering right now. Each loads again when it is next needed."""
    Generation.unload()


def shared_generation() -> Generation:
    global _shared
    with _creating:
        _shared = _shared or Generation(_settings or read_settings(), keep_loaded=True)
        return _shared


def share_generation(generation: Generation) -> None:
    """Have later calls use these settings and default models."""
    global _shared, _settings
    with _creating:
        _shared, _settings = generation, generation.settings


def unshare_generation(generation: Generation) -> None:
    """Let go of its model in memory. Later calls keep its settings."""
    global _shared
    with _creating:
        if _shared is generation:
            _shared = None


def _start_chat(stream: Stream, messages: Any, model: Model, system: str | None, images: Any, options: dict) -> Reply:
    generation, shape = shared_generation(), keywords.take_shape(options)
    request = keywords.chat_request(generation.settings, stream, messages, model, system, images, options)
    generation.chat(request, stream, keywords.pair_of(model))
    return Reply(stream, request.options.get("n", 1), shape)


def _whole(stream: Stream) -> Answer:
    answer = Answer()
    for event in stream:
        answer.add(event)
    return answer
