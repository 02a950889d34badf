import pytest
from jsonschema import Draft202012Validator

from triptych.text.grammars.closed_schemas import closed

A = {"type": "object", "properties": {"a": {"type": "integer"}}}
B = {"type": "object", "properties": {"b": {"type": "integer"}}, "required": ["b"]}
BOTH = {"a": 1, "b": 2}


@pytest.mark.parametrize(
    ("schema", "around"),
    [
        (A, lambda value: value),
        ({"items": {"anyOf": [A, {"type": "null"}]}}, lambda value: [value]),
        ({"$defs": {"A": A}, "properties": {"items": {"$ref": "#/$defs/A"}}}, lambda value: {"items": value}),
    ],
)
def test_keys_that_are_not_listed_are_ruled_out(schema, around):
    fits = Draft202012Validator(closed(schema)).is_valid
    assert (fits(around({"a": 1})), fits(around(BOTH))) == (True, False)


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "object"},
        A | {"additionalProperties": True},
        A | {"required": ["b"]},
        A | {"anyOf": [B]},
        A | {"$ref": "#/$defs/B", "$defs": {"B": B}},
        {"allOf": [{"$ref": "#/$defs/A"}, B], "$defs": {"A": A}},
    ],
)
def test_keys_that_the_schema_allows_or_needs_stay(schema):
    assert Draft202012Validator(closed(schema)).is_valid(BOTH)
