from hypothesis import given
from hypothesis import strategies as st

from triptych.speech.sentences import LONGEST, SentenceCutter

MARKDOWN = """# Tea \U0001f375

Ask **Dr. Lee** for 2.5 `cups`! See [the guide](https://example.org/a_b).
```python
print("not. spoken.")
```
1. Boil it.
- Pour ~~milk~~ water
| a | b |
|---|---|
"""


def sentences(pieces, **options):
    cutter = SentenceCutter(**options)
    return [sentence for piece in pieces for sentence in cutter.feed(piece)] + cutter.finish()


def test_markup_code_and_emoji_are_not_read_out():
    expected = ["Tea", "Ask Dr. Lee for 2.5 cups!", "See the guide.", "Boil it.", "Pour milk water", "a, b"]
    assert sentences([MARKDOWN]) == sentences(MARKDOWN) == expected


def test_only_the_first_piece_is_hurried():
    text = "When the kettle has boiled, pour it. When the pot has brewed enough, drink."
    assert sentences(text, hurry=True) == [
        "When the kettle has boiled,",
        "pour it.",
        "When the pot has brewed enough, drink.",
    ]


@given(st.text("ab .\n`*[]()<>|#", max_size=80), st.integers(1, 20))
def test_any_text_gives_short_plain_pieces(text, repeats):
    for sentence in sentences([text * repeats]):
        assert len(sentence) <= 2 * LONGEST
        assert not set(sentence) & set("`*#<>[]")
