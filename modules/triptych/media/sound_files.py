"""Speech, which is 16-bit mono at 24 kHz as in OpenAI's API, to the bytes of a sound file."""

import io
from typing import Any

import av
import numpy as np
import soundfile
import soxr

SPEECH_RATE = 24_000
MEDIA_TYPES = {
    "mp3": "audio/mpeg",
    "opus": "audio/ogg",
    "aac": "audio/aac",
    "flac": "audio/flac",
    "wav": "audio/wav",
    "pcm": "audio/pcm",
}
CODECS = {"mp3": ("mp3", "libmp3lame"), "opus": ("ogg", "libopus"), "aac": ("adts", "aac")}
SHORT_SILENCE = bytes(SPEECH_RATE // 5)  # a file needs at least one frame
UNKNOWN_LENGTH = b"\xff" * 4


def wav(pcm: bytes, rate: int = SPEECH_RATE) -> bytes:
    return written(np.frombuffer(pcm, "<i2", len(pcm) // 2), rate, "WAV")


def written(samples: np.ndarray, rate: int, file_format: str, subtype: str = "PCM_16") -> bytes:
    output = io.BytesIO()
    soundfile.write(output, samples, rate, subtype, format=file_format)
    return output.getvalue()


def to_speech_rate(samples: np.ndarray, rate: int) -> bytes:
    resampled = samples if rate == SPEECH_RATE else soxr.resample(samples, rate, SPEECH_RATE)
    return (resampled.clip(-1, 1) * 32767).astype("<i2").tobytes()


def whole_file(pcm: bytes, file_format: str) -> bytes:
    if file_format == "wav":
        return wav(pcm)
    encoder = Encoder(file_format)
    return encoder.add(pcm) + encoder.finish()


class _Pipe:
    """A file that cannot seek, so that a muxer never goes back over what has been sent."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []

    def write(self, data: bytes) -> int:
        self._chunks.append(bytes(data))
        return len(data)

    def drain(self) -> bytes:
        data, self._chunks = b"".join(self._chunks), []
        return data


class Encoder:
    """Takes speech a sentence at a time, and returns as much of the file as is ready."""

    def __init__(self, file_format: str, rate: int = SPEECH_RATE) -> None:
        self._format, self._rate = file_format, rate
        self._samples = 0
        self._held = bytearray()  # libsndfile cannot read FLAC that does not state its length, so that is sent whole
        if file_format in CODECS:
            muxer, codec = CODECS[file_format]
            self._pipe = _Pipe()
            options = {"flush_packets": "1"} | ({"page_duration": "100000"} if muxer == "ogg" else {})
            self._container = av.open(self._pipe, "w", muxer, container_options=options)
            self._track: Any = self._container.add_stream(codec, rate, layout="mono")

    def add(self, pcm: bytes) -> bytes:
        if self._format == "pcm" or not pcm:
            return pcm
        if self._format == "flac":
            self._held += pcm
            return b""
        if self._format == "wav":
            first, self._samples = not self._samples, self._samples + len(pcm) // 2
            return b"RIFF" + UNKNOWN_LENGTH + wav(b"", self._rate)[8:-4] + UNKNOWN_LENGTH + pcm if first else pcm
        frame = av.AudioFrame.from_ndarray(np.frombuffer(pcm, "<i2")[None], "s16", "mono")
        frame.sample_rate, frame.pts = self._rate, self._samples
        self._samples += frame.samples
        self._container.mux(self._track.encode(frame))
        return self._pipe.drain()

    def finish(self) -> bytes:
        if self._format == "flac":
            return written(np.frombuffer(self._held or SHORT_SILENCE, "<i2"), self._rate, "FLAC")
        if self._format not in CODECS:
            return wav(b"", self._rate) if self._format == "wav" and not self._samples else b""
        lead = b"" if self._samples else self.add(SHORT_SILENCE)
        self._container.mux(self._track.encode(None))
        self._container.close()
        return lead + self._pipe.drain()
