"""One turn of speech, which is recognised while it is still being said."""

import asyncio
import functools
from dataclasses import dataclass

import numpy as np

from triptych.flows.call.call_history import new_id
from triptych.flows.call.call_options import RecognitionOptions
from triptych.flows.call.errands import Errands
from triptych.media.audio import SAMPLE_RATE
from triptych.media.sound_files import wav
from triptych.streams.answer import Answer
from triptych.types import Recording, TranscriptionRequest

SETTLED_AFTER = 20  # seconds. What precedes the next pause is not read again


@dataclass
class Recognition:
    """What a call's turns share."""

    errands: Errands
    options: RecognitionOptions
    language: str | None = None  # of the last, or at first of the default voice

    async def words_of(self, recording: Recording, draft: str = "") -> str:
        options, answer = self.options, Answer()
        request = TranscriptionRequest(
            recording,
            options.model,
            options.language,
            options.prompt,
            live=True,
            draft=draft,
            likely_language=self.language,
        )
        async for event in self.errands.start(functools.partial(self.errands.models.transcribe, request)):
            answer.add(event)
        self.language = answer.segments[-1].language if answer.segments else self.language
        return answer.transcript


class Utterance:
    def __init__(self, recognition: Recognition) -> None:
        self.id = new_id("item")
        self._recognition = recognition
        self._pcm = bytearray()
        self._settled: list[asyncio.Task[str]] = []
        self._tail_at = 0  # bytes
        self._latest: asyncio.Task[str] | None = None  # for the tail
        self._draft = ""

    @property
    def seconds(self) -> float:
        return len(self._pcm) / 2 / SAMPLE_RATE

    def add(self, samples: np.ndarray) -> None:
        self._pcm += (samples.clip(-1, 1) * 32767).astype("<i2").tobytes()

    def keep_last(self, seconds: float) -> None:
        """Before any of it is recognised."""
        del self._pcm[: max(0, len(self._pcm) - 2 * round(seconds * SAMPLE_RATE))]

    def last(self, seconds: float) -> np.ndarray:
        return np.frombuffer(self._pcm[-2 * round(seconds * SAMPLE_RATE) :], "<i2").astype(np.float32) / 32768

    def recording(self, start: int = 0) -> Recording:
        return Recording(wav(bytes(self._pcm[start:]), SAMPLE_RATE), (len(self._pcm) - start) / 2 / SAMPLE_RATE)

    def listen_ahead(self) -> None:
        """In mid-speech. The words so far are a draft, which leaves little to decode at the end."""
        if (not self._latest or self._latest.done()) and self.seconds - self._tail_at / 2 / SAMPLE_RATE < SETTLED_AFTER:
            self._read_tail()

    def recognise(self) -> asyncio.Task[Recording]:
        """At a pause: all of it so far, with its words."""
        pieces, whole = [*self._settled, self._read_tail()], self.recording()
        if len(self._pcm) - self._tail_at > 2 * SAMPLE_RATE * SETTLED_AFTER:
            self._settled, self._tail_at, self._latest, self._draft = pieces, len(self._pcm), None, ""

        async def joined() -> Recording:
            texts = [await asyncio.shield(piece) for piece in pieces]
            return Recording(whole.data, whole.seconds, " ".join(filter(None, texts)))

        return self._recognition.errands.spawn(joined())

    def abandon(self) -> None:
        for task in filter(None, (*self._settled, self._latest)):
            task.cancel()

    def _read_tail(self) -> asyncio.Task[str]:
        if (latest := self._latest) and not latest.cancel() and not latest.cancelled() and not latest.exception():
            self._draft = latest.result()
        recognition = self._recognition
        self._latest = recognition.errands.spawn(recognition.words_of(self.recording(self._tail_at), self._draft))
        return self._latest
