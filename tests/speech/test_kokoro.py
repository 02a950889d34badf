"""Kokoro's real model. Its published voices cannot be had everywhere."""

import os

import numpy as np
import pytest

import triptych
from triptych.speech.voices.voice_files import STYLES_SHAPE


def test_a_published_voice_is_understood(library):
    try:
        speech = triptych.speak("Good morning. The train leaves at nine.", voice=os.getenv("KOKORO_VOICE", "af_heart"))
    except (triptych.ModelLoadError, triptych.ModelNotFoundError):
        pytest.skip("Kokoro's voices cannot be downloaded; KOKORO_VOICE may name a file")
    assert "morning" in (heard := triptych.transcribe(speech).text.lower())
    assert "train leaves" in heard


def test_a_style_of_ones_own_is_spoken_in_at_any_speed(library, tmp_path):
    np.zeros(STYLES_SHAPE, "<f4").tofile(voice := tmp_path / "af_plain.bin")
    slow, fast = (triptych.speak("Good morning to you.", voice=str(voice), speed=each) for each in (0.7, 1.5))
    assert slow.duration > 1.4 * fast.duration > 0.7
    triptych.unload(str(voice))


@pytest.mark.parametrize(("name", "size", "cause"), [("af_cut", 9, "no Kokoro voice"), ("jf_a", 510, "Japanese")])
def test_a_voice_that_cannot_be_used_says_why(library, tmp_path, name, size, cause):
    np.zeros((size, 256), "<f4").tofile(voice := tmp_path / f"{name}.bin")
    with pytest.raises(triptych.ModelLoadError, match=cause):
        triptych.speak("Hello.", voice=str(voice))
