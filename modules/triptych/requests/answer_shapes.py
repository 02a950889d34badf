"""Every way to ask what shape an answer has: OpenAI's, vLLM's, SGLang's and llama.cpp's."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from triptych.errors import InvalidRequestError
from triptych.requests.body import Body, as_mapping
from triptych.requests.constraints import ONE_PARAM, Array, Refused, Unsupported
from triptych.requests.json_limits import load_json
from triptych.requests.json_schemas import AnswerSchema, JsonSchema
from triptych.requests.refusals import fault
from triptych.types import Grammar

MAX_GRAMMAR_CHARACTERS = 100_000
GBNF_RULE = re.compile(r"^[ \t]*[\w-]+[ \t]*::=", re.MULTILINE)


def _bounded(text: str) -> str:
    if len(text) > MAX_GRAMMAR_CHARACTERS:
        raise fault(f"is over the limit of {MAX_GRAMMAR_CHARACTERS:,} characters")
    return text


def _parsed(value: Any, info: ValidationInfo[Any]) -> Any:
    try:
        return load_json(value, info.context, "is text that") if isinstance(value, str) else value
    except InvalidRequestError as error:
        raise fault(str(error).rstrip(".")) from None


def _one_of(choices: tuple[str, ...]) -> Grammar:
    if not choices:
        raise fault("must hold at least one choice")
    _bounded("|".join(choices))
    return Grammar.one_of(choices)


def _lark_or_gbnf(text: str) -> Grammar | None:
    return Grammar("gbnf" if GBNF_RULE.search(text) else "lark", text) if text.strip() else None


GrammarText = Annotated[str, AfterValidator(_bounded)]
_Schema = Annotated[JsonSchema, BeforeValidator(_parsed, json_schema_input_type=dict[str, Any] | str)]
_Choices = Annotated[tuple[str, ...], Array(MAX_GRAMMAR_CHARACTERS), ONE_PARAM, AfterValidator(_one_of)]
_Regex = Annotated[GrammarText, AfterValidator(lambda text: Grammar("regex", text) if text else None)]
_Grammar = Annotated[GrammarText, AfterValidator(_lark_or_gbnf)]
_Whitespace = Annotated[None, Unsupported(hint="JSON is written on one line")]


class StructuredOutputs(Body):
    structural_tag: Refused = None
    whitespace_pattern: _Whitespace = None
    disable_additional_properties: Annotated[None, Unsupported((False,), hint="say so in the schema")] = None
    disable_any_whitespace: bool = True  # which it always is
    schema_: _Schema | None = Field(None, alias="json")
    json_object: bool = False
    choice: _Choices | None = None
    regex: _Regex | None = None
    grammar: _Grammar | None = None

    def shapes(self) -> dict[str, Any]:
        any_object = {"type": "object"} if self.json_object else None
        grammars = {"choice": self.choice, "regex": self.regex, "grammar": self.grammar}
        return {"json": self.schema_, "json_object": any_object, **grammars}


class ShapeOptions(Body):
    response_format: AnswerSchema = None
    json_schema: Annotated[_Schema, AfterValidator(lambda schema: schema or {"type": "object"})] | None = None
    grammar: _Grammar | None = None
    regex: _Regex | None = None
    ebnf: _Grammar | None = None
    guided_json: _Schema | None = None
    guided_choice: _Choices | None = None
    guided_regex: _Regex | None = None
    guided_grammar: _Grammar | None = None
    structured_outputs: StructuredOutputs | None = None

    @field_validator("structured_outputs", mode="before")
    @classmethod
    def _all_known(cls, value: Any) -> Any:
        """A misspelt key would leave the answer free."""
        StructuredOutputs.refuse_unknown(as_mapping(value), path="structured_outputs")
        return value

    def shape(self) -> dict[str, Any]:
        """As the fields of a request."""
        for param, shape in self._shapes().items():
            return {"grammar" if isinstance(shape, Grammar) else "schema": shape, "shape_param": param}
        return {}

    def _shapes(self) -> dict[str, Mapping[str, Any] | Grammar]:
        given = {name: getattr(self, name) for name in ShapeOptions.model_fields}
        if structured := given.pop("structured_outputs"):
            given |= {f"structured_outputs.{name}": shape for name, shape in structured.shapes().items()}
        if given["response_format"] == {"type": "object"} and (given["json_schema"] or given["guided_json"]):
            del given["response_format"]  # JSON mode, with its schema beside it
        return {param: shape for param, shape in given.items() if shape is not None}

    @model_validator(mode="after")
    def _one_shape(self) -> Self:
        shapes = self._shapes()
        first = next(iter(shapes), "")
        for param, shape in shapes.items():
            if shape != shapes[first]:
                raise fault(f"cannot be combined with {first}", param)
        return self
