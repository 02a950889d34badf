"""Reads arguments that stand between tags, and gives out JSON as it goes. Only the schema knows their types."""

import re
from collections.abc import Callable

from triptych.text.formats.markup import SPACE, loose
from triptych.text.formats.reply_format import LiteralArguments, TaggedArguments
from triptych.text.formats.schemas import Expected
from triptych.text.reading.cursor import END, Cursor, Reading
from triptych.text.reading.literals import LiteralReader, as_json, typed
from triptych.text.tool_calls import MOST_DEPTH


def key_pattern(style: TaggedArguments) -> str:
    """All before a value, but for the space that may pad it."""
    starts = "|".join(dict.fromkeys(loose(start) for _, start in style.value_starts))
    return rf"{loose(style.key_start)}(?P<key>[^<>\n/][^<>\n]{{0,127}}?){SPACE}(?P<start>{starts})"


class TagReader:
    def __init__(
        self, cursor: Cursor, give: Callable[[str], object], style: TaggedArguments, after: str, depth: int = 0
    ) -> None:
        """`after`: a pattern for what follows the last argument."""
        self._cursor, self._give, self._style, self._depth = cursor, give, style, depth
        self._last = f"{after}|{END}" if after else END
        self._separator = f"{SPACE}(?:{loose(style.separator)}{SPACE})?" if style.separator.strip() else SPACE

    def arguments(self, expected: Expected, listed: bool = False) -> Reading[None]:
        """`listed`: they are the items of an array, whose keys say nothing."""
        cursor, index = self._cursor, 0
        self._give("[" if listed else "{")
        while not (yield from cursor.peek(f"{SPACE}(?:{self._last})")):
            if not (tag := (yield from cursor.take(self._separator + key_pattern(self._style)))):
                break
            key = tag["key"].strip()
            self._give((", " if index else "") + ("" if listed else f"{as_json(key)}: "))
            value = expected.item(index) if listed else expected.member(key)
            yield from self._value(key, self._declared(tag["start"], value))
            index += 1
        if not (cursor.cut_short and (yield from cursor.peek(SPACE + END))):
            self._give("]" if listed else "}")

    def _declared(self, start: str, expected: Expected) -> Expected:
        """Some formats name the type in the tag, which settles what the schema leaves open."""
        types = {name for name, text in self._style.value_starts if re.fullmatch(loose(text), start)}
        if len(types) == len(self._style.value_starts) or not (left := types & (expected.types or types)):
            return expected
        return Expected(({"type": list(left)},), {}) if left == {"string"} or "string" in expected.types else expected

    def _value(self, key: str, expected: Expected) -> Reading[None]:
        cursor, style = self._cursor, self._style
        start, end = style.value_start("string"), style.value_end.replace("{key}", key)
        if padding := start[len(start.rstrip()) :]:
            yield from cursor.take(re.escape(padding))
        padding = re.escape(end[: len(end) - len(end.lstrip())])
        # An end tag that anything else follows is part of the value. The last one may be missing.
        tag = re.escape(end.strip()) or re.escape(end)
        close = f"(?:{padding})?(?:{tag}(?={self._separator}(?:{loose(style.key_start)}|{self._last}))"
        close += f"|(?={SPACE}(?:{self._last}){SPACE}{END}))"
        wrapped = style.wrapper and (yield from cursor.take(re.escape(style.wrapper[0])))
        if style.wrapper and wrapped:
            close = re.escape(style.wrapper[1]) + close

        held: list[str] = []
        if "string" not in expected.types and expected.types and (yield from cursor.peek(rf"{SPACE}[\[{{]")):
            yield from LiteralReader(cursor, self._give, LiteralArguments(), tag).value(expected)
            found = yield from cursor.until(close, len)
        elif (inner := (yield from self._nested(expected))) is not None:
            yield from TagReader(cursor, self._give, style, tag, self._depth + 1).arguments(expected, listed=inner)
            found = yield from cursor.until(close, len)
        elif (yield from self._is_string(expected, close)):
            self._give('"')
            found = yield from cursor.until(close, lambda text: self._give(as_json(text)[1:-1]))
            self._give("" if cursor.cut_short and not (found and found[0].strip()) else '"')
        else:
            found = yield from cursor.until(close, held.append)
            if not cursor.cut_short or (found and found[0].strip()):
                self._give(typed("".join(held), expected, bare=False))
        cursor.advance(len(found[0]) if found else 0)

    def _nested(self, expected: Expected) -> Reading[bool | None]:
        """Where a key is itself the tag, values nest. Whether they make an array here; None if there are none."""
        if "{key}" not in self._style.value_end or expected.types == {"string"} or self._depth >= MOST_DEPTH:
            return None
        inner = yield from self._cursor.peek(SPACE + key_pattern(self._style))
        if not inner and ("string" in expected.types or not expected.types & {"array", "object"}):
            return None
        return "array" in expected.types or (not expected.types and inner is not None and inner["key"] == "item")

    def _is_string(self, expected: Expected, close: str) -> Reading[bool]:
        """Whether that is certain already, so that it can stream."""
        if expected.types and "string" not in expected.types:
            return False
        if expected.types <= {"string", "null"} and expected.types:
            return "null" not in expected.types or not (yield from self._cursor.peek(f"(?:null|None){close}"))
        return not (yield from self._cursor.peek(rf"{SPACE}(?:[-\d\[{{]|[tT]rue|[fF]alse|null|None)"))
