"""Cuts streaming Markdown into sentences that a voice can read."""

import html
import re
from itertools import islice

import emoji
from markdown_it import MarkdownIt

LONGEST = 300  # characters; a voice's memory grows with the square of a sentence
SENTENCE_END = re.compile(r"[.!?\u2026][\"'\u201d\u2019)*_]*(?=\s)|[\u3002\uff01\uff1f]|\n")
CLAUSE_END = re.compile(r"(?<=.{20})[,;:](?=\s)")
NOT_AN_END = re.compile(r"(?:^\s*\d+|\b(?:[A-Z]|Mr|Mrs|Ms|Dr|Prof|St|vs|e\.g|i\.e))\.$")
FENCE = re.compile(r"\s*(```|~~~)")
_markdown = MarkdownIt("commonmark").enable("strikethrough")


def speakable(markdown: str) -> str:
    """The words alone: no markup, addresses, emoji or table rules."""
    words = []
    for block in _markdown.parse(markdown.strip()):
        if block.type == "html_block":
            words.append(html.unescape(re.sub(r"<[^>]*>", " ", block.content)))
        for token in block.children or ():
            words.append(token.content if token.type in ("text", "code_inline", "image") else "")
            words.append(" " if token.type.endswith("break") or token.type == "html_inline" else "")
    text = emoji.replace_emoji("".join(words), " ")
    text = re.sub(r"https?://(?:www\.)?([^/\s]+)\S*", r"\1", text)
    text = re.sub(r"\s*\|\s*", ", ", text.strip("| "))
    text = re.sub(r"(?<=\d) ?\* ?(?=\d)", " \u00d7 ", text)
    text = " ".join(re.sub(r"[*_`#~^\\\[\]{}<>]|\$\$|-{3,}", " ", text).split())
    return text if any(character.isalnum() for character in text) else ""


class SentenceCutter:
    def __init__(self, hurry: bool = False) -> None:
        """To `hurry` is to end the first piece at a clause, so that the sound starts sooner."""
        self._text = ""
        self._hurry = hurry
        self._fence: str | None = None

    def feed(self, text: str) -> list[str]:
        self._text += text
        pieces = []
        while cut := self._next_cut():
            piece, self._text = self._text[:cut], self._text[cut:]
            if fence := FENCE.match(piece):
                closes = fence[1] == self._fence or (not self._fence and piece.count(fence[1]) > 1)
                self._fence = None if closes else self._fence or fence[1]
            elif not self._fence and (words := speakable(piece)):
                pieces.append(words)
                self._hurry = False
        return pieces

    def finish(self) -> list[str]:
        return self.feed("\n")

    def _next_cut(self) -> int:
        if self._fence or FENCE.match(self._text.partition("\n")[0]):
            return self._text.find("\n") + 1
        window = self._text[:LONGEST]
        ends = (end.end() for end in SENTENCE_END.finditer(window))
        cuts = list(islice((end for end in ends if not NOT_AN_END.search(window[:end])), 1))
        if self._hurry and (clause := CLAUSE_END.search(window)):
            cuts.append(clause.end())
        if not cuts and len(self._text) > LONGEST:
            return window.rfind(", ") + 1 or window.rfind(" ") + 1 or LONGEST
        return min(cuts, default=0)
