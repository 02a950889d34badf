import io

import av
import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

import triptych
from tests.support.files import RATE, encoded
from triptych.errors import InvalidRequestError, TooLargeError
from triptych.media.audio import SAMPLE_RATE, as_recording, blocks
from triptych.media.sound_files import written

TONE = (np.sin(np.arange(2 * RATE) * 2 * np.pi * 440 / RATE) * 10000).astype(np.int16)
FORMATS = {
    "phone wav": ("wav", "pcm_mulaw", 8000),
    "8-bit wav": ("wav", "pcm_u8", 11025),
    "48 kHz stereo wav": ("wav", "pcm_s16le", 48000, "stereo"),
    "24-bit surround wav": ("wav", "pcm_s24le", 96000, "5.1"),
    "float wav": ("wav", "pcm_f32le", 44100),
    "flac": ("flac", "flac"),
    "mp3": ("mp3", "libmp3lame", 44100, "stereo"),
    "ogg": ("ogg", "libopus", 48000),
    "m4a": ("ipod", "aac", 44100),
    "aac": ("adts", "aac", 44100),
    "webm": ("webm", "libopus", 48000),
    "mp4 video": ("mp4", "aac", 44100, "stereo", True),
}


def samples_of(source):
    return np.concatenate([np.zeros(0), *blocks(as_recording(source, 60))])


def assert_is_the_tone(source):
    samples = samples_of(source)
    assert len(samples) / SAMPLE_RATE == pytest.approx(2, abs=0.1)
    assert np.abs(np.fft.rfft(samples)).argmax() * SAMPLE_RATE / len(samples) == pytest.approx(440, abs=2)
    assert 0.1 < np.abs(samples).max() < 0.6


@pytest.mark.parametrize("name", FORMATS)
def test_formats_are_known_by_content(name):
    assert_is_the_tone(encoded(TONE, *FORMATS[name]))


@pytest.mark.parametrize("name", ["phone wav", "48 kHz stereo wav", "m4a", "webm", "mp4 video"])
def test_formats_give_like_transcripts(app, say, name):
    assert "good morning" in triptych.transcribe(encoded(say("Good morning to you."), *FORMATS[name])).text.lower()


def test_arrays():
    for source in (
        (RATE, TONE),
        (TONE / 32768, RATE),
        (RATE, np.stack([TONE, TONE])),
        (RATE, np.stack([TONE, TONE], 1)),
    ):
        assert_is_the_tone(source)


@pytest.mark.parametrize(
    "playlist",
    ["#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{}\n#EXT-X-ENDLIST\n", "ffconcat version 1.0\nfile {}\n"],
)
def test_no_playlist_is_followed(tmp_path, monkeypatch, playlist):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "private.aac").write_bytes(encoded(TONE, *FORMATS["aac"]))
    with pytest.raises(InvalidRequestError, match="no audio"):
        as_recording(playlist.format("private.aac").encode(), 60)


def test_length_is_measured_and_limited():
    assert as_recording(encoded(TONE)[: -RATE * 2], 60).seconds == pytest.approx(1, abs=0.01)  # its header says 2
    with pytest.raises(TooLargeError, match="limit of 1 seconds"):
        as_recording(encoded(TONE, "flac", "flac"), 1)


FILES = [encoded(TONE[:6000], *FORMATS[name]) for name in ("phone wav", "flac", "mp3", "ogg", "m4a", "webm")]


@given(st.sampled_from(range(len(FILES))), st.integers(0, 900), st.binary(max_size=8))
def test_a_damaged_file_is_sound_or_a_clear_error(which, at, junk):
    try:
        assert np.isfinite(samples_of(FILES[which][:at] + junk + FILES[which][at + 4 :])).all()
    except InvalidRequestError as error:
        status = error.status
        assert status in (400, 413)


def test_a_channel_that_is_inverted_does_not_cancel_the_other():
    opposed = np.stack([TONE, -TONE], 1)
    for source in ((RATE, opposed), written(opposed, RATE, "WAV"), written(opposed, RATE, "FLAC")):
        assert_is_the_tone(source)


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "PCM_32", "FLOAT"])
def test_big_endian_wav(subtype):
    soundfile.write(file := io.BytesIO(), TONE / 32768, RATE, subtype, "BIG", "WAV")
    assert_is_the_tone(file.getvalue())


def film_with(container, codec, *tracks, default=0):
    """A track is its samples by the second at which each piece of them begins."""
    with av.open(output := io.BytesIO(), "w", container) as file:
        pictures = file.add_stream("mpeg4", 1, width=64, height=64)
        streams = [file.add_stream(codec, RATE, layout="mono") for _ in tracks]
        for at, stream in enumerate(streams):
            stream.disposition = av.stream.Disposition.default.value * (at == default)
        for _ in range(12):
            file.mux(pictures.encode(av.VideoFrame(64, 64, "yuv420p")))
        for stream, pieces in zip(streams, tracks, strict=True):
            for second, samples in pieces.items():
                for start in range(0, len(samples) - 1023, 1024):
                    frame = av.AudioFrame.from_ndarray(samples[None, start : start + 1024].copy(), "s16", "mono")
                    frame.sample_rate, frame.pts = RATE, second * RATE + start
                    file.mux(stream.encode(frame))
            file.mux(stream.encode(None))
    return output.getvalue()


@pytest.mark.parametrize(("container", "codec"), [("mp4", "aac"), ("matroska", "pcm_s16le"), ("mpegts", "aac")])
def test_sound_keeps_a_videos_own_times(container, codec):
    film = film_with(container, codec, {5: TONE, 9: TONE})
    loud = np.abs(samples_of(film))[: 11 * SAMPLE_RATE - 4000].reshape(-1, 4000).mean(axis=1) > 0.1
    assert np.flatnonzero(np.diff(loud)).tolist() == [19, 27, 35]
    assert as_recording(film, 60).seconds == pytest.approx(11, abs=0.2)
    with pytest.raises(TooLargeError):
        as_recording(film, 8)


@pytest.mark.parametrize("container", ["mp4", "matroska"])
def test_the_default_track_is_the_one_that_is_heard(container):
    assert_is_the_tone(film_with(container, "aac", {0: 0 * TONE}, {0: TONE}, default=1))


def test_any_one_damaged_aac_frame_costs_only_itself():
    data, chance = encoded(TONE, *FORMATS["m4a"]), np.random.default_rng(0)
    with av.open(io.BytesIO(data)) as file:
        places = [(packet.pos, packet.size) for packet in file.demux() if packet.size]
    for at, size in places[1:-1]:
        samples = samples_of(data[:at] + chance.bytes(size) + data[at + size :])
        assert (len(samples) / SAMPLE_RATE, np.median(np.abs(samples))) == pytest.approx((2, 0.21), abs=0.07)


def test_an_amr_voice_note_with_the_frames_that_a_phone_sends_for_silence():
    chance = np.random.default_rng(0)
    speech, quiet = b"".join(b"\x3c" + chance.bytes(31) for _ in range(50)), (b"\x44" + bytes(5) + b"\x7c" * 9) * 10
    samples = samples_of(b"#!AMR\n" + speech + quiet + speech)
    assert len(samples) / SAMPLE_RATE == pytest.approx(4, abs=0.02)
    assert [second.std() > 1e-3 for second in np.array_split(samples, 9)[::4]] == [True, False, True]
