"""A conversation's title: what a model is asked for it, and which of its answers are good enough.

A small model would give every title in English. So in any other language, it may use only the conversation's own words.
"""

import itertools
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from triptych.streams.answer import Choice
from triptych.types import ChatRequest, Grammar, Message

TURNS_READ = 6
WIDEST_OWN_TITLE = 32  # columns: an opening that fits them needs no other
WIDEST_TITLE, MOST_WORDS, MOST_TOKENS = 60, 8, 32
HEAD, TAIL = 320, 160  # characters of a long text, whose question is at one end or the other
UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "IDEOGRAPHIC", "THAI", "LAO", "KHMER", "MYANMAR")
ONLY_ENGLISH = re.compile(
    "the|and|you|your|that|with|what|how|why|which|when|where|this|from|about|does|would|could|should|please|write|give"
)
ALSO_ENGLISH = re.compile("a|an|i|me|my|it|is|are|can|do|in|on|of|to|for")  # as in other languages
PLAIN_WORDS = Grammar("regex", r"[\p{L}0-9][\p{L}0-9 '+#/.,:&?!_-]*")
JOINERS = "_.'\u2019-"
STEM = 4  # letters
INSTRUCTION = (
    "Give each message a title of 2 to 5 words that names its topic, in the message's own language. Never answer it."
)
EXAMPLES = (
    ("my landlord won't give back the deposit and it's been two months, what can I do?", "Getting a deposit back"),
    ("Wie lange muss ich Kartoffeln kochen, wenn ich sie für Salat brauche?", "Kartoffeln für Salat kochen"),
    ("Write a SQL query that lists each customer who has not ordered since May.", "SQL query for inactive customers"),
    ("请帮我写一封邮件给经理申请休假。", "申请休假邮件"),
    ("A train leaves at 9:40 and travels 210 km at 84 km/h. When does it arrive?", "Train arrival time"),
    ("Peux-tu m'expliquer pourquoi la couleur des feuilles change en automne ?", "Couleur des feuilles en automne"),
)


class Said(NamedTuple):
    role: str
    text: str
    has_files: bool = False


def subject_of(turns: Sequence[Said]) -> str:
    """The text that is to be titled. Empty while the opening words do as well."""
    questions = [turn for turn in turns[:TURNS_READ] if turn.role == "user"]
    answers = [turn for turn in turns[:TURNS_READ] if turn.role == "assistant"]
    # After "Describe this picture", only the answer has a topic; after "Hi", a later question has.
    telling = [*questions[:1], *answers[:1]] if questions and questions[0].has_files else questions
    for text in itertools.accumulate((_excerpt(turn.text) for turn in telling), "{} {}".format):
        if _width(text) > WIDEST_OWN_TITLE and _words(text):
            return _excerpt(text)
    return ""


def title_request(subject: str, model: str) -> ChatRequest:
    def asking(text: str) -> Message:
        return Message("user", (f"Message: {text}\n\nTitle?",))

    shown = (each for text, title in EXAMPLES for each in (asking(text), Message("assistant", (title,))))
    messages = (Message("system", (INSTRUCTION,)), *shown, asking(subject))
    grammar = PLAIN_WORDS if _is_english(subject) else _own_words(subject)
    return ChatRequest(messages, model, {"temperature": 0, "max_tokens": MOST_TOKENS}, grammar=grammar)


def title_from(answer: Choice, subject: str) -> str:
    """Empty for a poor one."""
    title, words = " ".join(answer.text.split()).rstrip(".,:!"), _words(answer.text.casefold())
    unspaced = [run for is_unspaced, run in _runs(title) if is_unspaced]
    pairs = [first + second for run in unspaced for first, second in itertools.pairwise(run)]
    long_words = [word for word in words if len(word) >= STEM and not unspaced]
    known = [word for word in long_words if word[:STEM] in subject.casefold()]
    is_poor = (
        answer.finish_reason != "stop"
        or not (2 <= len(words) <= MOST_WORDS or len(pairs) >= 2)
        or _width(title) > WIDEST_TITLE
        or len(set(long_words)) < len(long_words)
        or any(first == second for first, second in itertools.pairwise(words))
        or len(known) < len(long_words) / 3  # a refusal, an answer, or an example's title
        or sum(pair in subject for pair in pairs) < len(pairs) / 2  # its characters, but not its words
    )
    if is_poor:
        return ""
    return title[0].upper() + title[1:] if title.split()[0].islower() else title  # not an iPhone


def _is_english(text: str) -> bool:
    words = _words(text.lower())
    sure, likely = (sum(bool(each.fullmatch(word)) for word in words) for each in (ONLY_ENGLISH, ALSO_ENGLISH))
    return sure > 0 and sure + likely > max(1, len(words) / 6)


def _own_words(subject: str) -> Grammar:
    runs = _runs(subject)
    words = {word for is_unspaced, run in runs if not is_unspaced for word in _words(run)}
    words |= {word[0].upper() + word[1:] for word in words if word.islower()}
    characters = {each for is_unspaced, run in runs if is_unspaced for each in run}
    one = f"({Grammar.one_of(sorted(words | characters)).definition})"
    return Grammar("regex", f"{one}({' ?' if characters else ' '}{one})*")


def _words(text: str) -> list[str]:
    """With the signs of C++, Node.js and k-ième, and the vowel marks that `\\w` leaves out."""
    kept = "".join(each if unicodedata.category(each)[0] in "LMN" or each in "+#" + JOINERS else " " for each in text)
    return [word for each in kept.split() if (word := each.lstrip("+#" + JOINERS).rstrip(JOINERS))]


def _runs(text: str) -> list[tuple[bool, str]]:
    """Each with whether it is in a script that has no spaces between words."""

    def is_unspaced(each: str) -> bool:
        return unicodedata.category(each)[0] in "LM" and unicodedata.name(each, "").startswith(UNSPACED_SCRIPTS)

    return [(kind, "".join(run)) for kind, run in itertools.groupby(text, is_unspaced)]


def _excerpt(text: str) -> str:
    if len(text) > HEAD + TAIL:
        head, tail = re.sub(r"\s\S{0,30}$", "", text[: HEAD - 3]), re.sub(r"^\S{0,30}\s", "", text[-TAIL:])
        text = f"{head} … {tail}"
    return " ".join(text.split())


def _width(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(each) in "WF") for each in text)
