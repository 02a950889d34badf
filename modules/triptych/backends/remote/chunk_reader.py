"""An upstream's streamed chunks as our events, with stop strings held back and trimmed as for a local model."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from triptych.streams.stream import Stream
from triptych.text.stops import StopFilter
from triptych.text.tool_calls import new_call_id
from triptych.types import (
    CallDelta,
    Finished,
    FinishReason,
    ReasoningDelta,
    TextDelta,
    TokenLogprob,
    ToolCall,
    ToolCalled,
    Usage,
)


@dataclass
class _RelayedChoice:
    stops: StopFilter
    logprobs: list[TokenLogprob] = field(default_factory=list)
    calls: dict[int, dict[str, str]] = field(default_factory=dict)
    finished: bool = False


class ChunkReader:
    def __init__(self, stream: Stream, choices: int, stops: tuple[str, ...]) -> None:
        self._stream = stream
        self._count = choices
        self._choices: dict[int, _RelayedChoice] = defaultdict(lambda: _RelayedChoice(StopFilter(stops)))
        self._usage: Usage | None = None
        self._pieces = 0
        self._finished = 0

    def read(self, chunk: dict[str, Any]) -> bool:
        """False once the upstream is only writing past a stop string that it was not told of."""
        if usage := chunk.get("usage"):
            self._usage = Usage(
                usage.get("prompt_tokens") or 0,
                usage.get("completion_tokens") or 0,
                (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0,
                (usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0,
            )
        for entry in chunk.get("choices") or ():
            index, delta = entry.get("index") or 0, entry.get("delta") or {}
            text = delta.get("content") or entry.get("text") or ""
            if not self._choices[index].finished:
                self._read_choice(index, entry, delta, text)
            elif _has_output(delta, text) and not entry.get("finish_reason") and self._finished == self._count:
                return False
        return True

    def close(self) -> None:
        """End the stream if every choice has ended. With no usage from upstream, pieces count as tokens."""
        if self._finished >= self._count:
            self._stream.finish(self._usage or Usage(completion_tokens=self._pieces), self._count)

    def _read_choice(self, index: int, entry: dict[str, Any], delta: dict[str, Any], text: str) -> None:
        choice, reasoning = self._choices[index], delta.get("reasoning_content") or delta.get("reasoning")
        if _has_output(delta, text):
            self._stream.stopwatch.note_token()
            self._pieces += 1
        if reasoning:
            self._stream.put(ReasoningDelta(index, reasoning))
        choice.logprobs += _logprobs(entry.get("logprobs") or {})
        self._write(index, choice.stops.feed(text))
        for piece in delta.get("tool_calls") or ():
            call = choice.calls.setdefault(piece.get("index") or 0, {"id": "", "name": "", "arguments": ""})
            function = piece.get("function") or {}
            call["id"], call["name"] = piece.get("id") or call["id"], function.get("name") or call["name"]
            call["arguments"] += function.get("arguments") or ""
        if choice.stops.stopped or entry.get("finish_reason"):
            self._finish(
                index, "length" if entry.get("finish_reason") == "length" and not choice.stops.stopped else "stop"
            )

    def _write(self, index: int, text: str, even_if_empty: bool = False) -> None:
        choice = self._choices[index]
        if text or even_if_empty:
            self._stream.put(TextDelta(index, text, tuple(choice.logprobs)))
            choice.logprobs.clear()

    def _finish(self, index: int, reason: FinishReason) -> None:
        choice = self._choices[index]
        self._write(index, choice.stops.flush(), even_if_empty=bool(choice.logprobs) and not choice.stops.stopped)
        for position, call in enumerate(choice.calls.values()):
            made = ToolCall(call["id"] or new_call_id(), call["name"], call["arguments"] or "{}")
            self._stream.put(CallDelta(index, position, made.id, made.name, made.arguments))
            self._stream.put(ToolCalled(index, position, made))
        self._stream.put(
            Finished(index, "tool_calls" if choice.calls and reason == "stop" else reason, choice.stops.found)
        )
        choice.finished = True
        self._finished += 1


def _has_output(delta: dict[str, Any], text: str) -> bool:
    return bool(text) or any(map(delta.get, ("reasoning_content", "reasoning", "tool_calls")))


def _logprobs(reported: dict[str, Any]) -> list[TokenLogprob]:
    def described(entry: dict[str, Any]) -> TokenLogprob:
        data = bytes(entry.get("bytes") or entry["token"].encode())
        return TokenLogprob(
            entry["token"], data, entry["logprob"], tuple(map(described, entry.get("top_logprobs") or ()))
        )

    entries = reported.get("content") or []
    tokens = reported.get("tokens") or ()  # the older form, of /v1/completions
    for token, logprob, top in zip(
        tokens, reported.get("token_logprobs") or (), reported.get("top_logprobs") or [None] * len(tokens), strict=True
    ):
        alternatives = [{"token": text, "logprob": value} for text, value in (top or {}).items()]
        entries.append({"token": token, "logprob": logprob, "top_logprobs": alternatives})
    return [described(entry) for entry in entries]
