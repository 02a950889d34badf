"""Reads tool calls. A call begins once it has named an offered tool; whatever fails before that stays text."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

from triptych.text.formats.markup import SLOTS, SPACE, is_marker, loose, trigger_of, units
from triptych.text.formats.reply_format import CallFormat, LiteralArguments, TaggedArguments
from triptych.text.formats.schemas import Expected
from triptych.text.reading.cursor import END, Cursor, Reading
from triptych.text.reading.literals import UNKNOWN, LiteralReader, as_json
from triptych.text.reading.tags import TagReader
from triptych.types import Tool

# A call is "call" with the tool's name, any number of "arguments" with more of their JSON, and "called".
Kind = Literal["reasoning", "answer", "call", "arguments", "called"]
Piece = tuple[Kind, str]


class CallReader:
    def __init__(
        self, cursor: Cursor, give: Callable[[Kind, str], None], calls: CallFormat, tools: Sequence[Tool]
    ) -> None:
        self._cursor, self._give, self._style = cursor, give, calls.arguments
        self._tools = {tool.name: Expected((tool.parameters,), tool.parameters) for tool in tools}
        after = [unit for unit in units(calls.closing + calls.end) if is_marker(unit)]
        if isinstance(self._style, TaggedArguments):
            self._after = loose(calls.closing or calls.end).replace("?P<name>", "")
            next_up = "|".join(filter(None, [loose(self._style.key_start), self._after, END]))
        else:
            self._after, next_up = "|".join(map(re.escape, after[:1])), re.escape(self._style.brackets[0])
        opening = f"(?:{calls.opening_pattern or loose(calls.opening)})(?={SPACE}(?:{next_up}))"
        others = "|".join(map(re.escape, calls.other_starts))
        self._first = f"{SPACE}(?:(?:{others}){SPACE})?{loose(calls.start)}{SPACE}{opening}"
        self._later = f"{SPACE}{opening}"
        ends = (calls.closing, calls.between or "", calls.end, *after)
        self._leftovers = [SPACE + loose(each) for each in ends if each.strip()] + [rf"{SPACE}[,;)\]}}]"]

        trigger = loose(trigger_of(calls.start + calls.opening))
        self._whole = f"{SPACE}(?:{'|'.join(filter(None, [trigger, others])) or '(?!)'}){SPACE}(?=[\\[{{])"
        if not trigger and '"{name}"' in calls.opening:
            self._whole += rf'|{SPACE}(?=\[?{SPACE}\{{{SPACE}"(?:name|type|arguments|parameters)")'
        anywhere = calls.opening_pattern.replace(SLOTS["{name}"], SLOTS["{id}"]) or trigger
        self.trigger = "|".join(filter(None, [anywhere, others]))  # a pattern; empty where calls only lead a reply

    def calls(self) -> Reading[bool]:
        """Reads the calls that begin here, and says whether anything has been read."""
        if not (yield from self._call(self._first)) and not (called := (yield from self._whole_calls())):
            return called is not None
        while (yield from self._call(self._later)) or (yield from self._call(self._first)) or (yield from self._rest()):
            pass
        yield from self._cursor.take(SPACE + END)
        return True

    def _call(self, opening: str) -> Reading[bool]:
        head = yield from self._cursor.peek(opening)
        if not head or head["name"] not in self._tools:
            return False
        self._cursor.advance(head.end())
        self._give("call", head["name"])
        parts = self._cursor, lambda text: self._give("arguments", text)
        if isinstance(self._style, TaggedArguments):
            yield from TagReader(*parts, self._style, self._after).arguments(self._tools[head["name"]])
        else:
            yield from LiteralReader(*parts, self._style, self._after).arguments(self._tools[head["name"]])
        self._give("called", "")
        return True

    def _rest(self) -> Reading[bool]:
        """Passes over one piece of what ends a call, of which a model may leave out any."""
        for pattern in self._leftovers:
            if (yield from self._cursor.take(pattern)):
                return True
        return False

    def _whole_calls(self) -> Reading[bool | None]:
        """JSON in another layout than the format's, such as the name last. None if there is none; False if no call."""
        cursor = self._cursor
        if not (lead := (yield from cursor.peek(self._whole))):
            return None
        written: list[str] = []
        tape: list[str] = []
        cursor.tape = tape
        cursor.advance(lead.end())
        yield from LiteralReader(cursor, written.append, LiteralArguments(), self._after).value(UNKNOWN)
        cursor.tape = None
        try:
            closed = "".join(tape).rstrip().endswith(("}", "]"))  # the reader would close anything
            calls = list(self._calls_in(json.loads("".join(written)))) if closed else []
        except (ValueError, RecursionError):
            calls = []
        for name, arguments in calls:
            self._give("call", name)
            self._give("arguments", arguments)
            self._give("called", "")
        if not calls:
            self._give("answer", "".join(tape))
        return bool(calls)

    def _calls_in(self, value: Any) -> Iterator[tuple[str, str]]:
        for call in value if isinstance(value, list) else [value]:
            if not isinstance(call, dict) or not isinstance(call.get("name"), str) or call["name"] not in self._tools:
                raise ValueError("no call to an offered tool")
            arguments = call.get("arguments", call.get("parameters"))
            arguments = json.loads(arguments, strict=False) if isinstance(arguments, str) else arguments
            if not isinstance(arguments, dict | None):
                raise ValueError("the arguments are no object")
            yield call["name"], as_json(arguments or {})
