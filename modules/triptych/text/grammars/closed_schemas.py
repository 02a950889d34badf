"""An answer has only the keys that its schema lists. Left open, a model writes others, or copies the schema out."""

import json
from collections.abc import Mapping
from typing import Any

NAMED, LISTED = ("properties", "$defs", "definitions"), ("items", "prefixItems", "anyOf", "oneOf")
# Beside `properties`, these may allow or demand other keys.
ABOUT_KEYS = {"additionalProperties", "patternProperties", "unevaluatedProperties", "minProperties"}
BRANCHING = {"anyOf", "oneOf", "$ref"}


def closed(schema: Mapping[str, Any]) -> Mapping[str, Any]:
    """Whatever fits it fits `schema`. One whose objects are put together from parts comes back as it is."""
    mixed: list[bool] = []

    def close(node: Any) -> Any:
        if isinstance(node, list | tuple):
            return list(map(close, node))
        if not isinstance(node, Mapping):
            return node
        result = {**node, **{key: close(node[key]) for key in LISTED if key in node}}
        for key in (key for key in NAMED if isinstance(node.get(key), Mapping)):
            result[key] = {name: close(each) for name, each in node[key].items()}
        listed, required = node.get("properties"), node.get("required", ())
        mixed.append(bool(listed or required or ABOUT_KEYS & node.keys()) and bool(BRANCHING & node.keys()))
        if listed and isinstance(listed, Mapping) and isinstance(required, list | tuple):
            lists_all = all(isinstance(name, str) and name in listed for name in required)
            result |= {"additionalProperties": False} if lists_all and not ABOUT_KEYS & node.keys() else {}
        return result

    result = close(schema)
    return schema if any(mixed) or '"allOf": ' in json.dumps(schema) else result
