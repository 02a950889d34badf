"""Builds a response object from our events, and the numbered events that tell a client of each change."""

import itertools
import time
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from triptych.errors import TriptychError
from triptych.protocols.openai import shapes
from triptych.streams.stream import Stream
from triptych.types import Event, Finished, ReasoningDelta, Summary, TextDelta, ToolCall, ToolCalled
from triptych.web import wire

Json = dict[str, Any]
ECHOED = (
    *("instructions", "max_output_tokens", "max_tool_calls", "previous_response_id", "reasoning", "temperature"),
    *("top_p", "top_logprobs", "user", "safety_identifier", "prompt_cache_key"),
)
ECHOED_OR = {
    "metadata": {},
    "parallel_tool_calls": True,
    "store": True,
    "tool_choice": "auto",
    "truncation": "disabled",
    "text": {"format": {"type": "text"}},
}


class ResponseWriter:
    """Each method returns the events to send, encoded at once since the objects in them go on changing."""

    def __init__(self, values: Mapping[str, Any], stream: Stream, streamed: bool) -> None:
        given = {name: value for name, value in values.items() if value is not None}
        tools = [{"type": "function", **(tool.get("function") or tool)} for tool in given.get("tools", ())]
        self.response: Json = {
            "id": wire.new_id("resp_"),
            "object": "response",
            "created_at": int(time.time()),
            "status": "in_progress",
            "model": stream.heading.model,
            "output": [],
            "tools": tools,
            **dict.fromkeys(("error", "incomplete_details", "usage")),
            **{name: given.get(name) for name in ECHOED},
            **{name: given.get(name, default) for name, default in ECHOED_OR.items()},
        }
        self._stream = stream
        self._streamed = streamed
        self._numbers = itertools.count()
        self._open: Json | None = None
        self._cut_short = False

    def begin(self) -> bytes:
        self.response["model"] = self._stream.heading.model
        return self._event("created", response=self.response) + self._event("in_progress", response=self.response)

    def add(self, event: Event) -> bytes:
        match event:
            case ReasoningDelta():
                return self._extend("reasoning", event.text, {})
            case TextDelta():
                return self._extend(
                    "message", event.text, {"logprobs": list(map(shapes.logprob_entry, event.logprobs))}
                )
            case ToolCalled():
                return self._close_item() + self._call(event.call)
            case Finished():
                self._cut_short = event.reason == "length"
                silent = not self._cut_short and all(item["type"] == "reasoning" for item in self.response["output"])
                lead = self._extend("message", "", {}) if silent else b""
                return lead + self._close_item("incomplete" if self._cut_short else "completed")
            case Summary():
                return self._complete(event)
        return b""

    def fail(self, error: TriptychError) -> bytes:
        """A response's own error has a fixed set of codes. The event before it has the one that a refusal would."""
        code = "invalid_prompt" if error.status < 500 else "server_error"
        code = "rate_limit_exceeded" if error.status == 429 else code
        self.response |= {"status": "failed", "error": {"code": code, "message": str(error)}}
        closed = self._close_item("incomplete")
        notice = {
            "type": "error",
            "sequence_number": next(self._numbers),
            "code": (error.code or code) if error.status < 500 else code,
            "message": str(error),
            "param": error.param,
        }
        return closed + wire.server_event(notice, named=True) + self._event("failed", response=self.response)

    def _event(self, kind: str, **fields: Any) -> bytes:
        if not self._streamed:
            return b""
        return wire.server_event({"type": f"response.{kind}", "sequence_number": next(self._numbers), **fields}, True)

    def _item_event(self, kind: str, **fields: Any) -> bytes:
        index = len(self.response["output"]) - 1
        about = {} if "item" in fields else {"item_id": self.response["output"][index]["id"]}
        return self._event(kind, output_index=index, **about, **fields)

    def _add_item(self, item: Json) -> bytes:
        self.response["output"].append(item)
        return self._item_event("output_item.added", item=item)

    def _extend(self, kind: str, text: str, more: Json) -> bytes:
        events, part_type = b"", "output_text" if kind == "message" else "reasoning_text"
        if not self._open or self._open["type"] != kind:
            events = self._close_item()
            own: Json = {"role": "assistant"} if kind == "message" else {"summary": []}
            item_id = wire.new_id("msg_" if kind == "message" else "rs_")
            self._open = {"id": item_id, "type": kind, "status": "in_progress", "content": [], **own}
            events += self._add_item(self._open)
            blank: Json = {"annotations": [], "logprobs": []} if kind == "message" else {}
            self._open["content"].append({"type": part_type, "text": "", **blank})
            events += self._item_event("content_part.added", content_index=0, part=self._open["content"][0])
        part = self._open["content"][0]
        part["text"] += text
        part.get("logprobs", []).extend(more.get("logprobs", ()))
        return events + (self._item_event(f"{part_type}.delta", content_index=0, delta=text, **more) if text else b"")

    def _close_item(self, status: str = "completed") -> bytes:
        item, self._open = self._open, None
        if not item:
            return b""
        part, item["status"] = item["content"][0], status
        done = {name: part[name] for name in ("text", "logprobs") if name in part}
        return (
            self._item_event(f"{part['type']}.done", content_index=0, **done)
            + self._item_event("content_part.done", content_index=0, part=part)
            + self._item_event("output_item.done", item=item)
        )

    def _call(self, call: ToolCall) -> bytes:
        item = {"id": wire.new_id("fc_"), "type": "function_call", "call_id": call.id, "name": call.name}
        item |= {"arguments": "", "status": "in_progress"}
        events = self._add_item(item) + self._item_event("function_call_arguments.delta", delta=call.arguments)
        item |= {"arguments": call.arguments, "status": "completed"}
        events += self._item_event("function_call_arguments.done", name=call.name, arguments=call.arguments)
        return events + self._item_event("output_item.done", item=item)

    def _complete(self, summary: Summary) -> bytes:
        usage, status = summary.usage, "incomplete" if self._cut_short else "completed"
        self.response |= {
            "status": status,
            "model": self._stream.heading.model,
            "completed_at": None if self._cut_short else int(time.time()),
            "incomplete_details": {"reason": "max_output_tokens"} if self._cut_short else None,
            "usage": {
                "input_tokens": usage.prompt_tokens,
                "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
                "output_tokens": usage.completion_tokens,
                "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
                "total_tokens": usage.total_tokens,
            },
            "stats": asdict(summary.stats),
        }
        return self._event(status, response=self.response)
