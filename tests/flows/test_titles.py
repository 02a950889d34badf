"""What is titled, and which titles are kept."""

import pytest

from triptych.flows.titles import Said, subject_of, title_from
from triptych.streams.answer import Choice

QUESTION = "How do I keep basil alive on a dark windowsill with my iPhone's timer?"


def test_the_subject_is_the_first_text_that_is_too_long_to_be_its_own_title():
    hello = [Said("user", "Hi"), Said("assistant", "Hello! How can I help you on this fine day?")]
    assert subject_of(hello) == subject_of([Said("user", "?" * 99)]) == subject_of([]) == ""
    assert subject_of([*hello, Said("user", QUESTION)]) == f"Hi {QUESTION}"
    assert subject_of([Said("user", QUESTION), *hello]) == QUESTION
    picture = [Said("user", "Describe this picture.", has_files=True), Said("assistant", "A red barn in snow.")]
    assert "barn" in subject_of(picture)
    long = subject_of([Said("user", f"Read this: {'word ' * 10**5} What is its point?")])
    assert (long[:10], long[-10:], len(long) < 500) == ("Read this:", "its point?", True)


@pytest.mark.parametrize(
    ("written", "subject", "title"),
    [
        ("keeping  basil alive.", QUESTION, "Keeping basil alive"),
        ("iPhone timer for basil", QUESTION, "iPhone timer for basil"),
        ("I'm sorry, I cannot assist", QUESTION, ""),
        ("Train arrival time", QUESTION.replace("timer", "alarm"), ""),
        ("Basil", QUESTION, ""),
        ("Basil alive basil", QUESTION, ""),
        ("How do I keep basil alive on a dark windowsill", QUESTION, ""),
        ("", QUESTION, ""),
        ("北京旅游计划", "请帮我做一个北京旅游的计划", "北京旅游计划"),
        ("划京帮游个", "请帮我做一个北京旅游的计划", ""),
    ],
)
def test_a_poor_title_gives_way_to_the_opening_words(written, subject, title):
    assert title_from(Choice(written, finish_reason="stop"), subject) == title
    assert title_from(Choice(written, finish_reason="length"), subject) == ""
