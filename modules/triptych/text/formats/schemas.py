"""What a tool's JSON Schema says of one value in its arguments. A schema may be malformed, and then says nothing."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any
from urllib.parse import unquote

MOST_BRANCHES = 256  # references may go in a circle
JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}


def type_of(value: Any) -> str:
    return JSON_TYPES.get(type(value), "null")


def referred_to(reference: Any, root: Mapping[str, Any]) -> Any:
    found: Any = root
    for step in str(reference).split("/")[1:]:
        step = unquote(step).replace("~1", "/").replace("~0", "~")
        if isinstance(found, list):
            found = {str(at): each for at, each in enumerate(found)}
        found = found.get(step) if isinstance(found, Mapping) else None
    return found


@dataclass(frozen=True)
class Expected:
    schemas: tuple[Any, ...]
    root: Mapping[str, Any]

    @cached_property
    def types(self) -> frozenset[str]:
        """Empty where the schema does not say."""
        found: list[Any] = []
        for schema in self._branches:
            declared = schema.get("type")
            found += declared if isinstance(declared, list) else [declared]
            found += map(type_of, [schema["const"]] if "const" in schema else _listed(schema.get("enum")))
            found += ["null"] if schema.get("nullable") and declared else []
        types = {each.lower() for each in found if isinstance(each, str)}
        return frozenset(types | {"integer"} if "number" in types else types)

    def allows(self, value: Any) -> bool:
        whole = isinstance(value, float) and value.is_integer()
        return not self.types or type_of(value) in self.types or (whole and "integer" in self.types)

    def member(self, key: str) -> Expected:
        named = [each["properties"].get(key) for each in self._branches if isinstance(each.get("properties"), Mapping)]
        others = [each.get("additionalProperties") for each in self._branches]
        return Expected(tuple(named if any(each is not None for each in named) else others), self.root)

    def item(self, index: int) -> Expected:
        items = [_listed(each.get("prefixItems"))[index : index + 1] or [each.get("items")] for each in self._branches]
        return Expected(tuple(each[0] for each in items), self.root)

    @cached_property
    def _branches(self) -> list[Mapping[str, Any]]:
        return list(islice(self._walk(), MOST_BRANCHES))

    def _walk(self) -> Iterator[Mapping[str, Any]]:
        waiting = list(self.schemas)
        for schema in waiting:
            if isinstance(schema, Mapping):
                yield schema
                waiting += [each for word in ("anyOf", "oneOf", "allOf") for each in _listed(schema.get(word))]
                waiting += [referred_to(schema["$ref"], self.root)] if "$ref" in schema else []


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
