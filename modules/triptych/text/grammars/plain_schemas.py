"""A JSON Schema as alternatives of one type each, for arguments that are not written as JSON."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from llguidance import regex_to_lark

from triptych.text.formats.schemas import referred_to, type_of

Schema = dict[str, Any]

MOST_STEPS = 32  # through references and unions, which may go in a circle
ESCAPE_OR_CLASS = r"\\.|\[(?:\\.|[^\]\\])*\]"
DATE = (
    r"[0-9]{4}-(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31|02-29)"
)
TIME = r"(?:[01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](?:\.[0-9]{1,9})?(?:Z|[+-](?:[01][0-9]|2[0-3]):[0-5][0-9])"
BYTE = "(?:25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
LABEL = "[A-Za-z0-9](?:[A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
FORMATS = {  # llguidance has its own, but only for a string in JSON's quotes
    "date": DATE,
    "time": TIME,
    "date-time": f"{DATE}T{TIME}",
    "duration": r"P(?:[0-9]+[YMWD]|(?:[0-9]+D)?T(?:[0-9]+H(?:[0-9]+M)?|[0-9]+M(?:[0-9]+S)?|[0-9]+S))",
    "uuid": "[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}",
    "ipv4": rf"{BYTE}(?:\.{BYTE}){{3}}",
    "ipv6": "{0}(?::{0}){{7}}|(?:{0}(?::{0}){{0,3}})?::(?:{0}(?::{0}){{0,2}})?".format("[0-9a-fA-F]{1,4}"),
    "hostname": rf"{LABEL}(?:\.{LABEL})*",
    "email": rf"[A-Za-z0-9_%+-]+(?:\.[A-Za-z0-9_%+-]+)*@{LABEL}(?:\.{LABEL})+",
    "uri": r"[A-Za-z][A-Za-z0-9+.-]*:(?:[A-Za-z0-9._~:/?#@!$&()*+,;=-]|%[0-9a-fA-F]{2})+",
}


def alternatives(schema: Any, root: Schema, steps: int = 0) -> Iterator[Schema]:
    """Each has one `type` and may have a `const`. One with no type allows anything."""
    if schema is False or steps > MOST_STEPS:
        return
    rest = dict(schema) if isinstance(schema, Mapping) else {}
    parts = [referred_to(rest.pop("$ref"), root)] if "$ref" in rest else []
    parts += [{"anyOf": rest.pop("oneOf")}] if "oneOf" in rest else []
    if parts := parts + rest.pop("allOf", []):
        for first in alternatives(parts[0], root, steps + 1):
            yield from alternatives(_both(first, rest) | {"allOf": parts[1:]}, root, steps + 1)
    elif "anyOf" in rest:
        for choice in rest.pop("anyOf"):
            yield from alternatives({**rest, "allOf": [choice]}, root, steps + 1)
    elif "const" in rest or "enum" in rest:
        for value in [rest["const"]] if "const" in rest else rest["enum"]:
            if _common_types(type_of(value), rest.get("type")):
                yield {"type": type_of(value), "const": value}
    elif "type" in rest:
        yield from ({**rest, "type": each} for each in _common_types(rest["type"], None))
    else:
        yield rest


def standing_alone(schema: Schema, root: Schema) -> Schema:
    """A part of `root` whose references still lead where they did."""
    if '"$ref"' not in json.dumps(schema):
        return schema
    whole = {key: value for key, value in root.items() if key not in ("$id", "$schema")}
    return json.loads(json.dumps({**schema, "$defs": {"root": whole}}).replace('"$ref": "#', '"$ref": "#/$defs/root'))


def text_terminal(schema: Schema) -> str:
    """For a string with no quotes or escapes."""
    bounds = f"{{{int(schema.get('minLength', 0))},{int(schema['maxLength']) if 'maxLength' in schema else ''}}}"
    patterns = [f"(?s:.{bounds})", *([FORMATS[schema["format"]]] if schema.get("format") in FORMATS else [])]
    if pattern := schema.get("pattern"):
        patterns.append("|".join(map(_matching_whole, _branches(pattern))))
    return " & ".join(f"/{regex_to_lark(each, 'dw')}/" for each in patterns)


def _branches(pattern: str) -> Iterator[str]:
    depth = start = 0
    for piece in re.finditer(f"{ESCAPE_OR_CLASS}|[()|]", pattern):
        depth += {"(": 1, ")": -1}.get(piece[0], 0)
        if piece[0] == "|" and not depth:
            yield pattern[start : piece.start()]
            start = piece.end()
    yield pattern[start:]


def _matching_whole(pattern: str) -> str:
    """A schema's pattern may match anywhere that its anchors allow."""
    before, after = ("" if re.search(anchor, pattern) else "(?s:.*)" for anchor in (r"^\(*\^", r"(?<!\\)\$\)*$"))
    bare = re.sub(f"({ESCAPE_OR_CLASS})|[$^]", lambda piece: piece[1] or "", pattern)
    return f"{before}(?:{bare}){after}"


def _both(first: Schema, second: Schema) -> Schema:
    both = first | second
    for key in first.keys() & second.keys():
        one, other = first[key], second[key]
        if key == "properties":
            both[key] = other | one | {name: {"allOf": [one[name], other[name]]} for name in one.keys() & other.keys()}
        elif key == "required":
            both[key] = [*one, *other]
        elif key == "type":
            both[key] = _common_types(one, other)
        elif key == "items":
            both[key] = {"allOf": [one, other]}
        elif re.match("(?i)(exclusive)?(min|max)", key):
            both[key] = (max if "min" in key.lower() else min)(one, other)
    return both


def _common_types(one: str | list[str], other: str | list[str] | None) -> list[str]:
    ones, others = ([each] if isinstance(each, str) else each for each in (one, one if other is None else other))
    ones, others = ([*types, "integer"] if "number" in types else types for types in (ones, others))
    common = [each for each in dict.fromkeys(ones) if each in others]
    return [each for each in common if each != "integer" or "number" not in common]
