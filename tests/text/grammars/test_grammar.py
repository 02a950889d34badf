"""Whatever a grammar allows reads back as what was asked for, in every way to write a call."""

import json

import jsonschema
import numpy as np
import pytest

from tests.support.formats import MADE_UP, accepts, babble, split, template_of
from triptych.errors import InvalidRequestError
from triptych.text.formats.call_writing import write_calls
from triptych.text.grammars.grammar import GrammarWriter
from triptych.types import Grammar, Tool, ToolUse

NODE = {"type": "object", "properties": {"next": {"$ref": "#/$defs/node"}}, "additionalProperties": False}
PROPERTIES = {
    "kind": {"enum": ["12", 3, None]},
    "code": {"type": "string", "pattern": "^[0-9]{2}$"},
    "day": {"type": "string", "format": "date"},
    "size": {"allOf": [{"type": "integer", "minimum": 3}, {"maximum": 5}]},
    "tags": {"type": "array", "items": {"type": "string", "maxLength": 3}, "minItems": 1, "maxItems": 2},
    "tree": {"$ref": "#/$defs/node"},
}
SCHEMA = {"type": "object", "properties": PROPERTIES, "required": ["code", "tags"], "$defs": {"node": NODE}}
SMALL = {"type": "object", "properties": {"x": {"enum": [1, 2]}}, "required": ["x"], "additionalProperties": False}
PATCH = r"""start: "*** Begin" LF line+ "*** End" LF?
line: "+" /(.*)/ LF  // a "comment"
%import common.LF"""
NESTED = '?start: "(" (WORD | start)+ ")" -> group\nWORD: /"[a-z]"/'
SYNTAXES = ["json", "tags", "python", "unmarked-python", "own-quotes"]


def constrained(name, use, shape=None, control=True):
    template = template_of(name, control)
    writer = GrammarWriter(template._vocabulary, template.reply_format)
    return template, writer.constraint(shape, use, (2,), may_reason=shape is not None)


@pytest.mark.parametrize("name", [*MADE_UP, "openai-gpt-oss-120b"])
def test_a_named_tool_is_called_within_its_schema(name):
    tools = (Tool("a", "", SMALL), Tool("b", "", SCHEMA, strict=True))
    template, constraint = constrained(name, ToolUse(tools, required=True, only="b", parallel=False))
    for seed in range(4):
        _, text, [(called, arguments)] = split(babble(template, constraint.copy(), seed), template.reply_format, tools)
        assert (text, called) == ("", "b")
        jsonschema.validate(arguments, SCHEMA)


@pytest.mark.parametrize("control", [True, False], ids=["tokens", "spelled"])
@pytest.mark.parametrize("name", [*SYNTAXES, "unmarked"])
def test_a_strict_tool_binds_its_call_but_leaves_the_choice_free(name, control):
    template, constraint = constrained(name, ToolUse((Tool("a", "", SMALL, strict=True),)), control=control)
    good, bad = (write_calls(template.reply_format.calls, [("id", "a", {"x": x})]) for x in (1, 3))
    replies = {"No need.": True, "[1] or {2}": True, good: True, bad: False}
    if "unmarked" not in name:
        replies |= {f"On it. {good}": True, f"On it. {bad}": False}
    assert {reply: accepts(template, constraint.copy(), reply) for reply in replies} == replies


@pytest.mark.parametrize("name", ["json", "ibm-granite-granite-3.3-2B-Instruct", "openai-gpt-oss-120b"])
def test_a_schema_binds_the_answer_and_not_the_reasoning(name):
    template, constraint = constrained(name, ToolUse(), SMALL)
    marks = template.reply_format.reasoning
    start = f"{marks.start}Any {{words}} at all.{marks.padding}{marks.end}"
    for seed in range(3):
        reasoning, text, _ = split(babble(template, constraint.copy(), seed, start), template.reply_format, ())
        assert reasoning == "Any {words} at all."
        jsonschema.validate(json.loads(text), SMALL)


@pytest.mark.parametrize("control", [True, False], ids=["tokens", "spelled"])
@pytest.mark.parametrize("name", SYNTAXES)
@pytest.mark.parametrize(
    ("grammar", "good", "bad"),
    [
        (Grammar("lark", PATCH), '*** Begin\n+print("a\tb")\n+\n*** End\n', "*** Begin\nprint\n*** End"),
        (Grammar("lark", PATCH), "*** Begin\n+a\n*** End", "*** Begin\n+a\nb\n*** End"),
        (Grammar("lark", NESTED), '("a"("b"))', '("a"'),
        (Grammar("regex", r'say "[^"]+"\s\d'), 'say "hi\nthere" 1', 'say "hi" there'),
    ],
    ids=["lark", "short-lark", "recursive-lark", "regex"],
)
def test_an_input_grammar_binds_the_text_and_not_its_escapes(name, grammar, good, bad, control):
    parameters = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}
    tools = (Tool("a", "", parameters, input_grammar=grammar),)
    template, constraint = constrained(name, ToolUse(tools), control=control)
    right, wrong = (write_calls(template.reply_format.calls, [("id", "a", {"input": text})]) for text in (good, bad))
    assert accepts(template, constraint.copy(), right)
    assert not accepts(template, constraint, wrong)
    assert split(right, template.reply_format, tools)[2] == [("a", {"input": good})]


@pytest.mark.parametrize("name", SYNTAXES)
def test_a_tool_that_names_no_arguments_takes_any(name):
    template, constraint = constrained(name, ToolUse((Tool("a", "", {"type": "object"}),), required=True))
    assert accepts(template, constraint, write_calls(template.reply_format.calls, [("id", "a", {"p": "x", "q": "y"})]))


KIND = {"properties": {"kind": {"enum": ["c"]}}, "required": ["kind"]}
SIZES = [{"properties": {name: {"type": "integer"}}, "required": [name]} for name in ("radius", "side")]


@pytest.mark.parametrize("name", SYNTAXES)
@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (KIND | {"anyOf": SIZES}, {"kind": "c", "radius": 2}, {"kind": "c"}),
        (KIND, {"kind": "c"}, {"kind": "c", "more": 1}),
        (KIND | {"anyOf": [{"required": ["kind"]}]}, {"kind": "c"}, {"kind": "c", "more": 1}),
        ({"properties": {}, "additionalProperties": {"type": "integer"}}, {"a": 1, "b": 2}, {"a": "x"}),
        ({"properties": {"a": {"type": "string", "pattern": "^a|(b|c)$"}}}, {"a": "axx"}, {"a": "xax"}),
    ],
)
def test_a_call_may_have_all_that_its_schema_allows(name, schema, good, bad):
    template, constraint = constrained(name, ToolUse((Tool("a", "", schema),), required=True))
    calls = [write_calls(template.reply_format.calls, [("id", "a", arguments)]) for arguments in (good, bad)]
    assert [accepts(template, constraint.copy(), call) for call in calls] == [True, False]


def test_only_a_strict_tool_is_refused_for_what_tags_cannot_enforce():
    schema = {"type": "object", "patternProperties": {"^x": {"type": "integer"}}}
    constrained("tags", ToolUse((Tool("a", "", schema),), required=True))
    with pytest.raises(InvalidRequestError, match="patternProperties"):
        constrained("tags", ToolUse((Tool("a", "", schema, strict=True),)))


@pytest.mark.parametrize("wants_to", [True, False])
def test_a_shape_never_drives_a_model_into_reasoning(wants_to):
    template, constraint = constrained("json", ToolUse(), SMALL)
    vocabulary = template._vocabulary
    think, prose, brace = (vocabulary.encode(each)[0] for each in (template.reply_format.reasoning.start, "Paris", "{"))
    allowed = constraint.allowed(np.arange(vocabulary.size) == (think if wants_to else prose))
    assert (allowed[think], allowed[brace]) == (wants_to, True)
