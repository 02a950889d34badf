"""Lets a parser be written as if it had the whole reply: it is a generator, which yields when it needs more."""

import functools
from collections.abc import Callable, Generator
from typing import TypeVar

import regex

T = TypeVar("T")
Reading = Generator[None, None, T]

END = "\udfff"  # follows the last character. No decoded text holds a lone surrogate
# Its searches are not `concurrent`: they are far shorter than the wait to get the interpreter back.
_compiled = functools.lru_cache(maxsize=1024)(lambda pattern: regex.compile(pattern, regex.DOTALL))


class Cursor:
    """Is given one character at a time, so a match is the shortest, and never depends on how the reply was cut."""

    def __init__(self) -> None:
        self.unread = ""
        self.ended = False
        self.cut_short = False  # the reply ended for its length
        self.tape: list[str] | None = None  # while it is a list, it gets all that is read
        self._seeking: tuple[regex.Pattern, Callable[[str], object]] | None = None  # while `until` waits

    def let_through(self, text: str) -> bool:
        """Give out at once a text in which nothing that is sought could begin. If False, it is still to be read."""
        if not self._seeking or self.unread:
            return False
        sought, give = self._seeking
        if (match := sought.search(text, partial=True, concurrent=False)) and match.start() < len(text):
            return False
        self.unread = text
        give(self.advance(len(text)))
        return True

    def peek(self, pattern: str) -> Reading[regex.Match | None]:
        compiled = _compiled(pattern)
        while not self.unread or (
            (match := compiled.match(self.unread, partial=not self.ended, concurrent=False)) and match.partial
        ):
            yield
        return match

    def take(self, pattern: str) -> Reading[regex.Match | None]:
        if match := (yield from self.peek(pattern)):
            self.advance(match.end())
        return match

    def until(self, pattern: str, give: Callable[[str], object]) -> Reading[regex.Match | None]:
        """Gives out the text before the pattern, as early as it can. The match stays unread; None is the end."""
        compiled = _compiled(pattern)
        while True:
            match = compiled.search(self.unread, partial=not self.ended, concurrent=False)
            if text := self.advance(match.start() if match else len(self.unread)):
                give(text)
            if self.ended or (match and not match.partial):
                return match
            self._seeking = compiled, give
            yield
            self._seeking = None

    def skip_space(self) -> Reading[None]:
        yield from self.until(r"\S", len)

    def advance(self, length: int) -> str:
        text = self.unread[:length].removesuffix(END)
        self.unread = self.unread[len(text) :]
        if self.tape is not None:
            self.tape.append(text)
        return text

    @property
    def at_end(self) -> bool:
        return self.unread == END
