"""The one way from any recording to mono samples, a block at a time. Formats are known by content."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import groupby, islice
from typing import Any

import av
import numpy as np
import soundfile
import soxr

from triptych.errors import InvalidRequestError, TooLargeError
from triptych.media.local_files import contents_of
from triptych.media.sound_files import wav
from triptych.types import Recording

SAMPLE_RATE = 16_000
LOWEST_RATE, HIGHEST_RATE = 1000, 768_000
FRAMES_A_BLOCK, SAMPLES_A_PIECE = 32, 4096
JITTER_SECONDS = 0.06
JUMP_SECONDS = 60  # in a format whose clock may start anew, as a broadcast's does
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

    data, seconds = _little_endian(bytes(source)), 0.0
    with _opened(data) as track:
        # A header may lie about the length, and a browser's recording has none.
        clock = _Clock(track)
        for packet in packets(track):
            own = float(packet.duration * packet.time_base) if packet.duration else _decoded_seconds(packet)
            seconds += clock.silence_before(packet, own) + own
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
    """Float samples at `SAMPLE_RATE`, with silence wherever a player would play none."""
    remaining = 1.1 * recording.seconds + 10
    # Not FFmpeg's resampler, whose threads linger until the next garbage collection.
    with _opened(recording.data) as track:
        # Joined files can change their rate and their channels.
        for (rate, _), run in groupby(_pieces(track), lambda piece: (piece[0], len(piece[1]))):
            resampler = soxr.ResampleStream(rate, SAMPLE_RATE, 1)
            while batch := [channels for _, channels in islice(run, FRAMES_A_BLOCK)]:
                # Not the mean: surround sound has its speech in one channel of six.
                samples = _summed(np.concatenate(batch, axis=1)) / min(2, len(batch[0]))
                if (remaining := remaining - len(samples) / rate) < 0:
                    raise InvalidRequestError("The recording is damaged: it is far longer than its timing says.")
                yield resampler.resample_chunk(samples)
            yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


class _Clock:
    """Follows a track's time stamps: its sound may begin after the pictures do, or have gaps."""

    def __init__(self, track: av.AudioStream) -> None:
        container: Any = track.container
        self._expected = (container.start_time or 0) / av.time_base
        self._longest_gap = JUMP_SECONDS if container.format.flags & av.format.Flags.ts_discont.value else math.inf

    def silence_before(self, piece: av.Packet | av.AudioFrame, seconds: float) -> float:
        gap = 0.0 if piece.pts is None or not piece.time_base else float(piece.pts * piece.time_base) - self._expected
        is_gap = JITTER_SECONDS < gap < self._longest_gap
        self._expected += seconds + (gap if abs(gap) > JITTER_SECONDS else 0)
        return gap if is_gap else 0.0


def _pieces(track: av.AudioStream) -> Iterator[tuple[int, np.ndarray]]:
    """Each is a rate, and [channels, samples]."""
    clock = _Clock(track)
    for frame in (frame for packet in packets(track) for frame in decode(packet)):
        if not LOWEST_RATE <= (rate := frame.sample_rate) <= HIGHEST_RATE:
            raise InvalidRequestError(f"The recording's sample rate, {rate} Hz, is not that of sound.")
        values = _as_floats(frame.to_ndarray())
        channels = values if frame.format.is_planar else values.reshape(frame.samples, -1).T
        missing = round(clock.silence_before(frame, frame.samples / rate) * rate)
        for filled in range(0, missing, SAMPLES_A_PIECE):
            yield rate, np.zeros((len(channels), min(SAMPLES_A_PIECE, missing - filled)), np.float32)
        yield rate, channels.clip(-8, 8).astype(np.float32)


def _summed(channels: np.ndarray) -> np.ndarray:
    """A channel that is wired the wrong way round would cancel the others, so it is turned over."""
    if len(channels) == 1:
        return channels[0]
    energies = np.square(channels).sum(axis=1)
    agreement = (channels * channels[energies.argmax()]).sum(axis=1)
    opposed = agreement < -0.5 * np.sqrt(energies * energies.max())
    return np.where((opposed ^ opposed[0])[:, None], -channels, channels).sum(axis=0)


def _little_endian(data: bytes) -> bytes:
    """FFmpeg reads the samples of some big-endian WAV files the wrong way round, and gives noise."""
    if not data.startswith(b"RIFX"):
        return data
    output = io.BytesIO()
    try:
        with (
            soundfile.SoundFile(io.BytesIO(data)) as source,
            soundfile.SoundFile(output, "w", source.samplerate, source.channels, source.subtype, format="WAV") as copy,
        ):
            for block in source.blocks(SAMPLES_A_PIECE, frames=source.frames):
                copy.write(block)
    except (soundfile.SoundFileError, ValueError) as error:
        raise InvalidRequestError(
            f"The big-endian WAV file is damaged: {getattr(error, 'error_string', error)}"
        ) from None
    return output.getvalue()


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
            yield max(container.streams.audio, key=lambda each: bool(each.disposition & av.stream.Disposition.default))
    except InvalidRequestError:
        raise
    except (av.FFmpegError, ValueError, OSError):
        raise InvalidRequestError(
            "This has no audio that can be read. Send wav, flac, mp3, ogg, m4a, aac, webm or a video."
        ) from None


def packets(track: av.stream.Stream) -> Iterator[av.Packet]:
    with suppress(av.InvalidDataError, av.EOFError):  # a recording that was cut off is good up to the cut
        yield from track.container.demux(track)  # type: ignore[attr-defined]


def decode(packet: av.Packet) -> list[Any]:
    try:
        return packet.decode()
    except av.FFmpegError as error:  # players skip a bad frame too, whichever error its decoder has for it
        if isinstance(error, MemoryError):
            raise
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
        channels = array if len(array) <= array.shape[1] else array.T
        array = _summed(channels) / len(channels) if channels.size else np.zeros(0)
    return wav((array / max(1.0, np.abs(array).max(initial=0)) * 32767).astype("<i2").tobytes(), int(rate))
