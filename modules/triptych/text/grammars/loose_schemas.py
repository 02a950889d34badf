"""The part of a JSON Schema that can be enforced: the schema, less each keyword that stands in the way."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from triptych.text.formats.schemas import referred_to

Schema = dict[str, Any]

MAPS_OF_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
HOLDS_SCHEMAS = ("items", "prefixItems", "additionalItems", "additionalProperties", "anyOf", "oneOf", "allOf")
PROSE = ("description", "title", "default", "examples")


def loosened(schema: Schema, compiles: Callable[[Schema], bool]) -> Schema:
    """`compiles` is asked about one subschema at a time, with those inside it left open."""

    def loosen(node: Any) -> Any:
        if not isinstance(node, Mapping):
            return node if isinstance(node, bool) else True
        own = _own_keywords(node)
        dropped = set() if compiles(own) else _in_the_way(own, compiles)
        if "patternProperties" in dropped:  # or the keys that it allowed would be forbidden
            dropped.add("additionalProperties")
        if "$ref" in node and not _resolves(node["$ref"], schema):
            dropped.add("$ref")
        return {name: _with_each(name, value, loosen) for name, value in node.items() if name not in dropped}

    return loosen(schema)


def outline(schema: Schema, compiles: Callable[[Schema], bool]) -> Schema:
    """For a fault that lies between subschemas, such as a circle of references: whole properties are left open."""
    shared: Schema = {name: schema[name] for name in ("$defs", "definitions") if name in schema}
    properties = {
        name: each if compiles(shared | {"type": "object", "properties": {name: each}, "required": [name]}) else True
        for name, each in schema.get("properties", {}).items()
    }
    names: Schema = {name: schema[name] for name in ("required", "additionalProperties") if name in schema}
    result = {"type": "object", "properties": properties, **names, **shared}
    return result if compiles(result) else {"type": "object"}


def pieces(node: Any) -> Iterator[Schema]:
    """Every subschema's own keywords, and each pattern among them alone."""
    if isinstance(node, Mapping):
        yield (own := _own_keywords(node))
        yield from ({name: value} for name, value in own.items() if name in ("pattern", "patternProperties"))
        inner: list[Any] = []
        for name, value in node.items():
            _with_each(name, value, inner.append)
        for each in inner:
            yield from pieces(each)


def _in_the_way(keywords: Schema, compiles: Callable[[Schema], bool]) -> set[str]:
    kept: Schema = {}
    for name, value in keywords.items():
        if compiles(kept | {name: value}):
            kept[name] = value
    return keywords.keys() - kept.keys()


def _own_keywords(node: Mapping[str, Any]) -> Schema:
    """The type comes first, since it decides which of the others count."""
    names = sorted((name for name in node if name not in (*PROSE, "$ref")), key=lambda name: name != "type")
    return {name: _with_each(name, node[name], lambda inner: inner is not False) for name in names}


def _with_each(keyword: str, value: Any, change: Callable[[Any], Any]) -> Any:
    """The keyword's value, with every schema directly in it changed."""
    if keyword in MAPS_OF_SCHEMAS and isinstance(value, Mapping):
        return {name: change(each) for name, each in value.items()}
    if keyword in HOLDS_SCHEMAS:
        return [*map(change, value)] if isinstance(value, list | tuple) else change(value)
    return value


def _resolves(reference: Any, root: Any) -> bool:
    return (
        isinstance(reference, str) and reference.partition("/")[0] == "#" and referred_to(reference, root) is not None
    )
