"""What a caller asks a text to be, as the right side of one rule in llguidance's dialect of Lark."""

import json
from collections.abc import Mapping
from typing import Any

from llguidance import LLMatcher

from triptych.errors import InvalidRequestError
from triptych.text.schema_trial import require_safe
from triptych.types import Grammar, Tool

Shape = Mapping[str, Any] | Grammar  # a JSON Schema, or a grammar

# Left free, whitespace is where a small model gets lost for good.
JSON_STYLE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": ", "coerce_one_of": True}


def try_out(shape: Shape | None, tools: tuple[Tool, ...]) -> None:
    """Comes before all else here, since llguidance can take the whole process down with it."""
    require_safe([f"start: {_rule_of(each)}" for each in (shape or {}, *map(_closed_parameters, tools))])


def answer_rule(shape: Shape) -> str:
    _require_enforceable(shape, "response_format")
    return _rule_of(shape)


def arguments_schema(tool: Tool, param: str) -> dict[str, Any]:
    """As much of the tool's parameters as can be enforced, which for a strict tool must be all."""
    schema = _closed_parameters(tool)
    try:
        _require_enforceable(schema, param)
    except InvalidRequestError:
        if tool.strict:
            raise
        return {"type": "object"}
    return schema


def json_rule(schema: Mapping[str, Any]) -> str:
    return "%json " + json.dumps({**schema, "x-guidance": JSON_STYLE})


def _rule_of(shape: Shape) -> str:
    if isinstance(shape, Grammar):
        raise InvalidRequestError("Only a JSON Schema can be enforced.", param="response_format")
    return json_rule(shape)


def _require_enforceable(shape: Shape, param: str) -> None:
    failed, messages = LLMatcher.validate_grammar_with_warnings(f"start: {_rule_of(shape)}")
    if failed:
        cause = messages[0].splitlines()[0]
        raise InvalidRequestError(f"'{param}' has a schema that cannot be enforced: {cause}", param=param)


def _closed_parameters(tool: Tool) -> dict[str, Any]:
    schema = {"type": "object", **tool.parameters}
    if "properties" in schema:  # a model has no business inventing arguments
        schema.setdefault("additionalProperties", False)
    return schema
