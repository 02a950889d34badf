"""Closes a reply's reasoning once it has had its share of tokens."""

from __future__ import annotations

from dataclasses import dataclass, replace

from triptych.text.formats.reply_format import ReasoningFormat
from triptych.text.vocabulary import REPLACEMENT, Vocabulary

MOST_OVERDRAFT = 4  # tokens, to finish a character or the model's own closing marker


@dataclass(frozen=True)
class ThinkingBudget:
    """The state after some tokens. Each token makes a new one, so drafts and beams can branch from it."""

    vocabulary: Vocabulary
    marks: ReasoningFormat
    closing: tuple[int, ...]
    left: int
    reasoning: bool
    recent: tuple[int, ...] = ()  # enough to hold a marker
    owed: tuple[int, ...] = ()  # what is still to come of `closing`

    @classmethod
    def of(
        cls, tokens: int, vocabulary: Vocabulary, marks: ReasoningFormat, opened: bool, then: str = ""
    ) -> ThinkingBudget:
        """`opened`: by the prompt. `then` is written after the closing markers."""
        closing = tuple(vocabulary.encode(marks.padding + marks.end + marks.followed_by + then))
        return cls(vocabulary, marks, closing, tokens, opened, owed=closing if opened and not tokens else ())

    @property
    def forced(self) -> int | None:
        return self.owed[0] if self.owed else None

    def after(self, token: int) -> ThinkingBudget | None:
        if token == self.forced:
            return replace(self, owed=self.owed[1:]) if self.owed[1:] else self._closed()
        start, end = self.marks.start.strip(), self.marks.end.strip()
        recent = (*self.recent, token)[-len(end if self.reasoning else start) - MOST_OVERDRAFT :]
        text = self.vocabulary.decode(recent)
        if self.reasoning:
            if end in text:
                return self._closed()
            midway = text.endswith((REPLACEMENT, *(end[:length] for length in range(1, len(end)))))
            spent = self.left <= (1 - MOST_OVERDRAFT if midway else 1)
            return replace(self, left=self.left - 1, recent=recent, owed=self.closing if spent else ())
        head = text.lstrip()[: len(start)]
        if head == start or (start in text and not self.marks.only_first):
            return replace(self, reasoning=True, recent=(), owed=self.closing if self.left < 1 else ())
        may_open = not self.marks.only_first or start.startswith(head.rstrip(REPLACEMENT))
        return replace(self, recent=recent) if may_open else None

    def _closed(self) -> ThinkingBudget | None:
        return None if self.marks.only_first else replace(self, reasoning=False, recent=(), owed=())
