"""The audio requests that the page and the `gradio_client` endpoints both make."""

from pathlib import Path

from triptych.errors import InvalidRequestError
from triptych.generation import Generation
from triptych.requests.speech_body import SpeechBody
from triptych.requests.transcription_body import TranscriptionBody
from triptych.streams.stream import Stream
from triptych.ui.live_request import LiveRequest


def transcription(
    generation: Generation,
    stream: Stream,
    upload: str | Path | bytes | None,
    language: str | None = None,
    translate: bool = False,
) -> LiveRequest:
    def start(stream: Stream) -> None:
        if not upload:
            raise InvalidRequestError("Choose a recording first.")
        generation.admission.admit(stream)
        stream.footprint.hold(0 if isinstance(upload, bytes) else Path(upload).stat().st_size)
        body = TranscriptionBody.read({"language": (language or "").strip()}, generation.settings)
        generation.transcribe(body.request(upload, generation.settings, translate), stream)

    return LiveRequest(stream, start)


def speech(generation: Generation, stream: Stream, text: str, voice: str | None, speed: float = 1) -> LiveRequest:
    def start(stream: Stream) -> None:
        body = SpeechBody.read({"input": text, "voice": voice, "speed": speed}, generation.settings)
        generation.speak(body.request(), stream)

    return LiveRequest(stream, start)
