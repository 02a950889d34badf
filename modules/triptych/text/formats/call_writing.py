"""Writes calls in a format, for a history whose template does not."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from triptych.text.formats.reply_format import CallFormat, LiteralArguments, TaggedArguments
from triptych.text.formats.schemas import type_of


def write_calls(calls: CallFormat, made: Sequence[tuple[str, str, Mapping[str, Any]]]) -> str:
    """`made`: the id, the tool's name and the arguments of each."""
    texts = []
    for index, (call_id, name, arguments) in enumerate(made):
        opening, closing = (
            text.replace("{index}", str(index)).replace("{name}", name).replace("{id}", call_id)
            for text in (calls.opening, calls.closing)
        )
        texts.append(opening + _write_arguments(calls.arguments, arguments) + closing)
    between = calls.end + calls.start if calls.between is None else calls.between
    return calls.start + between.join(texts) + calls.end


def write_literal(style: LiteralArguments, value: Any) -> str:
    """One argument's value."""
    if style.quote == '"' or (len(style.quote) == 1 and not isinstance(value, str)):
        return _json(value)
    if isinstance(value, str):
        if len(style.quote) == 1 and (style.quote in value or "\\" in value):
            return _json(value)
        return style.quote + value + style.quote
    if isinstance(value, list):
        return f"[{style.comma.join(write_literal(style, each) for each in value)}]"
    return f"{{{_members(style, value)}}}" if isinstance(value, dict) else _json(value)


def _write_arguments(style: LiteralArguments | TaggedArguments, arguments: Mapping[str, Any]) -> str:
    if isinstance(style, LiteralArguments):
        return _json(arguments) if style.is_json else style.brackets[0] + _members(style, arguments) + style.brackets[1]
    return style.separator.join(
        f"{style.key_start}{key}{style.value_start(type_of(value))}"
        f"{value if isinstance(value, str) else _json(value)}{style.value_end.replace('{key}', key)}"
        for key, value in arguments.items()
    )


def _members(style: LiteralArguments, members: Mapping[str, Any]) -> str:
    quote = style.key_quote
    return style.comma.join(f"{quote}{k}{quote}{style.assign}{write_literal(style, v)}" for k, v in members.items())


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
