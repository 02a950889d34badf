"""Pictures, recordings and flags for the benchmarks that load an app."""

import base64
import functools
import io
from pathlib import Path
from typing import Any

import av
import numpy as np
from PIL import Image

from triptych.media import audio, sound_files

SMALLEST = (
    *("--chat-model", "HuggingFaceTB/SmolLM2-135M-Instruct", "--vision-model", "HuggingFaceTB/SmolVLM-256M-Instruct"),
    *("--asr-model", "openai/whisper-tiny", "--prefix-cache-gb", "0.1", "--model-timeout", "0"),
)
QUESTION = (
    Path(__file__).parents[1] / "modules/triptych/ui/static/examples/capital.mp3"
)  # "What is the capital of France?"


def png(colour: Any = "red", size: int = 64, mode: str = "RGB") -> bytes:
    file = io.BytesIO()
    Image.new(mode, (size, size), colour).save(file, "PNG")
    return file.getvalue()


def picture_part(data: bytes, detail: str = "auto") -> dict[str, Any]:
    url = f"data:image/png;base64,{base64.b64encode(data).decode()}"
    return {"type": "image_url", "image_url": {"url": url, "detail": detail}}


@functools.cache
def repeated_speech(seconds: int) -> bytes:
    """A WAV file of the two spoken examples in turn, with a pause after each."""
    pause = np.zeros(2 * audio.SAMPLE_RATE, np.float32)
    files = (QUESTION, QUESTION.with_name("tea.mp3"))
    once = np.concatenate([block for file in files for block in (*audio.blocks(audio.as_recording(file, 60)), pause)])
    samples = np.resize(once, seconds * audio.SAMPLE_RATE).clip(-1, 1) * 32767
    return sound_files.wav(samples.astype("<i2").tobytes(), audio.SAMPLE_RATE)


def silence_flac(seconds: int, rate: int = 8000) -> bytes:
    file = io.BytesIO()
    with av.open(file, "w", "flac") as container:
        track = container.add_stream("flac", rate, layout="mono")
        for start in range(0, seconds, 600):
            frame = av.AudioFrame.from_ndarray(np.zeros((1, 600 * rate), np.int16), "s16", "mono")
            frame.sample_rate, frame.pts = rate, start * rate
            container.mux(track.encode(frame))
        container.mux(track.encode(None))
    return file.getvalue()
