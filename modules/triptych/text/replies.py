"""Takes a reply apart into reasoning, answer and tool calls, as it streams."""

import re
from collections.abc import Collection, Iterable
from typing import Any, Literal

from triptych.text.dialects import HARMONY, Dialect
from triptych.text.stops import StopFilter
from triptych.text.tool_calls import Call, CallReader

Piece = tuple[Literal["reasoning", "answer"], str] | tuple[Literal["call"], Call]


class ReplySplitter:
    """Stop strings apply to the answer alone, so they cannot change where the reasoning ends."""

    def __init__(
        self,
        stops: tuple[str, ...],
        dialect: Dialect | None = None,
        tools: Collection[str] = (),
        already_written: str = "",
        strip_space: bool = False,
    ) -> None:
        """With no `dialect`, all is answer. `already_written` is a marker with which the prompt opened the reply."""
        self._stops = StopFilter(stops)
        self._calls = CallReader(dialect, tools) if dialect and tools else None
        self._parser = _region_parser(dialect, bool(tools), already_written) if dialect else None
        self._skip = {"reasoning": "\n ", "answer": " " if strip_space else ""}  # at the start of each
        self.reasoning = bool(dialect) and already_written == getattr(dialect, "reasoning_start", None)

    @property
    def stopped(self) -> bool:
        return self._stops.stopped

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


def _region_parser(dialect: Dialect, with_calls: bool, already_written: str) -> Any:
    """transformers finds the regions. All are plain text to it, since it raises on JSON that was cut off."""
    from transformers.utils.chat_parsing import ResponseParser

    start, end = re.escape(dialect.reasoning_start), re.escape(dialect.reasoning_end)
    regions: dict[str, dict[str, Any]] = {
        # Later in a reply, "<think>" is only something that the answer mentions.
        "reasoning": {"open_pattern": rf"\A\s*{start}", "close_pattern": rf"\n?{end}"},
        "answer": {},
    }
    if dialect is HARMONY:
        answer = r"<\|channel\|>(?:final|commentary)(?: ?<\|constrain\|>\w+)?<\|message\|>"
        regions = {
            "reasoning": {"open": dialect.reasoning_start, "close": dialect.reasoning_end},
            "answer": {"open_pattern": answer, "close": dialect.reasoning_end},
        }
    if with_calls:
        regions["calls"] = {"open_pattern": f"(?={dialect.calls_start})", "close_pattern": r"\Z"}
    fields = {name: region | {"content": "text"} for name, region in regions.items()}
    return ResponseParser({"start_anchor_pattern": r"\A", "fields": fields}, prefix=already_written)
