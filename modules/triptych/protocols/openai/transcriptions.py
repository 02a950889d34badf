"""/v1/audio/transcriptions and /v1/audio/translations."""

import math
import zlib
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from fastapi import APIRouter, Response

from triptych.media import audio, subtitles
from triptych.protocols.openai import description, shapes
from triptych.requests.fields import Fields, blaming, refuse
from triptych.requests.reading import read_transcription
from triptych.streams.answer import Answer
from triptych.types import Event, Segment, Summary, TranscriptionRequest
from triptych.web import wire
from triptych.web.exchange import Exchange, OpenExchange, Streamed

FORMATS = ("json", "text", "verbose_json", "srt", "vtt")
LIST_FIELDS = (
    "timestamp_granularities",
    "include",
    "keywords",
    "languages",
    "known_speaker_names",
    "known_speaker_references",
)

router = APIRouter()


@router.post("/v1/audio/transcriptions", openapi_extra=description.TRANSCRIPTION)
async def create_transcription(exchange: OpenExchange) -> Response:
    return await _respond(exchange, translate=False)


@router.post("/v1/audio/translations", openapi_extra=description.TRANSCRIPTION)
async def create_translation(exchange: OpenExchange) -> Response:
    return await _respond(exchange, translate=True)


async def _respond(exchange: Exchange, translate: bool) -> Response:
    fields = _typed(await exchange.form(LIST_FIELDS))
    shape, streamed = fields.choice("response_format", FORMATS) or "json", fields.flag("stream")
    granularities = fields.array("timestamp_granularities")
    fields.unsupported(*LIST_FIELDS[1:], "chunking_strategy[type]")
    fields.unsupported("chunking_strategy", unless=("auto",))
    if any(each not in ("word", "segment") for each in granularities):
        refuse("timestamp_granularities", "may hold only word and segment")
    if "word" in granularities and shape != "verbose_json":
        refuse("timestamp_granularities", "needs response_format to be verbose_json")
    if streamed and shape not in ("json", "text"):
        refuse("response_format", "must be json or text when streaming")
    if not isinstance(data := fields.require("file"), bytes):
        refuse("file", "must be an uploaded file")

    def start() -> TranscriptionRequest:
        with blaming("file"):
            recording = audio.as_recording(data, exchange.settings.max_audio_seconds)
        flags = {"translate": translate, "word_times": "word" in granularities}
        request = read_transcription(fields, recording, exchange.settings, **flags)
        exchange.done_reading(fields)
        exchange.generation.transcribe(request, exchange.stream)
        return request

    request = await exchange.run(start)
    if streamed:
        return Streamed(exchange.events(TranscriptEvents().of, shapes.error_event))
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


def _typed(form: Fields) -> Fields:
    """A form's values are all text."""
    values = {name: value for name, value in form.values.items() if value != ""}
    with suppress(KeyError, ValueError):
        values["temperature"] = float(values["temperature"])
    with suppress(KeyError):
        values["stream"] = {"true": True, "1": True, "false": False, "0": False}[values["stream"].lower()]
    return Fields(values)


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
            "compression_ratio": len(segment.text.encode()) / len(zlib.compress(segment.text.encode())),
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
