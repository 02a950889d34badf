"""Tools, the choice among them, and the shape of an answer. Chat nests these one level deeper than Responses."""

import json
import re
from collections.abc import Mapping
from typing import Any

from triptych.requests.fields import Fields, refuse
from triptych.types import Tool, ToolUse

MAX_TOOLS = 256
MAX_SCHEMA_CHARACTERS = 1_000_000
TOOL_NAME = re.compile(r"[\w.:-]{1,128}", re.ASCII)
NO_PARAMETERS = {"type": "object", "properties": {}, "additionalProperties": False}


def read_tool_use(fields: Fields) -> ToolUse:
    tools = [_tool(each) for each in fields.children("tools", MAX_TOOLS)]
    names = [tool.name for tool in tools]
    if len(set(names)) < len(names):
        refuse("tools", "has two tools of one name")
    parallel = fields.flag("parallel_tool_calls") is not False

    def known_name(reference: Fields) -> str:
        if (name := _inner(reference, "function").required_text("name")) not in names:
            refuse("tool_choice", f"names {name[:128]!r}, which is not among the tools")
        return name

    if not isinstance(fields.get("tool_choice"), Mapping):
        mode = fields.choice("tool_choice", ["auto", "none", "required"])
    elif fields.child("tool_choice").choice("type", ["function", "allowed_tools"]) == "allowed_tools":
        subset = _inner(fields.child("tool_choice"), "allowed_tools")
        mode = subset.choice("mode", ["auto", "required"])
        allowed = {known_name(each) for each in subset.children("tools")}
        tools = [tool for tool in tools if tool.name in allowed]
    else:
        return ToolUse(tuple(tools), required=True, only=known_name(fields.child("tool_choice")), parallel=False)
    if mode == "required" and not tools:
        refuse("tool_choice", "requires a call, but there are no tools")
    return ToolUse() if mode == "none" else ToolUse(tuple(tools), required=mode == "required", parallel=parallel)


def read_schema(shape: Fields) -> Mapping[str, Any] | None:
    """The JSON Schema that a `response_format` or `text.format` asks for."""
    if not shape.values:
        return None
    shape.require("type")
    kind = shape.choice("type", ["text", "json_object", "json_schema"])
    if kind == "text":
        return None
    if kind == "json_object":
        return _bounded(shape.child("schema")) or {"type": "object"}
    described = _inner(shape, "json_schema")
    described.require("schema")
    return _bounded(described.child("schema"))


def _bounded(schema: Fields) -> Mapping[str, Any]:
    try:
        characters = len(json.dumps(schema.values))
    except TypeError as error:  # only from Python
        refuse(schema.path, f"is not JSON: {error}")
    if characters > MAX_SCHEMA_CHARACTERS:
        refuse(schema.path, f"is over the limit of {MAX_SCHEMA_CHARACTERS:,} characters")
    return schema.values


def _inner(fields: Fields, name: str) -> Fields:
    return fields if fields.get(name) is None else fields.child(name)


def _tool(fields: Fields) -> Tool:
    fields.choice("type", ["function"])
    function = _inner(fields, "function")
    if not TOOL_NAME.fullmatch(name := function.required_text("name")):
        refuse(function.param("name"), "may have only letters, digits and _ . : - and at most 128 of them")
    parameters = _bounded(function.child("parameters")) or NO_PARAMETERS
    if parameters.get("type", "object") != "object":
        refuse(function.param("parameters"), "must describe an object")
    return Tool(name, function.text("description") or "", parameters, bool(function.flag("strict")))
