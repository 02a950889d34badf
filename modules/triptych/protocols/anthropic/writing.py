"""Builds a message from our events, and the events that tell a client of each change."""

import re
from dataclasses import asdict
from typing import Any

from triptych.errors import ContextLengthError, TriptychError
from triptych.protocols.anthropic import signatures
from triptych.protocols.anthropic.reading import CreateMessage
from triptych.streams.stream import Heading
from triptych.types import CallDelta, Event, Finished, ReasoningDelta, Summary, TextDelta, ToolCalled, Usage
from triptych.web import wire

Json = dict[str, Any]
PING = wire.server_event({"type": "ping"}, named=True)
ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    408: "timeout_error",
    413: "request_too_large",
    429: "rate_limit_error",
}
OVERFLOW = re.compile(r"(\d+) tokens, but the model's maximum context length is (\d+)")


def error_body(error: TriptychError) -> Json:
    kind = ERROR_TYPES.get(error.status, "invalid_request_error" if error.status < 500 else "api_error")
    message = str(error)
    if error.code == ContextLengthError.default_code:
        # Agents compact their history on these words, and read from the figures how much has to go.
        figures = OVERFLOW.search(message)
        message = "prompt is too long: " + (f"{figures[1]} tokens > {figures[2]} maximum" if figures else message)
    # On this code, the client's tool runner and its threads go on by sending the whole history.
    details = {"details": {"error_code": "thread_unsupported_request"}} if error.param == "thread" else {}
    return {"type": "error", "error": {"type": kind, "message": message, **details}}


def error_event(error: TriptychError) -> bytes:
    return wire.server_event(error_body(error), named=True)


class MessageWriter:
    """Each method returns the events to send. `message` is what a client gets by adding them up."""

    def __init__(self, body: CreateMessage, heading: Heading) -> None:
        self._body, self._heading = body, heading
        self._blocks: list[Json] = []
        self._open: Json | None = None
        self._pieces: list[str] = []  # of the open block
        self._finished = Finished(0, "cancelled")
        self._omits_thinking = bool(body.thinking and body.thinking.display == "omitted")
        self._drops_thinking = bool(body.thinking and body.thinking.type == "disabled")  # some models cannot stop
        self.message: Json = {"id": wire.new_id("msg_"), "type": "message", "role": "assistant"}

    def begin(self) -> bytes:
        """How much of the prompt was cached is known only at the end."""
        self.message |= {
            "model": self._heading.model,
            "content": self._blocks,
            "stop_reason": None,
            "stop_sequence": None,
            "usage": _counts(Usage(self._heading.prompt_tokens)),
        }
        return self._event("message_start", message=self.message)

    def add(self, event: Event) -> bytes:
        match event:
            case ReasoningDelta() if event.text and not self._drops_thinking:
                started = self._extend({"type": "thinking", "thinking": "", "signature": ""}, event.text)
                return started + (b"" if self._omits_thinking else self._delta("thinking", thinking=event.text))
            case TextDelta() if event.text:
                return self._extend({"type": "text", "text": ""}, event.text) + self._delta("text", text=event.text)
            case CallDelta():
                block = {"type": "tool_use", "id": event.id, "name": event.name, "input": {}}
                return self._extend(block, event.arguments) + self._delta("input_json", partial_json=event.arguments)
            case ToolCalled():
                return self._close_block()
            case Finished():
                self._finished = event
                silent = event.reason != "length" and all(block["type"] == "thinking" for block in self._blocks)
                return (self._extend({"type": "text", "text": ""}, "") if silent else b"") + self._close_block()
            case Summary():
                stop, usage = self._stop(event.usage), _counts(event.usage)
                totals = {"usage": usage, "stats": asdict(event.stats), **wire.passages(self._heading)}
                self.message |= stop | totals
                return self._event("message_delta", delta=stop, **totals) + self._event("message_stop")
        return b""

    def _event(self, kind: str, **fields: Any) -> bytes:
        return wire.server_event({"type": kind, **fields}, named=True) if self._body.stream else b""

    def _block_event(self, kind: str, **fields: Any) -> bytes:
        return self._event(f"content_block_{kind}", index=len(self._blocks) - 1, **fields)

    def _delta(self, kind: str, **fields: str) -> bytes:
        return self._block_event("delta", delta={"type": f"{kind}_delta", **fields})

    def _extend(self, blank: Json, piece: str) -> bytes:
        events = b""
        if not self._open or self._open["type"] != blank["type"]:
            events = self._close_block()
            self._open, self._pieces = blank, []
            self._blocks.append(blank)
            events += self._block_event("start", content_block=blank)
        self._pieces.append(piece)
        return events

    def _close_block(self) -> bytes:
        block, self._open = self._open, None
        if not block:
            return b""
        text, signed = "".join(self._pieces), b""
        if block["type"] == "thinking":
            shown, omitted = ("", text) if self._omits_thinking else (text, "")
            block |= {"thinking": shown, "signature": signatures.sign(omitted)}
            signed = self._delta("signature", signature=block["signature"])
        else:
            block |= {"text": text} if block["type"] == "text" else {"input": wire.object_so_far(text)}
        return signed + self._block_event("stop")

    def _stop(self, usage: Usage) -> Json:
        reason, stop = self._finished.reason, self._finished.stop
        if reason == "stop" and stop in (self._body.stop_sequences or ()):
            return {"stop_reason": "stop_sequence", "stop_sequence": stop}
        is_full = usage.total_tokens == self._heading.context_length and usage.completion_tokens < self._body.max_tokens
        reasons = {"tool_calls": "tool_use", "length": "model_context_window_exceeded" if is_full else "max_tokens"}
        return {"stop_reason": reasons.get(reason, "end_turn"), "stop_sequence": None}


def _counts(usage: Usage) -> Json:
    """The three kinds of input add up to the prompt. Writing to the cache costs nothing, so it is not set apart."""
    return {
        "input_tokens": usage.prompt_tokens - usage.cached_tokens,
        "cache_read_input_tokens": usage.cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"thinking_tokens": usage.reasoning_tokens},
    }
