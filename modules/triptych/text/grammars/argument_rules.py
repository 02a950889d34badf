"""The rules that hold one tool's arguments to its schema, in the syntax of the model's calls."""

import json
from collections.abc import Callable, Iterator
from typing import Any

from triptych.errors import InvalidRequestError
from triptych.text.formats.reply_format import LiteralArguments, TaggedArguments
from triptych.text.grammars.json_strings import within_json
from triptych.text.grammars.lark_rules import LarkRules, quoted
from triptych.text.grammars.plain_schemas import Schema, alternatives, standing_alone, text_terminal
from triptych.text.grammars.subgrammars import answer_rule, arguments_schema, json_rule, try_out
from triptych.types import Grammar, Tool

ANY_KEY = "/[A-Za-z_][A-Za-z0-9_-]{0,63}/"
ANY_VALUE: Schema = {"type": ["string", "number", "boolean", "null", "array", "object"]}
CONSTANTS: dict[str, list[Any]] = {"boolean": [True, False], "null": [None]}
PYTHON_WORDS = {"true": "True", "false": "False", "null": "None"}
ONLY_IN_JSON = {"patternProperties", "propertyNames", "minProperties", "maxProperties", "dependentRequired"}

Member = Callable[[str | None, Any], str]  # the rule for a key, or for any key, with a value of that schema


class ArgumentRules:
    def __init__(self, rules: LarkRules, tool: Tool, param: str) -> None:
        self._rules, self._tool, self._param = rules, tool, param
        self._root = arguments_schema(tool, param)

    def of(self, style: LiteralArguments | TaggedArguments) -> str:
        if isinstance(style, LiteralArguments) and style.is_json and not self._tool.input_grammar:
            return self._rules.rule(json_rule(self._root, style.comma, style.assign))
        try:
            choices = [self._arguments(style, schema) for schema in self._alternatives(self._root)]
        except RecursionError:
            raise self._refusal("it is nested too deeply") from None
        return self._rules.rule(" | ".join(choices))

    def _arguments(self, style: LiteralArguments | TaggedArguments, schema: Schema) -> str:
        if self._tool.strict and (keywords := ONLY_IN_JSON & schema.keys()):
            raise self._refusal(f"this model's calls are not JSON, which '{min(keywords)}' needs")
        if isinstance(style, TaggedArguments):
            return self._members(schema, style, style.separator, lambda key, each: self._tagged(style, key, each))
        members = self._members(schema, style, style.comma, lambda key, each: self._pair(style, key, each, top=True))
        return f"{quoted(style.brackets[0])} {members} {quoted(style.brackets[1])}"

    def _members(self, schema: Schema, style: LiteralArguments | TaggedArguments, comma: str, member: Member) -> str:
        required, others = dict.fromkeys(schema.get("required", ())), schema.get("additionalProperties", True)
        properties = schema.get("properties", {})
        properties = properties | {key: others for key in required if key not in properties}
        comma = self._rules.literal(comma)
        if not properties:  # beside named keys, a free one could spell them again with any value
            is_open = schema.get("additionalProperties", "properties" not in schema) is not False
            free = member(None, others) if is_open else ""
            return free and f"({free} ({comma} {free})*)?"
        keys = sorted(properties, key=str.lower) if style.sorts_keys else properties
        members = [(rule, key in required) for key in keys if (rule := member(key, properties[key]))]
        later = [f"({comma} {rule}){'' if needed else '?'}" for rule, needed in members]
        choices = []
        for at, (rule, needed) in enumerate(members):  # whichever comes first has no comma
            choices.append(" ".join([rule, *later[at + 1 :]]))
            self._rules.spend(len(choices[-1]))
            if needed:
                return f"({' | '.join(choices)})"
        return f"({' | '.join(choices)})?" if choices else ""

    def _tagged(self, style: TaggedArguments, key: str | None, schema: Any) -> str:
        rules, end = self._rules, style.value_end.replace("{key}", key or "{id}")
        choices = []
        for each in self._alternatives(schema):
            json_type = each.get("type", "string")
            start = self._keyed(style.key_start, key, style.value_start(json_type))
            if key == "input" and self._tool.input_grammar:
                value = self._bound_text(self._tool.input_grammar, end)
            elif json_type == "string":
                value = rules.enclosed(self._text(each), end, quoted(end.strip() or end))
            else:
                value = f"{self._json(each)} {rules.literal(end)}"
            choices.append(f"{start} {value}")
        return rules.rule(" | ".join(choices)) if choices else ""

    def _pair(self, style: LiteralArguments, key: str | None, schema: Any, top: bool) -> str:
        grammar = self._tool.input_grammar if top and key == "input" else None
        if grammar and (len(style.quote) > 1 or not style.escapes):
            value = f"{self._rules.literal(style.quote)} {self._bound_text(grammar, style.quote)}"
        elif grammar:
            value = self._escaped(grammar)
        elif not (value := self._value(style, schema, top)):
            return ""
        if top or style.brackets == "{}":
            return self._rules.rule(f"{self._keyed(style.key_quote, key, style.key_quote + style.assign)} {value}")
        keys = " | ".join(self._keyed(quote, key, f"{quote}: ") for quote in "\"'")  # of a Python dict
        return self._rules.rule(f"({keys}) {value}")

    def _value(self, style: LiteralArguments, schema: Any, top: bool = False) -> str:
        """Empty if nothing fits."""
        choices = [typed for each in self._alternatives(schema) for typed in self._alternatives(ANY_VALUE | each)]
        key = json.dumps([self._param, top, schema])
        expand = lambda: " | ".join(self._literal(style, each, top) for each in choices)  # noqa: E731
        return self._rules.named(key, expand) if choices else ""

    def _literal(self, style: LiteralArguments, schema: Schema, top: bool) -> str:
        rules, comma = self._rules, quoted(style.comma)
        if schema["type"] == "string":
            return self._string(style, schema, top)
        if "const" in schema or "prefixItems" in schema or ONLY_IN_JSON & schema.keys():
            return self._json(schema)  # which the parser reads in every dialect
        if schema["type"] == "object":
            members = self._members(schema, style, style.comma, lambda key, each: self._pair(style, key, each, False))
            return f'"{{" {members} "}}"'
        if schema["type"] != "array":
            return self._json(schema)
        least, most = int(schema.get("minItems", 0)), schema.get("maxItems")
        if most == 0 or not (item := self._value(style, schema.get("items"))):
            return '"[]"'
        more = f"({comma} {item}){{{max(least - 1, 0)},{'' if most is None else int(most) - 1}}}" if most != 1 else ""
        return f'"[" {rules.rule(f"{item} {more}")}{"" if least else "?"} "]"'

    def _string(self, style: LiteralArguments, schema: Schema, top: bool) -> str:
        rules, quote = self._rules, style.quote
        raw = len(quote) > 1 or (top and not style.escapes)
        if quote == '"' and not raw and (top or style.brackets == "{}"):
            return self._json(schema)
        quote = quote if raw else "'"
        never = quoted(quote) if len(quote) > 1 else f"/{quote}\\s*[,)]/" if raw else f"/[{quote}\\\\]/"
        own = f"{rules.literal(quote)} {rules.enclosed(self._text(schema), quote, never)}"
        return f"{own} | {self._json(schema)}" if quote == "'" else own

    def _text(self, schema: Schema) -> str:
        return (quoted(schema["const"]) or '""') if "const" in schema else text_terminal(schema)

    def _json(self, schema: Schema) -> str:
        """Templates print a bare constant as Python does, and so their models do."""
        values = [schema["const"]] if "const" in schema else CONSTANTS.get(schema["type"], [])
        words = [word for word in map(json.dumps, values) if word in PYTHON_WORDS]
        if words:
            return f"({' | '.join(quoted(each) for word in words for each in (word, PYTHON_WORDS[word]))})"
        return self._rules.rule(json_rule(standing_alone(schema, self._root)))

    def _keyed(self, before: str, key: str | None, after: str) -> str:
        literal = self._rules.literal
        return f"{literal(before)} {ANY_KEY} {literal(after)}" if key is None else literal(before + key + after)

    def _bound_text(self, grammar: Grammar, end: str) -> str:
        if grammar.syntax == "regex" and len(end) > 1:
            return self._rules.enclosed(answer_rule(grammar), end, quoted(end.strip() or end))
        return f"{self._rules.rule(answer_rule(grammar))} {self._rules.literal(end)}"

    def _escaped(self, grammar: Grammar) -> str:
        try:
            escaped = within_json(grammar)
        except ValueError as error:
            raise self._refusal(str(error)) from None
        try_out(escaped, (), self._param)
        return f'"\\"" {self._rules.rule(answer_rule(escaped))} "\\""'

    def _alternatives(self, schema: Any) -> Iterator[Schema]:
        for each in alternatives(schema, self._root):
            self._rules.spend(100)
            yield each

    def _refusal(self, cause: str) -> InvalidRequestError:
        return InvalidRequestError(f"'{self._param}' cannot be enforced: {cause}.", param=self._param)
