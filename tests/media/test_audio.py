import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import triptych
from tests.support.files import RATE, encoded
from triptych.errors import InvalidRequestError, TooLargeError
from triptych.media.audio import SAMPLE_RATE, as_recording, blocks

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
