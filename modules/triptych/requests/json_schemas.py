"""The JSON Schemas in a request: a tool's parameters, and the shape of an answer."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, Field

from triptych.requests.body import Body
from triptych.requests.constraints import EMPTY_IS_UNSET, JsonObject, by_type, flat_or_under
from triptych.requests.refusals import fault

MAX_SCHEMA_CHARACTERS = 1_000_000


def as_json(value: Any, ensure_ascii: bool = True) -> str:
    try:
        return json.dumps(value, ensure_ascii=ensure_ascii)
    except TypeError as error:  # only from Python
        raise fault(f"is not JSON: {error}") from None


def _bounded(schema: Mapping[str, Any]) -> Mapping[str, Any]:
    if len(as_json(schema)) > MAX_SCHEMA_CHARACTERS:
        raise fault(f"is over the limit of {MAX_SCHEMA_CHARACTERS:,} characters")
    return schema


JsonSchema = Annotated[JsonObject, AfterValidator(_bounded)]


class TextFormat(Body):
    json_schema: ClassVar[None] = None


class ObjectFormat(Body):
    json_schema: Annotated[JsonSchema, AfterValidator(lambda schema: schema or {"type": "object"})] = Field(
        {"type": "object"}, alias="schema"
    )


class SchemaFormat(Body):
    json_schema: JsonSchema = Field(alias="schema")


# A `response_format` or `text.format`, read as the schema that it asks for.
AnswerSchema = Annotated[
    Annotated[
        Mapping[str, Any],
        by_type(text=TextFormat, json_object=ObjectFormat, json_schema=flat_or_under("json_schema", SchemaFormat)),
        AfterValidator(lambda shape: shape.json_schema),
    ]
    | None,
    EMPTY_IS_UNSET,
]
