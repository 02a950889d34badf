"""A chat answer that is also spoken: the first sentence is said while the rest is still being written."""

import threading
from collections.abc import Callable
from queue import SimpleQueue

from triptych.speech.sentences import SentenceCutter
from triptych.streams.stream import Stream
from triptych.types import AudioDelta, Finished, Summary, TextDelta


def speak_along(text: Stream, speak: Callable[[str], Stream], stream: Stream) -> None:
    """Pass the events of `text` on to `stream`, with the sound of each sentence as it becomes ready."""
    sentences: SimpleQueue[str | None] = SimpleQueue()
    endings: list[Finished | Summary] = []

    def write() -> None:
        cutter = SentenceCutter(hurry=True)
        try:
            for event in text:
                if isinstance(event, Finished | Summary):
                    endings.append(event)  # these must come after the last sound
                    continue
                stream.put(event)
                for sentence in cutter.feed(event.text) if isinstance(event, TextDelta) else ():
                    sentences.put(sentence)
            for sentence in cutter.finish():
                sentences.put(sentence)
        except Exception as error:
            stream.fail(error)
        sentences.put(None)

    def say() -> None:
        try:
            while (sentence := sentences.get()) is not None and not stream.ended:
                for event in speak(sentence):
                    if isinstance(event, AudioDelta):
                        stream.put(event)
            for ending in endings:
                stream.finish_as(ending) if isinstance(ending, Summary) else stream.put(ending)
        except Exception as error:
            stream.fail(error)

    for part in (write, say):
        threading.Thread(target=part, name="triptych-voice", daemon=True).start()
