"""The one way from any recording to mono samples, a block at a time. Formats are known by content."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import av
import numpy as np

from triptych.errors import InvalidRequestError, TooLargeError
from triptych.media.sound_files import wav
from triptych.types import Recording

SAMPLE_RATE = 16_000
# Playlists and similar formats would have FFmpeg open other files, even when it reads from memory.
SAFE_OPTIONS = {
    "protocol_whitelist": "none",
    "format_whitelist": "wav,w64,aiff,au,caf,flac,mp3,ogg,aac,ac3,amr,asf,mov,matroska,avi,flv,mpeg,mpegts",
}


def as_recording(source: Any, max_seconds: float) -> Recording:
    """Check a path, bytes, a binary file or (sample rate, samples). Only a trusted caller's text is a path."""
    if isinstance(source, str | Path):
        try:
            source = Path(source).expanduser().read_bytes()
        except OSError as error:
            raise InvalidRequestError(f"Cannot read the recording {str(source)[:200]}: {error.strerror}.") from None
    elif hasattr(source, "read"):
        source = source.read()
    elif isinstance(source, tuple) and len(source) == 2:
        source = _from_array(*(source if np.ndim(source[0]) == 0 else source[::-1]))
    if not isinstance(source, bytes | bytearray):
        raise InvalidRequestError("A recording must be a path, bytes, or a pair of sample rate and samples.")

    data, seconds = bytes(source), 0.0
    with _opened(data) as track:
        # A header may lie about the length, and a browser's recording has none.
        for packet in _packets(track):
            seconds += float(packet.duration * packet.time_base) if packet.duration else _decoded_seconds(packet)
            if seconds > max_seconds:
                raise TooLargeError(f"The recording is longer than the limit of {max_seconds:g} seconds.")
    recording = Recording(data, seconds)
    if next(blocks(recording), None) is None and seconds > 0.5:
        raise InvalidRequestError("The recording is damaged: none of it can be decoded.")
    return recording


def blocks(recording: Recording) -> Iterator[np.ndarray]:
    """Float samples at `SAMPLE_RATE`."""
    remaining = (1.1 * recording.seconds + 10) * SAMPLE_RATE
    for frame in _resampled(recording.data):
        remaining -= frame.samples
        if remaining < 0:
            raise InvalidRequestError("The recording is damaged: it is far longer than its timing says.")
        yield np.nan_to_num(frame.to_ndarray().mean(axis=0)).clip(-8, 8)


def _resampled(data: bytes) -> Iterator[av.AudioFrame]:
    with _opened(data) as track:
        resampler, source_format = None, None
        for packet in _packets(track):
            for frame in _decode(packet):
                # Files that were joined end to end can change format in the middle.
                if resampler is None or source_format != (frame.format.name, frame.layout.name, frame.sample_rate):
                    yield from resampler.resample(None) if resampler else ()
                    source_format = (frame.format.name, frame.layout.name, frame.sample_rate)
                    layout = "mono" if frame.layout.nb_channels != 2 else "stereo"
                    resampler = av.AudioResampler("fltp", layout, SAMPLE_RATE, frame_size=SAMPLE_RATE)
                frame.pts = None
                yield from resampler.resample(frame)
        yield from resampler.resample(None) if resampler else ()


@contextmanager
def _opened(data: bytes) -> Iterator[av.AudioStream]:
    try:
        with av.open(io.BytesIO(data), "r", options=SAFE_OPTIONS, metadata_errors="ignore") as container:
            if not container.streams.audio:
                raise InvalidRequestError("The file has no sound in it.")
            yield container.streams.audio[0]
    except InvalidRequestError:
        raise
    except (av.FFmpegError, ValueError, OSError):
        raise InvalidRequestError(
            "This is no audio that can be read. Send wav, flac, mp3, ogg, m4a, aac, webm or a video."
        ) from None


def _packets(track: av.AudioStream) -> Iterator[av.Packet]:
    with suppress(av.InvalidDataError, av.EOFError):  # a recording that was cut off is good up to the cut
        yield from track.container.demux(track)  # type: ignore[attr-defined]


def _decode(packet: av.Packet) -> list[Any]:
    try:
        return packet.decode()
    except av.InvalidDataError:  # players skip a bad frame too
        return []


def _decoded_seconds(packet: av.Packet) -> float:
    return sum(frame.samples / frame.sample_rate for frame in _decode(packet))


def _from_array(rate: Any, samples: Any) -> bytes:
    array = np.asarray(samples)
    if np.ndim(rate) or not 1000 <= rate <= 768_000 or array.ndim not in (1, 2) or array.dtype.kind not in "uif":
        raise InvalidRequestError("Samples must be an array of one or two dimensions, with their rate in hertz.")
    if array.dtype.kind != "f":
        full_scale = 2 ** (8 * array.itemsize - 1) if array.itemsize <= 4 else 2**15
        array = array / full_scale - (array.dtype.kind == "u")
    if array.ndim == 2:
        array = array.mean(axis=int(np.argmin(array.shape)))
    array = np.nan_to_num(array)
    return wav((array / max(1.0, np.abs(array).max(initial=0)) * 32767).astype("<i2").tobytes(), int(rate))
