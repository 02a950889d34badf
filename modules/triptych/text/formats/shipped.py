"""A tokenizer's `response_template`, as a format.

transformers' own parser for these gives a call only once it is whole, and a pattern cannot be written by a grammar.
So each pattern is reduced to one text that it matches. A field that cannot be reduced is left to probing.
"""

import json
import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from triptych.text.formats.reply_format import (
    AnswerFormat,
    CallFormat,
    LiteralArguments,
    ReasoningFormat,
    TaggedArguments,
)
from triptych.text.formats.stated import PYTHON

logger = logging.getLogger(__name__)

CLASS = r"\[(?:\\.|[^\]\\])*\]"
PIECE = re.compile(
    rf"(?:\(\?P?<(?P<slot>\w+)>(?:\\.|{CLASS}|[^()\\]|\([^()]*\))*\)|\((?:\?:)?(?P<group>(?:\\.|[^()\\])*)\)"
    rf"|(?P<atom>\\.|{CLASS}|.))(?P<times>[*+?]\??)?",
    re.DOTALL,
)
ESCAPES = {r"\s": " ", r"\n": "\n", r"\t": "\t", "^": "", "$": "", r"\A": "", r"\Z": "", r"\b": ""}


@dataclass(frozen=True)
class Shipped:
    reasoning: ReasoningFormat | None = None
    answer: AnswerFormat | None = None
    calls: CallFormat | None = None


def read_response_template(template: Any) -> Shipped:
    found: dict[str, Any] = {}
    fields = template.get("fields") if isinstance(template, Mapping) else None
    for name, field in fields.items() if isinstance(fields, Mapping) else ():
        try:
            start, end = _delimiter(field, "open"), _delimiter(field, "close")
            if name in ("reasoning_content", "thinking", "reasoning") and start.strip() and end.strip():
                found["reasoning"] = ReasoningFormat(start.strip(), end.strip())
            elif name == "content" and start.strip():
                found["answer"] = AnswerFormat(start.strip(), end.strip())
            elif name == "tool_calls":
                found["calls"] = _calls(field, start, end)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            logger.warning("The field '%s' of the model's response_template is not used: %s", name, error)
    return Shipped(**found)


def _calls(field: Mapping[str, Any], start: str, end: str) -> CallFormat:
    content, options = field.get("content"), field.get("content_args", {})
    function = field.get("transform", {}).get("function", "{content}")
    between = "" if field.get("repeats") else None
    if content == "python-call-list":
        return CallFormat("{name}", "", PYTHON, start=f"{start}[", between=", ", end=f"]{end}")
    if content == "xml-inline":
        # Where space may pad a value, models put it on a line of its own.
        pattern = re.sub(r"\\s\*(\(\?P<value>.*?\))\\s\*", r"\\n\1\\n", options["tag_pattern"])
        key_start, value_start, value_end = re.split(r"\{(?:key|value)\}", _example(pattern), maxsplit=2)
        tags = TaggedArguments(key_start, (("string", value_start),), value_end)
        return CallFormat(_named(start, function), end, tags, between=between)
    if content != "json":
        raise ValueError(f"calls written as '{content}' cannot be streamed")
    style = LiteralArguments(key_quote="" if options.get("unquoted_keys") else '"')
    if quotes := options.get("string_delims"):
        style = replace(style, assign=":", comma=",", quote=quotes[0][0], escapes=False)
    if isinstance(function, Mapping) and function["arguments"] == "{content}":
        return CallFormat(_named(start, function), end, style, between=between)
    name, arguments = (
        json.dumps(function[key].strip("{}").removeprefix("content.") if isinstance(function, Mapping) else key)
        for key in ("name", "arguments")
    )
    opening = f'{{{name}: "{{name}}", {arguments}: '
    if field.get("transform_each"):
        return CallFormat(opening, "}", style, start=f"{start}[", between=", ", end=f"]{end}")
    return CallFormat(start + opening, "}" + end, style, between=between)


def _named(start: str, function: Mapping[str, str]) -> str:
    if function["name"] not in start:
        raise ValueError("its opening does not name the tool")
    return re.sub(r"\{(\w+)\}", lambda slot: "{name}" if slot[0] == function["name"] else "{id}", start)


def _delimiter(field: Mapping[str, Any], side: str) -> str:
    literal = field.get(side) or _example(field.get(f"{side}_pattern", ""))
    return literal if isinstance(literal, str) else literal[0]


def _example(pattern: str) -> str:
    """The shortest text by the pattern's first alternatives, with {group} for each named group."""
    text = ""
    for piece in PIECE.finditer(pattern):
        atom = piece["atom"]
        if atom == "|":
            break
        if (piece["times"] or "+")[0] != "+":
            continue
        if piece["slot"]:
            text += f"{{{piece['slot']}}}"
        elif atom is None:
            text += "" if piece["group"].startswith("?") else _example(piece["group"])
        elif atom in ESCAPES:
            text += ESCAPES[atom]
        elif atom in (r"\d", r"\w"):
            text += "{index}" if atom == r"\d" else "{id}"
        elif re.fullmatch(r"\\\W|[^.()\[]", atom):
            text += atom[-1]
        else:
            raise ValueError(f"no one text stands for {pattern!r}")
    return text
