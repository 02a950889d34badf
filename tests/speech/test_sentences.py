"""From text to what is said. The rule: every word and number is spoken, or dropped as markup."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.checkpoints import Waiter
from triptych.models.names import Source
from triptych.speech.sentences import LONGEST, SentenceCutter, plain_sentences
from triptych.speech.voices.piper_voice import PiperVoice
from triptych.speech.voices.voice_files import VoiceFiles
from triptych.speech.wording import as_said

MARKDOWN = """# Tea \U0001f375

Ask **Dr. Lee** for 2.5 `cups`! See [the guide](https://example.org/a_b).
```python
print("not. spoken.")
```
1. Boil it,<br>and press <Enter>.
- Pour ~~milk~~ water
| a | b |
|---|---|
[plan]: B."""


def cut(pieces, urgent=False, **options):
    cutter = SentenceCutter(**options)
    return [sentence for piece in pieces for sentence in cutter.feed(piece, urgent)] + cutter.finish()


def of_answer(pieces, **options):
    return [said for sentence in cut(pieces, **options) if (said := as_said(sentence.words, "en"))]


def of_text(text):
    return [said for sentence in plain_sentences(text) if (said := as_said(sentence, "en"))]


def test_an_answers_markup_code_and_emoji_are_not_read_out():
    expected = ["Tea", "Ask Dr. Lee for 2.5 cups!", "See the guide.", "1. Boil it, and press Enter ."]
    assert of_answer([MARKDOWN]) == of_answer(MARKDOWN) == [*expected, "Pour milk water", "a, b", "plan : B."]


@pytest.mark.parametrize(
    "code", ["\n- ```sh\n  ls\n  ```", " ```python\nx. y\n```", "\n````\n```\nls\n````", "\n> ~~~\n> ls\n> ~~~"]
)
def test_an_answer_goes_on_after_any_block_of_code(code):
    text = f"Run this:{code}\nThen rest."
    assert of_answer([text]) == of_answer(text) == ["Run this:", "Then rest."]


@pytest.mark.parametrize(
    "text", ["Type ```", "Run: ```cd app\nls```", "So: ```py\nx```", "Call it so, like ```f(a, b)```"]
)
def test_no_stray_fence_silences_an_answer(text):
    assert of_answer(f"{text}\nThen rest.", hurry=True)[-1] == "Then rest."


def test_only_the_first_piece_is_hurried():
    text = "When the kettle has boiled, pour it. When the pot has brewed enough, drink."
    assert of_answer(text, hurry=True) == [
        "When the kettle has boiled,",
        "pour it.",
        "When the pot has brewed enough, drink.",
    ]


def test_an_urgent_piece_ends_where_a_speaker_could_breathe():
    text = "The capital of France, see [a map of it](http://a.b), costs $5 million in tax."
    pieces = cut(text, urgent=True)
    assert [each.words for each in pieces[:2]] == ["The capital", "of France,"]
    assert (
        " ".join(of_answer(text, urgent=True))
        == "The capital of France, see a map of it, costs 5 million dollars in tax."
    )
    assert "".join(text[each.start : each.end] for each in pieces) == text


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("We chose plan B.", "We chose plan B."),
        ("It is 20\u00b0C.", "It is 20 degrees Celsius."),
        ("How many came? 250.", "How many came? | 250."),
        ("Above\n~~~\nBelow", "Above | Below"),
        ("1. Boil\n2. Pour", "1. Boil | 2. Pour"),
        (
            "The house at the end of the long lane was built in\n1905. It is\nsmall.",
            "The house at the end of the long lane was built in 19 oh 5. | It is small.",
        ),
        ("Press <Enter> now", "Press Enter now"),
        ("x > 39, y <= 2", "x greater than 39, y less than or equal to 2"),
        ("C# is #1", "C sharp is number 1"),
        ("2^10 and x\u00b2, 3*4", "2 to the power of 10 and x squared , 3 \u00d7 4"),
        (
            "$49.95 or $1 or \u00a30.01 or $2.5M",
            "49 dollars and 95 cents or 1 dollar or 1 penny or 2.5 million dollars",
        ),
        ("~5 km in 3-4 days", "about 5 kilometres in 3 to 4 days"),
        ("See 768-1024, (212) 555-0100", "See 768 to 1024, 2 1 2, 5 5 5, 0 1 0 0"),
        ("10-3=7 and 2**10", "10 minus 3=7 and 2 to the power of 10"),
        ("A context of 2048 tokens in 2025 was", "A context of 2048 tokens in 20 25 was"),
        ("Tell me the number of 500-1000 words", "Tell me the number of 500 to 1000 words"),
        ("Ring 555-1234 or 555-9876", "Ring 5 5 5, 1 2 3 4 or 5 5 5, 9 8 7 6"),
        ("90-100 = A since 2015 prices rose", "90 to 100 = A since 20 15 prices rose"),
        ("$5k-10k", "5 thousand dollars to 10 thousand dollars"),
        ("Call 555-1234 at 9:05", "Call 5 5 5, 1 2 3 4 at 9 oh 5"),
        ("\U0001d401\U0001d428\U0001d425\U0001d41d\0\u2460 1\ufe0f\u20e3", "Bold 1 1"),
    ],
)
def test_a_persons_text_is_read_as_a_person_reads_it(text, said):
    assert " | ".join(of_text(text)) == said


@pytest.fixture(scope="module")
def voice():
    return PiperVoice(VoiceFiles(Source("en_US-ljspeech-medium"), Waiter().report), Waiter())


WORDS = {
    "zebra": "z\u025bb",
    "Moth": "m\u0252\u03b8",
    "B": "b\u02c8i\u02d0",
    "7": "s\u02c8\u025bv",
    "12": "tw\u02c8\u025blv",
}
SIGNS = [
    *" \n.,!?*_#<>[]()|^$-\"'\\/:;{}=+@&%~`\t\u00b0\u2026",
    ". ",
    "\n\n",
    "\n~~~\n",
    "\n```\n",
    "\n    ",
    "\r\n",
    "[[",
    "]]",
]


def texts(signs):
    between = st.lists(st.sampled_from(signs), max_size=3).map(lambda chosen: "".join(chosen) + " ")
    return st.lists(
        st.tuples(st.sampled_from([*WORDS]), between, st.sampled_from(["", *signs])), min_size=1, max_size=70
    )


def unstressed(phonemes):
    return re.sub("[\u02c8\u02cc]", "", phonemes)


@given(texts(SIGNS))
def test_every_word_and_number_of_a_text_reaches_the_voice(voice, pieces):
    text = "".join(map("".join, pieces)).replace("$", "$ ")  # "$7 B" is no seven and B
    phonemes = "".join(phoneme for breath in voice.breaths(text, 1) for phoneme in breath)
    assert re.search(".*?".join(unstressed(WORDS[word]) for word, *_ in pieces), unstressed(phonemes))


@given(texts([each for each in SIGNS if not set(each) & set("`~(<")]), st.integers(1, 9), st.booleans())
def test_an_answer_with_no_code_or_link_loses_no_word_however_it_arrives(pieces, step, urgent):
    text = "".join(map("".join, pieces))
    sentences = cut([text[at : at + step] for at in range(0, len(text), step)], urgent, hurry=True)
    assert re.findall(r"[^\W_]+", " ".join(each.words for each in sentences)) == [word for word, *_ in pieces]
    assert max(len(each.words) for each in sentences) <= 2 * LONGEST
