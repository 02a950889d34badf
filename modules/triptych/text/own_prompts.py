"""Our own words in a prompt, for what a template has no place for: tools, documents and the answer's schema."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from triptych.text.formats.call_writing import write_calls
from triptych.text.formats.reply_format import CallFormat
from triptych.types import Tool

TOOLS = """You can call functions. These are the ones you have:
<tools>{tools}</tools>

When a function helps with the request, reply with only the call, in exactly this form:
{example}
Its result will come back{tagged}; then answer the user in plain words. If no function fits, just answer."""
RESULT = "<tool_response>\n{}\n</tool_response>"
SCHEMA = "Once you need no more function calls, give your final answer as only JSON that fits this schema:\n{}"
DOCUMENTS = "Answer from these documents:\n<documents>\n{}\n</documents>"


def tool_schema(tool: Tool) -> dict[str, Any]:
    described = {"name": tool.name, "description": tool.description, "parameters": dict(tool.parameters)}
    return {"type": "function", "function": described}


def describe_tools(tools: list[dict[str, Any]], calls: CallFormat, tagged_results: bool) -> str:
    return TOOLS.format(
        tools=json.dumps(tools, ensure_ascii=False),
        example=write_calls(calls, [("a1b2c3d4e", "function_name", {"argument": "value"})]),
        tagged=" inside <tool_response> tags" if tagged_results else "",
    )


def describe_schema(schema: Mapping[str, Any]) -> str:
    return SCHEMA.format(json.dumps(schema, ensure_ascii=False))


def describe_documents(documents: Sequence[Mapping[str, str]]) -> str:
    blocks = ("\n".join(f"{key}: {value}" for key, value in document.items()) for document in documents)
    return DOCUMENTS.format("\n\n".join(blocks))
