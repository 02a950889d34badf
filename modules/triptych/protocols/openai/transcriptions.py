"""/v1/audio/transcriptions and /v1/audio/translations."""

import math
from contextlib import suppress
from dataclasses import asdict
from typing import Annotated, Any, Literal, Self

from fastapi import APIRouter, Response
from pydantic import Field, model_validator

from triptych.media import subtitles
from triptych.protocols.openai import shapes
from triptych.requests.constraints import ONE_PARAM, Array, Refused, Unsupported
from triptych.requests.refusals import blaming, fault
from triptych.requests.transcription_body import TranscriptionBody
from triptych.speech.recognisers.repetition import compression_ratio
from triptych.streams.answer import Answer
from triptych.types import Event, Segment, Summary, TranscriptionRequest
from triptych.web import wire
from triptych.web.exchange import Exchange, OpenExchange
from triptych.web.openapi import Takes
from triptych.web.streaming import Streamed

TRUTHS = {"true": True, "1": True, "false": False, "0": False}
LIST_FIELDS = (
    "timestamp_granularities",
    "include",
    "keywords",
    "languages",
    "known_speaker_names",
    "known_speaker_references",
)

router = APIRouter()


class CreateTranscription(TranscriptionBody):
    response_format: Literal["json", "text", "verbose_json", "srt", "vtt"] = "json"
    stream: bool = False
    timestamp_granularities: Annotated[tuple[Literal["word", "segment"], ...], Array(), ONE_PARAM] = ()
    include: Refused = None
    keywords: Refused = None
    languages: Refused = None
    known_speaker_names: Refused = None
    known_speaker_references: Refused = None
    chunking_type: Refused = Field(None, alias="chunking_strategy[type]")
    chunking_strategy: Annotated[None, Unsupported(unless=("auto",))] = None
    file: bytes

    @classmethod
    def prepare(cls, given: dict[str, Any]) -> dict[str, Any]:
        """A form's values are all text."""
        with suppress(KeyError, ValueError):
            given["temperature"] = float(given["temperature"])
        with suppress(KeyError):
            given["stream"] = TRUTHS[given["stream"].lower()]
        return given

    @property
    def word_times(self) -> bool:
        return "word" in self.timestamp_granularities

    @model_validator(mode="after")
    def _format_fits(self) -> Self:
        if self.word_times and self.response_format != "verbose_json":
            raise fault("needs response_format to be verbose_json", "timestamp_granularities")
        if self.stream and self.response_format not in ("json", "text"):
            raise fault("must be json or text when streaming", "response_format")
        return self


@router.post("/v1/audio/transcriptions", openapi_extra=Takes(CreateTranscription, "multipart/form-data"))
async def create_transcription(exchange: OpenExchange) -> Response:
    return await _respond(exchange, translate=False)


@router.post("/v1/audio/translations", openapi_extra=Takes(CreateTranscription, "multipart/form-data"))
async def create_translation(exchange: OpenExchange) -> Response:
    return await _respond(exchange, translate=True)


async def _respond(exchange: Exchange, translate: bool) -> Response:
    filled = {name: value for name, value in (await exchange.form(LIST_FIELDS)).items() if value != ""}
    form = await exchange.check(CreateTranscription, filled)

    def submit() -> TranscriptionRequest:
        with blaming("file"):
            request = form.request(form.file, exchange.settings, translate, form.word_times)
        exchange.generation.transcribe(request, exchange.stream)
        return request

    if form.stream:
        await exchange.start(submit, streamed=True)
        return Streamed(exchange.events(TranscriptEvents().of, shapes.error_event))
    request, shape = await exchange.run(submit), form.response_format
    answer = await exchange.whole()
    if shape in ("text", "srt", "vtt"):
        text = f"{answer.transcript}\n" if shape == "text" else getattr(subtitles, shape)(answer.segments)
        return Response(text, media_type="text/vtt" if shape == "vtt" else "text/plain")
    usage = {"type": "duration", "seconds": math.ceil(request.recording.seconds)}
    body = {"text": answer.transcript, "usage": usage, "stats": asdict(answer.stats)}
    return wire.json_response(body | (_verbose(answer, request) if shape == "verbose_json" else {}))


class TranscriptEvents:
    def __init__(self) -> None:
        self._answer = Answer()

    def of(self, event: Event) -> bytes:
        self._answer.add(event)
        if isinstance(event, Segment):
            text = event.text.rstrip() if len(self._answer.segments) > 1 else event.text.strip()
            return wire.server_event({"type": "transcript.text.delta", "delta": text})
        if isinstance(event, Summary):
            done = {"type": "transcript.text.done", "text": self._answer.transcript, "stats": asdict(event.stats)}
            return wire.server_event(done) + shapes.DONE
        return b""


def _verbose(answer: Answer, request: TranscriptionRequest) -> dict[str, Any]:
    segments = [
        {
            "id": index,
            "seek": round(100 * segment.start),
            "start": segment.start,
            "end": segment.end,
            "text": segment.text,
            "tokens": segment.tokens,
            "temperature": segment.temperature,
            "avg_logprob": segment.mean_logprob,
            "compression_ratio": compression_ratio(segment.text),
            "no_speech_prob": segment.no_speech_probability,
        }
        for index, segment in enumerate(answer.segments)
    ]
    words = [{"word": w.text, "start": w.start, "end": w.end} for segment in answer.segments for w in segment.words]
    heard = answer.segments[0].language if answer.segments else request.language or "unknown"
    return {
        "task": "translate" if request.translate else "transcribe",
        "language": "english" if request.translate else heard,
        "duration": round(request.recording.seconds, 3),
        "segments": segments,
    } | ({"words": words} if request.word_times else {})
