"""Builds a response object from our events, and the numbered events that tell a client of each change."""

import itertools
import json
import time
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from triptych.errors import TriptychError
from triptych.protocols.openai import shapes
from triptych.protocols.openai.responses.toolbox import HOSTED, Toolbox
from triptych.streams.stream import Stream
from triptych.types import CallDelta, Event, Finished, ReasoningDelta, Summary, TextDelta, ToolCalled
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
ID_PREFIXES = {
    "message": "msg",
    "reasoning": "rs",
    "function_call": "fc",
    "custom_tool_call": "ctc",
    "tool_search_call": "tsc",
}


def response_of(item_id: str) -> str:
    """An item's id holds its response's, so a reference needs no index of items."""
    return f"resp_{item_id.partition('_')[2][:32]}"


class ResponseWriter:
    """Each method returns the events to send, encoded at once since the objects in them go on changing."""

    def __init__(self, values: Mapping[str, Any], toolbox: Toolbox, stream: Stream, streamed: bool) -> None:
        given = {name: value for name, value in values.items() if value is not None}
        tools = [{"type": "function", **(tool.get("function") or tool)} for tool in given.get("tools", ())]
        self.response: Json = {
            "id": wire.new_id("resp_"),
            "object": "response",
            "created_at": int(time.time()),
            "status": "in_progress",
            "model": stream.heading.model,
            "output": [],
            "tools": [tool for tool in tools if tool["type"] not in HOSTED],  # those that the model has
            **dict.fromkeys(("error", "incomplete_details", "usage")),
            **{name: given.get(name) for name in ECHOED},
            **{name: given.get(name, default) for name, default in ECHOED_OR.items()},
        }
        self._toolbox = toolbox
        self._stream = stream
        self._streamed = streamed
        self._numbers = itertools.count()
        self._open: Json | None = None
        self._arguments = ""  # of the open call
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
            case CallDelta():
                return self._extend_call(event)
            case ToolCalled():
                return self._close_item("completed" if _is_whole(event.call.arguments) else "incomplete")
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

    def _open_item(self, kind: str, **fields: Any) -> bytes:
        events, output = self._close_item(), self.response["output"]
        item_id = f"{ID_PREFIXES[kind]}_{self.response['id'].removeprefix('resp_')}{len(output)}"
        self._open = {"id": item_id, "type": kind, "status": "in_progress", **fields}
        output.append(self._open)
        return events + self._item_event("output_item.added", item=self._open)

    def _extend(self, kind: str, text: str, more: Json) -> bytes:
        events, part_type = b"", "output_text" if kind == "message" else "reasoning_text"
        if not self._open or self._open["type"] != kind:
            own: Json = {"role": "assistant"} if kind == "message" else {"summary": []}
            events = self._open_item(kind, content=[], **own)
            blank: Json = {"type": part_type, "text": ""}
            blank |= {"annotations": [], "logprobs": []} if kind == "message" else {}
            self.response["output"][-1]["content"].append(blank)
            events += self._item_event("content_part.added", content_index=0, part=blank)
        part = self.response["output"][-1]["content"][0]
        part["text"] += text
        part.get("logprobs", []).extend(more.get("logprobs", ()))
        return events + (self._item_event(f"{part_type}.delta", content_index=0, delta=text, **more) if text else b"")

    def _extend_call(self, delta: CallDelta) -> bytes:
        events = b""
        if not self._open or "call_id" not in self._open:
            offer = self._toolbox.offer_of(delta.name)
            named = {"name": offer.name} | ({"namespace": offer.namespace} if offer.namespace else {})
            fields: dict[str, Json] = {
                "function_call": {**named, "arguments": ""},
                "custom_tool_call": {**named, "input": ""},
                "tool_search_call": {"execution": "client", "arguments": {}},
            }
            events = self._open_item(offer.kind, call_id=delta.id, **fields[offer.kind])
            self._arguments = ""
        item = self.response["output"][-1]
        self._arguments += delta.arguments
        if item["type"] == "function_call":
            item["arguments"] = self._arguments
            return events + self._item_event("function_call_arguments.delta", delta=delta.arguments)
        if item["type"] == "tool_search_call":
            item["arguments"] = wire.object_so_far(self._arguments)
        elif more := str(wire.object_so_far(self._arguments).get("input", ""))[len(item["input"]) :]:
            item["input"] += more
            events += self._item_event("custom_tool_call_input.delta", delta=more)
        return events

    def _close_item(self, status: str = "completed") -> bytes:
        item, self._open, events = self._open, None, b""
        if not item:
            return b""
        item["status"] = status
        if item["type"] == "function_call":
            events = self._item_event("function_call_arguments.done", name=item["name"], arguments=item["arguments"])
        elif item["type"] == "custom_tool_call":
            events = self._item_event("custom_tool_call_input.done", input=item["input"])
        elif "content" in item:
            part = item["content"][0]
            done = {name: part[name] for name in ("text", "logprobs") if name in part}
            events = self._item_event(f"{part['type']}.done", content_index=0, **done)
            events += self._item_event("content_part.done", content_index=0, part=part)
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
            **wire.passages(self._stream.heading),
        }
        return self._event(status, response=self.response)


def _is_whole(arguments: str) -> bool:
    try:
        json.loads(arguments or "{}")
    except ValueError:
        return False
    return True
