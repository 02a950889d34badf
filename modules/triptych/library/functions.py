"""The functions of `import triptych`."""

import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from triptych.generation import Generation
from triptych.library import keywords
from triptych.library.keywords import Model
from triptych.library.reply import Reply
from triptych.library.sound import Speech, Transcript
from triptych.settings import Settings, read_settings
from triptych.streams.answer import Answer
from triptych.streams.stream import Caller, Stream

_shared: Generation | None = None
_settings: Settings | None = None  # those of the last launch
_creating = threading.Lock()


def chat(
    messages: str | Sequence[Any], *, model: Model = None, system: str | None = None, images: Any = None, **options: Any
) -> Reply:
    """Answer a question or a list of OpenAI messages. `images` go with the last user message."""
    generation, shape = shared_generation(), keywords.take_shape(options)
    with _waiting() as stream:
        request = keywords.chat_request(generation.settings, stream, messages, model, system, images, options)
        generation.chat(request, stream, keywords.pair_of(model))
    return Reply(stream, request.options.get("n", 1), shape)


def complete(prompt: str | Sequence[Any], *, model: Model = None, **options: Any) -> Reply:
    """Continue a text, a list of token ids, or a list of either, with no chat template."""
    generation = shared_generation()
    shape = keywords.take_shape(options)
    request = keywords.completion_request(generation.settings, prompt, model, options)
    with _waiting() as stream:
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
    with _waiting() as stream:
        generation.transcribe(request, stream)
        answer = _whole(stream)
    language = answer.segments[0].language if answer.segments else None
    return Transcript(answer.transcript, language, round(request.recording.seconds, 3), answer.segments)


def speak(text: str, *, voice: str | None = None, speed: float = 1.0) -> Speech:
    """Read text aloud, leaving out Markdown, code blocks and emoji."""
    generation = shared_generation()
    request = keywords.speech_request(generation.settings, text, voice, speed)
    with _waiting() as stream:
        generation.speak(request, stream)
        return Speech(bytes(_whole(stream).pcm))


def embed(texts: str | Sequence[str], *, model: Model = None, dimensions: int | None = None) -> np.ndarray:
    """A vector for a text, or a row for each of a list."""
    generation = shared_generation()
    request = keywords.embedding_request(generation.settings, texts, model, dimensions)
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


@contextmanager
def _waiting() -> Iterator[Stream]:
    """A stream whose long waits, for a download above all, are shown on stderr."""
    stream, done = Stream(Caller("python", trusted=True)), threading.Event()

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
