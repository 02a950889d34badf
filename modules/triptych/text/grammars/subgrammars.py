"""What a caller asks a text to be, as the right side of one rule in llguidance's dialect of Lark."""

import json
from collections.abc import Mapping
from typing import Any

from llguidance import LLMatcher, regex_to_lark

from triptych.errors import InvalidRequestError
from triptych.text.grammars import gbnf, loose_schemas
from triptych.text.grammars.closed_schemas import closed
from triptych.text.grammars.schema_trial import require_safe
from triptych.types import Grammar, Tool

Shape = Mapping[str, Any] | Grammar  # a JSON Schema, or a grammar


def try_out(shape: Shape | None, tools: tuple[Tool, ...], param: str = "response_format", salt: str = "") -> None:
    """Comes before all else here, since llguidance can take the whole process down with it. `param` gave the shape."""
    if shape is not None:
        _require_enforceable(shape, param, salt)
    for index, tool in enumerate(tools):
        if tool.input_grammar:
            _require_enforceable(tool.input_grammar, f"tools[{index}]", salt)
    schemas = [*map(_closed_parameters, tools)]
    require_safe([*map(_alone, schemas)], salt)
    # Compiling ends at the first fault, so what lies behind it has not been tried yet.
    if faulty := [schema for schema in schemas if not _compiles(schema)]:
        require_safe([_alone(each) for schema in faulty for each in loose_schemas.pieces(schema)], salt)
        require_safe([_alone(loose_schemas.loosened(schema, _compiles)) for schema in faulty], salt)


def answer_rule(shape: Shape) -> str:
    """For a shape that has been tried out. It may span lines."""
    if not isinstance(shape, Grammar):
        return json_rule(closed(shape))
    if shape.syntax == "regex":
        return f"/{regex_to_lark(shape.definition, 'd')}/" if shape.definition else '""'
    return f"%lark {{\n{_alone(shape)}\n}}"


def arguments_schema(tool: Tool, param: str) -> dict[str, Any]:
    """As much of the tool's parameters as can be enforced, which for a strict tool must be all."""
    schema = _closed_parameters(tool)
    if not (fault := _fault(_alone(schema))):
        return schema
    if tool.strict:
        raise _refusal(schema, param, fault)
    loose = loose_schemas.loosened(schema, _compiles)
    return loose if _compiles(loose) else loose_schemas.outline(loose, _compiles)


def json_rule(schema: Mapping[str, Any], comma: str = ", ", colon: str = ": ") -> str:
    """Left free, whitespace is where a small model gets lost for good."""
    style = {"whitespace_flexible": False, "item_separator": comma, "key_separator": colon, "coerce_one_of": True}
    return "%json " + json.dumps({**schema, "x-guidance": style})


def _alone(shape: Shape) -> str:
    """As a whole grammar. A Lark grammar that compiles alone cannot close the braces that it is later put in."""
    if not isinstance(shape, Grammar):
        return f"start: {json_rule(shape)}"
    if shape.syntax != "regex":
        return gbnf.as_lark(shape.definition) if shape.syntax == "gbnf" else shape.definition
    return f"start: {answer_rule(shape)}"


def _require_enforceable(shape: Shape, param: str, salt: str) -> None:
    try:
        grammar = _alone(shape if isinstance(shape, Grammar) else closed(shape))
    except ValueError as error:
        raise _refusal(shape, param, str(error)) from None
    require_safe([grammar], salt, param)
    if fault := _fault(grammar):
        raise _refusal(shape, param, fault)


def _compiles(schema: Mapping[str, Any]) -> bool:
    return not _fault(_alone(schema))


def _fault(grammar: str) -> str:
    failed, messages = LLMatcher.validate_grammar_with_warnings(grammar)
    if not failed:
        return ""
    first, *rest = messages[0].splitlines()
    return " ".join([first[:300], *(line for line in rest if line.startswith("error: "))])  # a regex's cause comes last


def _refusal(shape: Shape, param: str, fault: str) -> InvalidRequestError:
    kind = "schema" if not isinstance(shape, Grammar) else "regex" if shape.syntax == "regex" else "grammar"
    return InvalidRequestError(f"'{param}' has a {kind} that cannot be enforced: {fault}", param=param)


def _closed_parameters(tool: Tool) -> dict[str, Any]:
    schema = {"type": "object", **tool.parameters}
    branches = json.dumps([{key: schema[key]} for key in ("anyOf", "oneOf", "allOf", "$ref") if key in schema])
    # A model has no business inventing arguments, but a branch may declare more.
    if "properties" in schema and '"properties"' not in branches and '"$ref"' not in branches:
        schema.setdefault("additionalProperties", False)
    return schema
