"""Cuts text into the pieces that a voice reads at once: a model's Markdown as it streams, or a person's plain text."""

import re
from itertools import islice
from typing import NamedTuple

from markdown_it import MarkdownIt

CHARACTERS_A_SECOND = 15  # of usual speech
LONGEST = 300  # characters; a voice's memory grows with the square of a sentence
SENTENCE_END = re.compile(r"[.!?\u2026][\"'\u201d\u2019)*_]*(?=\s)|[\u3002\uff01\uff1f]|\n")
NOT_AN_END = re.compile(
    r"(?:^\s*\d{1,2}|(?<![\u00b0'\u2019])\b(?:[A-Z]|Mr|Mrs|Ms|Dr|Prof|St|vs|e\.g|i\.e))\.\Z",
)
CLAUSE_END = re.compile(r"[,;:\u2014](?=\s)")
SHORTEST_CLAUSE, WORDS_IN_A_RUSH = 20, 5  # the first in characters
# Words before which a speaker can draw breath.
OPENS_A_PHRASE = re.compile(
    r"(?= (?:is|are|was|were|has|have|can|will|and|but|or|that|which|who|because|when|if"
    r"|to|of|in|on|at|for|with|by|from)\s)"
)
FENCE = re.compile(r"(?:[\s>]|(?:[-+*]|\d{1,2}[.)])\s)*(`{3,}(?!.*`)|~{3,})")
LATE_FENCE = re.compile(r"([^`]*: *)(`{3,})[\w+#-]*[ \t]*\r?\n")  # models also open one after a colon
POWER = re.compile(r"(?<=\d)\*\*(?=\d)")
BLOCK_MARKS = re.compile(r"^\s*(?:(?:#{1,6}|>(?!\s*\d)|[-+*]|\[[ xX]\])\s+)+")
LAYOUT_TAG = re.compile(
    r"</?(?:a|b|br|code|details|div|em|h[1-6]|hr|i|kbd|li|ol|p|span|strong|sub|summary|sup|t[dhr]|table|u|ul)\b[^<>]*>"
)
# After a line so long that the margin ended it, or before a small letter; and never before a list's item.
WRAPPED = re.compile(r"(?:(?<=[^\n]{45})|(?<=[^\n])(?=\n *[a-z]))\n(?![ \t]*(?:\n|[-+*\u2022] |\d{1,2}[.)] ))")
_markdown = MarkdownIt("commonmark", {"html": False}).enable("strikethrough")


class Sentence(NamedTuple):
    words: str
    start: int  # characters into the text
    end: int


def plain_sentences(text: str) -> list[str]:
    """Nothing in it is markup, so all of it is kept."""
    text, pieces = WRAPPED.sub(" ", "\n".join(text.splitlines())) + "\n", []
    while cut := _first_cut(text):
        pieces.append(" ".join(text[:cut].split()))
        text = text[cut:]
    return list(filter(None, pieces))


def markdown_sentences(text: str) -> list[str]:
    return [sentence.words for sentence in SentenceCutter().feed(text + "\n")]


class SentenceCutter:
    """Markup is dropped: its marks, the addresses of links, and blocks of code."""

    def __init__(self, hurry: bool = False) -> None:
        """To `hurry` is to end the first piece at a clause, so that the sound starts sooner."""
        self._text, self._offset, self._opens_line = "", 0, True
        self._hurry = hurry
        self._fence: str | None = None

    def feed(self, text: str, urgent: bool = False) -> list[Sentence]:
        """If it is `urgent`, the sound is about to run out, and part of a clause is better than none."""
        self._text += text
        sentences: list[Sentence] = []
        while cut := self._next_cut(urgent and not sentences):
            piece, self._text = self._text[:cut], self._text[cut:]
            if words := _without_markup(self._outside_code(piece), self._opens_line):
                sentences.append(Sentence(words, self._offset, self._offset + cut))
                self._hurry = False
            self._offset, self._opens_line = self._offset + cut, piece.endswith("\n")
        return sentences

    def finish(self) -> list[Sentence]:
        return self.feed("\n")

    def _outside_code(self, piece: str) -> str:
        fence = FENCE.match(piece) if self._opens_line else None
        if self._fence:
            closes = (fence and fence[1].startswith(self._fence)) or piece.rstrip().endswith(self._fence)
            self._fence = None if closes else self._fence
        elif fence:
            self._fence = fence[1]
        elif late := LATE_FENCE.fullmatch(piece):
            self._fence = late[2]
            return late[1]
        else:
            return piece
        return ""

    def _next_cut(self, urgent: bool) -> int:
        if self._fence or (self._opens_line and FENCE.match(self._text.partition("\n")[0])):
            return self._text.find("\n") + 1
        window, cut = self._text[:LONGEST], _first_cut(self._text)
        if (
            self._hurry
            and (clause := CLAUSE_END.search(window, SHORTEST_CLAUSE))
            and _is_outside_links(window, clause.end())
        ):
            return min(cut or LONGEST, clause.end())
        return cut or (_urgent_cut(window) if urgent else 0)


def _first_cut(text: str) -> int:
    window = text[:LONGEST]
    ends = (end.end() for end in SENTENCE_END.finditer(window))
    for end in islice((end for end in ends if not NOT_AN_END.search(window[:end])), 1):
        return end
    return (window.rfind(", ") + 1 or window.rfind(" ") + 1 or LONGEST) if len(text) > LONGEST else 0


def _urgent_cut(text: str) -> int:
    """The last clause's end; or else where the last phrase opens; or with enough words, after the last whole one."""
    word_ends = [space.start() for space in re.finditer(r"(?<=[^\W\d])\s", text)]
    for cuts in (
        [clause.end() for clause in CLAUSE_END.finditer(text)],
        [at for at in word_ends[1:] if OPENS_A_PHRASE.match(text, at)],
        word_ends[WORDS_IN_A_RUSH - 1 :],
    ):
        if cuts and _is_outside_links(text, cuts[-1]):
            return cuts[-1]
    return 0


def _is_outside_links(text: str, at: int) -> bool:
    return text.rfind("[", 0, at) <= text.rfind(")", 0, at)


def _without_markup(piece: str, opens_line: bool) -> str:
    piece = LAYOUT_TAG.sub(" ", BLOCK_MARKS.sub("", piece) if opens_line else piece)
    [line] = _markdown.parseInline(re.sub(r"(?<=\d)\*(?=\d)", " * ", POWER.sub("^", piece.strip())))
    text = "".join(each.content for each in line.children or () if each.type in ("text", "code_inline", "image"))
    text = re.sub(r"https?://(?:www\.)?([^/\s]+)\S*", r"\1", text)
    text = " ".join(re.sub(r"\s*\|\s*", ", ", text.strip("| ")).split())
    return text if any(character.isalnum() for character in text) else ""
