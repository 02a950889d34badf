"""A chat answer that is also spoken: the first sentence is said while the rest is still being written."""

import copy
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from queue import SimpleQueue

from triptych.backends.base import Backend
from triptych.errors import TriptychError
from triptych.speech.sentences import CHARACTERS_A_SECOND, Sentence, SentenceCutter
from triptych.streams.stream import Stream
from triptych.types import AudioDelta, ChatRequest, Finished, SpeechRequest, Summary, TextDelta

SECONDS_TO_VOICE = 0.5  # before the sound runs out, the next piece must go to the voice
FIRST_PATIENCE = 0.1  # seconds. A fast model has written a whole clause by then


def speak_along(
    request: ChatRequest, writer: Callable[[ChatRequest, Stream], None], speaker: Backend, stream: Stream
) -> None:
    """Pass the events of `writer` on to `stream`, with the sound of each sentence as it becomes ready."""
    text = stream.child()
    text.heading, text.footprint.relayed = stream.heading, True
    writer(replace(request, voice=None), text)
    sentences: SimpleQueue[Sentence | None] = SimpleQueue()
    endings: list[Finished | Summary] = []

    def write() -> None:
        cutter, silent_at = SentenceCutter(hurry=True), 0.0
        try:
            for event in text:
                if isinstance(event, Finished | Summary):
                    endings.append(event)  # these must come after the last sound
                    continue
                stream.put(event)
                if isinstance(event, TextDelta):
                    now = time.monotonic()
                    silent_at = silent_at or now + FIRST_PATIENCE + SECONDS_TO_VOICE
                    for sentence in cutter.feed(event.text, request.live and now > silent_at - SECONDS_TO_VOICE):
                        sentences.put(sentence)
                        seconds = len(sentence.words) / CHARACTERS_A_SECOND / request.speed
                        silent_at = (max(silent_at, now) if sentence.start else now) + seconds
            for sentence in cutter.finish():
                sentences.put(sentence)
        except Exception as error:
            stream.fail(error)
        sentences.put(None)

    def voice(sentence: Sentence) -> None:
        sound = stream.child()
        sound.footprint.relayed = True
        try:
            speaker.speak(SpeechRequest(sentence.words, speed=request.speed), sound)
            for event in sound:
                if isinstance(event, AudioDelta):
                    stream.put(replace(event, span=(sentence.start, sentence.end)))
        except TriptychError as error:
            if not request.voice_if_able:
                raise
            stream.heading.voice_error = copy.copy(error)

    def say() -> None:
        try:
            while (sentence := sentences.get()) and not stream.ended:
                if not stream.heading.voice_error:
                    voice(sentence)
            for ending in endings:
                stream.finish_as(ending) if isinstance(ending, Summary) else stream.put(ending)
        except Exception as error:
            stream.fail(error)

    for part in (write, say):
        threading.Thread(target=part, name="triptych-voice", daemon=True).start()
