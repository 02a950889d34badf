"""Reads JSON, or a dialect of it, and gives out JSON as it goes. What it gives is valid however wrong the input."""

import ast
import json
import re
import warnings
from collections.abc import Callable
from typing import Any

from triptych.text.formats.markup import SPACE
from triptych.text.formats.reply_format import LiteralArguments
from triptych.text.formats.schemas import Expected
from triptych.text.reading.cursor import END, Cursor, Reading
from triptych.text.tool_calls import MOST_DEPTH

CONSTANTS = {"True": "true", "False": "false", "None": "null"}
ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f", "/": "/", "\\": "\\", '"': '"', "'": "'"}
HEX = "[0-9a-fA-F]"
CODED = (rf"\\u([dD][89abAB]{HEX}{{2}})\\u([dD][c-fC-F]{HEX}{{2}})", rf"\\u({HEX}{{4}})", rf"\\x({HEX}{{2}})")
UNKNOWN = Expected((), {})


def as_json(value: Any) -> str:
    """A lone surrogate stays an escape, since it cannot be sent."""
    return json.dumps(value, ensure_ascii=False, allow_nan=False).encode(errors="backslashreplace").decode()


def typed(text: str, expected: Expected, bare: bool) -> str:
    """As JSON, a value whose syntax does not settle its type. `bare`: it stands where a string would have quotes."""
    word = text.strip()
    if expected.types and "boolean" in expected.types and word.lower() in ("true", "false"):
        return word.lower()
    if re.fullmatch(r"[+-]?[0-9]{1,100}", word) and "integer" in expected.types and "string" not in expected.types:
        return str(int(word))
    try:
        value = _parsed(CONSTANTS.get(word, word))
        fits = expected.allows(value) or "string" not in expected.types or (bare and value is None)
        return as_json(value if fits and not isinstance(value, str) else text)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return as_json(text)


def _parsed(text: str) -> Any:
    try:
        return json.loads(text, strict=False)
    except ValueError:
        if not text.startswith(("[", "{")):
            raise
    with warnings.catch_warnings(action="ignore"):
        return json.loads(json.dumps(ast.literal_eval(text)))


class LiteralReader:
    def __init__(self, cursor: Cursor, give: Callable[[str], object], style: LiteralArguments, after: str) -> None:
        """`after`: a pattern for what follows the literal, and so ends one that the model has left open."""
        self._cursor, self._give, self._style = cursor, give, style
        self._after = f"{after}|{END}" if after else END
        self._quote = "|".join(map(re.escape, dict.fromkeys([style.quote, '"', "'"])))
        self._key = rf"(?:{self._quote}|[^\s,:=()\[\]{{}}]{{1,128}}{SPACE}[:=])"

    def arguments(self, expected: Expected) -> Reading[None]:
        yield from self._cursor.take(f"{SPACE}[({{]")
        yield from self._members(expected, self._style.brackets[1], depth=0)

    def value(self, expected: Expected, then: str = "", depth: int = 1) -> Reading[None]:
        """`then`: a pattern for what may follow. A quote that anything else follows is one that was not escaped."""
        cursor = self._cursor
        yield from cursor.skip_space()
        if quote := (yield from cursor.take(self._quote)):
            raw = quote[0] == self._style.quote and not self._style.escapes and (depth == 1 or len(quote[0]) > 1)
            yield from self._string(expected, quote[0], raw, then)
        elif depth < MOST_DEPTH and (yield from cursor.take(r"\{")):
            yield from self._members(expected, "}", depth)
        elif depth < MOST_DEPTH and (bracket := (yield from cursor.take(r"[\[(]"))):
            yield from self._items(expected, "]" if bracket[0] == "[" else ")", depth)
        else:
            word: list[str] = []
            yield from cursor.until(rf"[,\n)\]}}]|{self._after}", word.append)
            if not cursor.cut_short or not cursor.at_end:
                self._give(typed("".join(word).strip() or "null", expected, bare=True))

    def _string(self, expected: Expected, quote: str, raw: bool, then: str) -> Reading[None]:
        whole = bool(expected.types) and "string" not in expected.types  # such as a number in quotes
        held: list[str] = []
        if not whole:
            self._give('"')
        closed = yield from self._text(
            quote, raw, then, held.append if whole else lambda t: self._give(as_json(t)[1:-1])
        )
        if closed or not self._cursor.cut_short:
            self._give(typed("".join(held), expected, bare=False) if whole else '"')

    def _text(self, quote: str, raw: bool, then: str, give: Callable[[str], object]) -> Reading[bool]:
        cursor, close = self._cursor, re.escape(quote)
        if then and len(quote) == 1:
            close += f"(?={SPACE}(?:{then}|{self._after}))"
        escape = r"|\\" if not raw else rf"|\\(?={re.escape(quote)}\w)" if len(quote) == 1 else ""
        while found := (yield from cursor.until(close + escape, give)):
            if found[0] == quote:
                cursor.advance(len(quote))
                return True
            give((yield from self._escape()))
        return False

    def _escape(self) -> Reading[str]:
        for pattern in CODED:
            if coded := (yield from self._cursor.take(pattern)):
                halves = "".join(chr(int(each, 16)) for each in coded.groups())
                return halves.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
        letter = yield from self._cursor.take(r"""\\([ntrbf/\\"'])""")
        return ESCAPES[letter[1]] if letter else self._cursor.advance(1)

    def _members(self, expected: Expected, closer: str, depth: int) -> Reading[None]:
        cursor, separator = self._cursor, ""
        # After Python's bracket, too, comes text that a string may well hold: print('hi')
        ending = rf"\){SPACE}(?:\]|,{SPACE}[\w.:-]{{1,128}}\(|{self._after})" if closer == ")" else r"\}"
        then = rf',{SPACE}{self._key}|,?{SPACE}{ending}|"\w{{1,64}}":'
        self._give("{")
        while (yield from self._has_more()):
            key: list[str] = []
            if quote := (yield from cursor.take(self._quote)):
                yield from self._text(quote[0], len(quote[0]) > 1, "", key.append)
            else:
                yield from cursor.until(rf"[:=,)\]}}]|{self._after}", key.append)
            if (yield from cursor.take(f"{SPACE}[:=]")):
                name = "".join(key) if quote else "".join(key).strip()
                self._give(f"{separator}{as_json(name)}: ")
                yield from self.value(expected.member(name), then, depth + 1)
                separator = ", "
        self._close(closer, "}")

    def _items(self, expected: Expected, closer: str, depth: int) -> Reading[None]:
        index = 0
        self._give("[")
        while (yield from self._has_more()):
            self._give(", " if index else "")
            yield from self.value(expected.item(index), r"[,)\]}]", depth + 1)
            index += 1
        self._close(closer, "]")

    def _has_more(self) -> Reading[bool]:
        yield from self._cursor.until(r"[^\s,]", len)
        return not (yield from self._cursor.peek(rf"[)\]}}]|{self._after}"))

    def _close(self, closer: str, as_given: str) -> None:
        if self._cursor.at_end and self._cursor.cut_short:
            return
        if self._cursor.unread.startswith(closer):
            self._cursor.advance(1)
        self._give(as_given)
