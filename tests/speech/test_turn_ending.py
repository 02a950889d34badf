"""Whether a pause ends a turn."""

import pytest
import soxr

from tests.support.files import RATE
from triptych.speech.turn_ending import load_listener, reads_as_finished


@pytest.mark.parametrize(
    "words", ["What is it for?", "Thank you.", "I think so.", "GOOD MORNING", "Wie sp\u00e4t ist es?"]
)
def test_words_that_end_a_turn(words):
    assert reads_as_finished(words)


@pytest.mark.parametrize("words", ["I would like to.", "Tea, milk, and.", "Well...", "Could you?", "The big red", "UM"])
def test_words_that_lead_on(words):
    assert not reads_as_finished(words)


def test_the_model_tells_a_cut_sentence_from_a_whole_one(say):
    if not (sounds_finished := load_listener()):
        pytest.skip("the model cannot be downloaded")
    whole = soxr.resample(say("What is the weather like in Paris today?") / 32768, RATE, 16000).astype("float32")
    assert [sounds_finished(each) for each in (whole, whole[: len(whole) // 2])] == [True, False]
