"""The audio requests that the page and the `gradio_client` endpoints both make."""

from pathlib import Path

import gradio as gr

from triptych.errors import InvalidRequestError
from triptych.generation import Generation
from triptych.media import audio
from triptych.requests.fields import Fields
from triptych.requests.reading import read_speech, read_transcription
from triptych.streams.stream import Stream
from triptych.ui.live_request import LiveRequest


def transcription(
    generation: Generation,
    visitor: gr.Request | None,
    upload: str | Path | None,
    language: str | None = None,
    translate: bool = False,
) -> LiveRequest:
    def start(stream: Stream) -> None:
        if not upload:
            raise InvalidRequestError("Choose a recording first.")
        generation.admission.admit(stream)
        stream.footprint.hold(Path(upload).stat().st_size)
        recording = audio.as_recording(upload, generation.settings.max_audio_seconds)
        fields = Fields({"language": (language or "").strip()})
        generation.transcribe(read_transcription(fields, recording, generation.settings, translate=translate), stream)

    return LiveRequest(visitor, start)


def speech(
    generation: Generation, visitor: gr.Request | None, text: str, voice: str | None, speed: float = 1
) -> LiveRequest:
    fields = Fields({"input": text, "voice": voice, "speed": speed})
    return LiveRequest(visitor, lambda stream: generation.speak(read_speech(fields, generation.settings), stream))
