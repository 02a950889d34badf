"""The one way from any recording to mono samples, a block at a time. Formats are known by content."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import groupby, islice
from typing import Any

import av
import numpy as np
import soxr

from triptych.errors import InvalidRequestError, TooLargeError
from triptych.media.local_files import contents_of
from triptych.media.sound_files import wav
from triptych.types import Recording

SAMPLE_RATE = 16_000
LOWEST_RATE, HIGHEST_RATE = 1000, 768_000
FRAMES_A_BLOCK = 32
# Playlists and similar formats would have FFmpeg open other files, even when it reads from memory.
SAFE_OPTIONS = {
    "protocol_whitelist": "none",
    "format_whitelist": "wav,w64,aiff,au,caf,flac,mp3,ogg,aac,ac3,amr,asf,mov,matroska,avi,flv,mpeg,mpegts",
}


def as_recording(source: Any, max_seconds: float) -> Recording:
    """Check a path, bytes, a binary file or (sample rate, samples). Only a trusted caller's text is a path."""
    source = contents_of(source, "recording")
    if isinstance(source, tuple) and len(source) == 2:
        source = _from_array(*(source if np.ndim(source[0]) == 0 else source[::-1]))
    if not isinstance(source, bytes | bytearray):
        raise InvalidRequestError("A recording must be a path, bytes, or a pair of sample rate and samples.")

    data, seconds = bytes(source), 0.0
    with _opened(data) as track:
        # A header may lie about the length, and a browser's recording has none.
        for packet in packets(track):
            seconds += float(packet.duration * packet.time_base) if packet.duration else _decoded_seconds(packet)
            if seconds > max_seconds:
                raise TooLargeError(f"The recording is longer than the limit of {max_seconds:g} seconds.")
    recording = Recording(data, seconds)
    if next(blocks(recording), None) is None and seconds > 0.5:
        raise InvalidRequestError("The recording is damaged: none of it can be decoded.")
    return recording


def has_sound(data: bytes) -> bool:
    with suppress(InvalidRequestError), _opened(data) as track:
        return any(map(decode, islice(packets(track), FRAMES_A_BLOCK)))
    return False


def blocks(recording: Recording) -> Iterator[np.ndarray]:
    """Float samples at `SAMPLE_RATE`."""
    remaining = 1.1 * recording.seconds + 10
    # Not FFmpeg's resampler, whose threads linger until the next garbage collection.
    with _opened(recording.data) as track:
        frames = (frame for packet in packets(track) for frame in decode(packet))
        for rate, run in groupby(frames, lambda frame: frame.sample_rate):  # joined files can change rate
            if not LOWEST_RATE <= rate <= HIGHEST_RATE:
                raise InvalidRequestError(f"The recording's sample rate, {rate} Hz, is not that of sound.")
            resampler = soxr.ResampleStream(rate, SAMPLE_RATE, 1)
            while batch := [_mono(frame) for frame in islice(run, FRAMES_A_BLOCK)]:
                samples = np.concatenate(batch)
                if (remaining := remaining - len(samples) / rate) < 0:
                    raise InvalidRequestError("The recording is damaged: it is far longer than its timing says.")
                yield resampler.resample_chunk(samples)
            yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


def _mono(frame: av.AudioFrame) -> np.ndarray:
    values = _as_floats(frame.to_ndarray())
    channels = values if frame.format.is_planar else values.reshape(frame.samples, -1).T
    # Not the mean: surround sound has its speech in one channel of six.
    return channels.clip(-8, 8).sum(axis=0, dtype=np.float32) / min(2, len(channels))


def _as_floats(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "f":
        return np.nan_to_num(values)
    full_scale = 2 ** (8 * values.itemsize - 1) if values.itemsize <= 4 else 2**15  # a list of ints has no width
    return values / full_scale - (values.dtype.kind == "u")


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


def packets(track: av.stream.Stream) -> Iterator[av.Packet]:
    with suppress(av.InvalidDataError, av.EOFError):  # a recording that was cut off is good up to the cut
        yield from track.container.demux(track)  # type: ignore[attr-defined]


def decode(packet: av.Packet) -> list[Any]:
    try:
        return packet.decode()
    except av.InvalidDataError:  # players skip a bad frame too
        return []


def _decoded_seconds(packet: av.Packet) -> float:
    return sum(frame.samples / frame.sample_rate for frame in decode(packet))


def _from_array(rate: Any, samples: Any) -> bytes:
    array = np.asarray(samples)
    if (
        np.ndim(rate)
        or not LOWEST_RATE <= rate <= HIGHEST_RATE
        or array.ndim not in (1, 2)
        or array.dtype.kind not in "uif"
    ):
        raise InvalidRequestError("Samples must be an array of one or two dimensions, with their rate in hertz.")
    array = _as_floats(array)
    if array.ndim == 2:
        array = array.mean(axis=int(np.argmin(array.shape)))
    return wav((array / max(1.0, np.abs(array).max(initial=0)) * 32767).astype("<i2").tobytes(), int(rate))
