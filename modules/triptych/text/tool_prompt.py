"""Writes tools, calls and results into ordinary messages, for templates that would drop them."""

import json
from dataclasses import replace
from typing import Any

from triptych.types import Message, Tool, ToolCall

INSTRUCTIONS = """You can call functions. These are the ones you have:
<tools>{tools}</tools>

When a function helps with the request, reply with only the call, in exactly this form:
<tool_call>
{{"name": "function_name", "arguments": {{"argument": "value"}}}}
</tool_call>
Its result will come back inside <tool_response> tags; then answer the user in plain words. \
If no function fits, just answer."""


def tool_schema(tool: Tool) -> dict[str, Any]:
    described = {"name": tool.name, "description": tool.description, "parameters": dict(tool.parameters)}
    return {"type": "function", "function": described}


def arguments_of(call: ToolCall) -> Any:
    try:
        return json.loads(call.arguments)
    except (ValueError, RecursionError):
        return call.arguments


def with_tools_as_text(messages: list[Message], tools: tuple[Tool, ...]) -> list[Message]:
    written: list[Message] = []
    for previous, message in zip([None, *messages], messages, strict=False):
        if message.role == "tool":
            earlier = written.pop().parts if previous and previous.role == "tool" else ()
            result = f"<tool_response>\n{message.text}\n</tool_response>"
            message = Message("user", (*earlier, result, *message.pictures))
        elif message.tool_calls:
            parts = (*(part for part in message.parts if part), *map(_call_as_text, message.tool_calls))
            message = replace(message, parts=parts, tool_calls=())
        written.append(message)
    if not tools:
        return written
    listed = json.dumps([tool_schema(tool) for tool in tools], ensure_ascii=False)
    system = written.pop(0).parts if written and written[0].role == "system" else ()
    return [Message("system", (*system, INSTRUCTIONS.format(tools=listed))), *written]


def _call_as_text(call: ToolCall) -> str:
    body = json.dumps({"name": call.name, "arguments": arguments_of(call)}, ensure_ascii=False)
    return f"<tool_call>\n{body}\n</tool_call>"
