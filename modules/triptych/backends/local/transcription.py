"""Transcribes a recording a window at a time."""

import threading
from dataclasses import dataclass

import torch

from triptych.backends.local.worker import Task, TurnTakingBackend
from triptych.errors import InvalidRequestError
from triptych.media import audio
from triptych.models.packed_linear import prepare_for_cpu
from triptych.speech.whisper import SECONDS_A_STEP, Heard, Whisper
from triptych.speech.windows import SpeechDetector, Window, WindowCursor
from triptych.speech.word_times import Aligner
from triptych.streams.stream import Stream
from triptych.types import Segment, TranscriptionRequest, Usage, Word

WORTH_ANOTHER_LOOK = 0.6  # seconds of speech after the last time stamp


@dataclass(frozen=True)
class Stretch:
    """Text tokens between two time stamps, in seconds from the window's start."""

    start: float
    end: float
    tokens: list[int]


class TranscriptionBackend(TurnTakingBackend):
    def __init__(self, whisper: Whisper, threaded: bool = True) -> None:
        if whisper.model.device.type == "cpu" and whisper.dtype != torch.bfloat16:
            prepare_for_cpu(whisper.model, pack=whisper.dtype == torch.float16)
        self._whisper = whisper
        self._detector = SpeechDetector()
        self._encoding = threading.Lock()
        super().__init__(threaded)

    def transcribe(self, request: TranscriptionRequest, stream: Stream) -> None:
        language = self._whisper.language_code(request.language) if request.language else None
        if any(token >= self._whisper.model.config.vocab_size for token in request.options.get("suppress_tokens", ())):
            raise InvalidRequestError("'suppress_tokens' is outside the vocabulary.", param="generation_config")
        with self._encoding:
            hint = self._whisper.hint(request.prompt)
        self.submit(self._work(request, language, hint, stream), stream)

    def _work(self, request: TranscriptionRequest, language: str | None, hint: list[int], stream: Stream) -> Task:
        cursor, tokens = WindowCursor(audio.blocks(request.recording), self._detector), 0
        stream.progress = lambda: f"Transcribing: {cursor.position / max(1e-3, request.recording.seconds):.0%}"
        while not cursor.at_end():
            if window := cursor.window():
                with torch.inference_mode():
                    heard = self._whisper.listen(window.samples)
                    language = language or heard.language
                    segments, seconds = self._read(request, window, heard, language, hint, stream)
                del heard  # other tasks run before this one goes on
                for segment in segments:
                    stream.stopwatch.note_token()
                    stream.put(segment)
                    tokens += len(segment.tokens)
                cursor.advance(seconds)
            if not cursor.at_end():
                yield
        stream.finish(Usage(completion_tokens=tokens))

    def _read(
        self,
        request: TranscriptionRequest,
        window: Window,
        heard: Heard,
        language: str,
        hint: list[int],
        stream: Stream,
    ) -> tuple[list[Segment], float]:
        """A window's segments, and how many of its seconds they account for."""
        whisper, name = self._whisper, self._whisper.language_name(language)
        opening = whisper.opening(language, request.translate)
        decoded = whisper.decode(heard, [*hint, *opening], request.options, lambda: stream.ended)
        stretches, seconds = self._split(decoded.tokens, window)
        # Words over no speech are invented.
        stretches = [each for each in stretches if window.speech_between(max(0, each.start - 0.3), each.end + 0.3)]
        words: list[list[Word]] = [[] for _ in stretches]
        if request.word_times and stretches:
            words = list(Aligner(whisper, name).words(heard, opening, [each.tokens for each in stretches], seconds))

        def absolute(time: float) -> float:
            return round(window.start + time, 2)

        segments = [
            Segment(
                start=absolute(stretch.start),
                end=absolute(stretch.end),
                text=whisper.text(stretch.tokens),
                language=name,
                words=tuple(Word(absolute(window.onset(w.start, w.end)), absolute(w.end), w.text) for w in own_words),
                tokens=tuple(stretch.tokens),
                temperature=decoded.temperature,
                mean_logprob=decoded.mean_logprob,
                no_speech_probability=heard.no_speech_probability,
            )
            for stretch, own_words in zip(stretches, words, strict=True)
        ]
        return [segment for segment in segments if segment.text.strip()], seconds

    def _split(self, tokens: list[int], window: Window) -> tuple[list[Stretch], float]:
        stretches: list[Stretch] = []
        start, text = 0.0, []
        for token in tokens:
            if token < self._whisper.config.eos_token_id:
                text.append(token)
            elif token >= self._whisper.first_stamp:
                time = min(window.seconds, (token - self._whisper.first_stamp) * SECONDS_A_STEP)
                stretches += [Stretch(start, time, text)] if text else []
                start, text = time, []
        # Whisper can stop short of a window's end. What it left is read again at the start of the next.
        last = stretches[-1].end if stretches else 0
        if last > 1 and window.speech_between(last, window.seconds) > WORTH_ANOTHER_LOOK:
            return stretches, last
        return stretches + ([Stretch(start, window.seconds, text)] if text else []), window.seconds
