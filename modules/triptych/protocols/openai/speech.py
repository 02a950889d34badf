"""/v1/audio/speech."""

import base64
from collections.abc import AsyncIterator
from typing import Literal

from fastapi import APIRouter, Response

from triptych.media import sound_files
from triptych.protocols.openai import shapes
from triptych.requests.speech_body import SpeechBody
from triptych.speech.voices.voice_names import language_of
from triptych.types import AudioDelta, Event
from triptych.web import wire
from triptych.web.exchange import Exchange, OpenExchange
from triptych.web.openapi import Takes
from triptych.web.streaming import Streamed

LAST_SENTENCE_SECONDS = 0.02  # how soon after its last sound a stream is known to end

router = APIRouter()


class CreateSpeech(SpeechBody):
    response_format: shapes.SoundFormat = "mp3"
    stream_format: Literal["audio", "sse"] = "audio"


@router.post("/v1/audio/speech", openapi_extra=Takes(CreateSpeech))
async def create_speech(exchange: OpenExchange) -> Response:
    body = await exchange.read(CreateSpeech)
    file_format, as_events = body.response_format, body.stream_format == "sse"
    await exchange.start(lambda: exchange.generation.speak(body.request(), exchange.stream), as_events)
    encoder, media_type = sound_files.Encoder(file_format), sound_files.MEDIA_TYPES[file_format]
    if as_events:
        return Streamed(exchange.events(lambda event: _as_events(event, encoder), shapes.error_event))

    # Waiting for the first sentence lets an early failure be a proper error, and a short text an exact file.
    first = [
        *(await exchange.stream.take_async() or ()),
        *(await exchange.stream.take_async(LAST_SENTENCE_SECONDS) or ()),
    ]
    if first and not isinstance(first[-1], AudioDelta):
        return Response(
            await exchange.run(lambda: sound_files.whole_file(_pcm(first), file_format)), media_type=media_type
        )
    return Streamed(_sound(exchange, first, encoder), media_type, keep_alive=None)


@router.get("/v1/audio/voices")
async def list_voices(exchange: OpenExchange) -> Response:
    """In the shape that Open WebUI reads."""
    names = await exchange.run(exchange.generation.directory.voices)
    return wire.json_response({"voices": [{"id": name, "name": name, "language": language_of(name)} for name in names]})


async def _sound(exchange: Exchange, first: list[Event], encoder: sound_files.Encoder) -> AsyncIterator[bytes]:
    """A failure from here on breaks the connection, since a sound file has no other way to tell."""
    yield await exchange.run(lambda: encoder.add(_pcm(first)))
    async for event in exchange.stream:
        yield await exchange.run(lambda: encoder.add(_pcm([event])))  # noqa: B023
    yield encoder.finish()


def _pcm(events: list[Event]) -> bytes:
    return b"".join(event.pcm for event in events if isinstance(event, AudioDelta))


def _as_events(event: Event, encoder: sound_files.Encoder) -> bytes:
    sound = encoder.add(event.pcm) if isinstance(event, AudioDelta) else encoder.finish()
    events = [{"type": "speech.audio.delta", "audio": base64.b64encode(sound).decode()}] if sound else []
    events += [] if isinstance(event, AudioDelta) else [{"type": "speech.audio.done"}]
    return b"".join(map(wire.server_event, events))
