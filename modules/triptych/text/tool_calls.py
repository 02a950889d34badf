"""Reads tool calls out of a reply. Whatever is not a whole call to an offered tool stays text."""

import json
import re
import secrets
from collections.abc import Collection
from typing import Any, NoReturn

from triptych.text.reply_format import CallFormat

Call = tuple[str, str]  # the tool's name, and its arguments as JSON


def new_call_id() -> str:
    return f"call_{secrets.token_hex(12)}"


def _not_json(constant: str) -> NoReturn:
    raise ValueError(constant)


_decoder = json.JSONDecoder(strict=False, parse_constant=_not_json)


class CallReader:
    """Takes a reply from its first call on. JSON decides where a call ends, so an argument may quote any marker."""

    def __init__(self, calls: CallFormat, tools: Collection[str]) -> None:
        self._head, self._tail = re.compile(calls.head_pattern), re.compile(calls.tail_pattern)
        self._tools = tools
        self._unread = ""
        self._after_call = False

    def feed(self, text: str) -> list[Call]:
        self._unread += text
        calls: list[Call] = []
        while ("}" in text or "]" in text) and (found := self._read_at(self._past_tail())):
            calls += found
        return calls

    def finish(self) -> list[Call | str]:
        """What is left: text, and any calls that come after it."""
        pieces: list[Call | str] = []
        while self._unread[self._past_tail() :].strip():
            start, text = self._past_tail(), self._unread
            for head in self._head.finditer(text, start):
                if text[head.end() : head.end() + 1] in ("{", "[") and (calls := self._read_at(head.start())):
                    pieces += [text[start : head.start()], *calls]
                    break
            else:
                return [*pieces, text[start:]]
        return pieces

    def _past_tail(self) -> int:
        tail = self._tail.match(self._unread) if self._after_call else None
        return tail.end() if tail else 0

    def _read_at(self, start: int) -> list[Call]:
        if not (head := self._head.match(self._unread, start)):
            return []
        try:
            value, end = _decoder.raw_decode(self._unread, head.end())
            if name := head.groupdict().get("name"):
                value = {"name": name, "arguments": value}
            calls = [self._as_call(each) for each in (value if isinstance(value, list) else [value])]
        except (ValueError, RecursionError):
            return []
        if calls:
            self._unread, self._after_call = self._unread[end:], True
        return calls

    def _as_call(self, value: Any) -> Call:
        if not isinstance(value, dict) or not isinstance(value.get("name"), str) or value["name"] not in self._tools:
            raise ValueError("no call to an offered tool")
        arguments = value.get("arguments", value.get("parameters"))
        if isinstance(arguments, str):
            arguments = _decoder.decode(arguments)
        if not isinstance(arguments, dict | None):
            raise ValueError("the arguments are no object")
        text = json.dumps(arguments or {}, ensure_ascii=False, allow_nan=False)
        return value["name"], text.encode(errors="backslashreplace").decode()
