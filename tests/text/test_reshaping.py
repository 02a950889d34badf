from triptych.text.reshaping import joined
from triptych.types import Message


def test_joining_keeps_who_spoke_and_what_was_thought():
    asked = [Message("user", ("Tea?",), name="a"), Message("user", ("Coffee?",), name="b")]
    answered = [Message("assistant", (word,), reasoning=f"Why {word}") for word in ("Yes", "No")]
    question, answer = joined(asked + answered)
    assert (question.name, question.text) == (None, "a:\nTea?\n\nb:\nCoffee?")
    assert (answer.text, answer.reasoning) == ("Yes\n\nNo", "Why Yes\n\nWhy No")
