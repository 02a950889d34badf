"""Takes a reply apart into reasoning, answer and tool calls, as it streams."""

import re
from collections.abc import Collection, Iterable
from typing import Any, Literal

from triptych.text.reply_format import ReplyFormat
from triptych.text.stops import StopFilter
from triptych.text.tool_calls import Call, CallReader

Piece = tuple[Literal["reasoning", "answer"], str] | tuple[Literal["call"], Call]


class ReplySplitter:
    """Stop strings apply to the answer alone, so they cannot change where the reasoning ends."""

    def __init__(
        self,
        stops: tuple[str, ...],
        reply_format: ReplyFormat | None = None,
        tools: Collection[str] = (),
        already_written: str = "",
        strip_space: bool = False,
    ) -> None:
        """With no format, all is answer. `already_written` is a marker with which the prompt opened the reply."""
        self._stops = StopFilter(stops)
        self._calls = CallReader(reply_format.calls, tools) if reply_format and tools else None
        self._parser = _region_parser(reply_format, bool(tools), already_written) if reply_format else None
        self._skip = {"reasoning": "\n ", "answer": " " if strip_space else ""}  # at the start of each
        self.reasoning = reply_format is not None and already_written == reply_format.reasoning.start

    @property
    def stopped(self) -> bool:
        return self._stops.stopped

    @property
    def stop(self) -> str | None:
        """The stop string that has ended the answer."""
        return self._stops.found

    def feed(self, text: str) -> list[Piece]:
        return self._route(self._parser.feed(text)) if self._parser else self._text("answer", text)

    def finish(self) -> list[Piece]:
        pieces = self._route(self._parser.finalize()[1]) if self._parser else []
        for leftover in self._calls.finish() if self._calls and not self.stopped else ():
            pieces += self._text("answer", leftover) if isinstance(leftover, str) else self._call(leftover)
        held = self._stops.flush()
        return [*pieces, ("answer", held)] if held else pieces

    def _route(self, events: Iterable[dict[str, Any]]) -> list[Piece]:
        pieces: list[Piece] = []
        for event in events:
            region = event["field"]
            if region == "reasoning":
                self.reasoning = event["type"] != "region_close"
                self._skip["answer"] = "\n "
            if event["type"] != "region_chunk":
                continue
            if region == "calls" and self._calls:
                pieces += [piece for call in self._calls.feed(event["text"]) for piece in self._call(call)]
            else:
                pieces += self._text(region, event["text"])
        return pieces

    def _call(self, call: Call) -> list[Piece]:
        return [] if self.stopped else [("call", call)]

    def _text(self, region: Literal["reasoning", "answer"], text: str) -> list[Piece]:
        if text := text.lstrip(self._skip[region]):
            self._skip[region] = ""
        if region == "answer":
            text = self._stops.feed(text)
        return [(region, text)] if text and (region == "answer" or not self.stopped) else []


def _region_parser(reply_format: ReplyFormat, with_calls: bool, already_written: str) -> Any:
    """transformers finds the regions. All are plain text to it, since it raises on JSON that was cut off."""
    from transformers.utils.chat_parsing import ResponseParser

    reasoning, answer = reply_format.reasoning, reply_format.answer
    start, padding, end = map(re.escape, (reasoning.start, reasoning.padding, reasoning.end))
    # A plain string is found at its last character; a pattern, only at the next.
    opens = {"open_pattern": rf"\A\s*{start}"} if reasoning.only_first else {"open": reasoning.start}
    closes = {"close_pattern": f"(?:{padding})?{end}"} if padding else {"close": reasoning.end}
    regions: dict[str, dict[str, Any]] = {
        "reasoning": opens | closes,
        "answer": {"open_pattern": answer.start_pattern, "close": answer.end} if answer.start else {},
    }
    if with_calls:
        regions["calls"] = {"open_pattern": f"(?={reply_format.calls.start_pattern})", "close_pattern": r"\Z"}
    fields = {name: region | {"content": "text"} for name, region in regions.items()}
    return ResponseParser({"start_anchor_pattern": r"\A", "fields": fields}, prefix=already_written)
