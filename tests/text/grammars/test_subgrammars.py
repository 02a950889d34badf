"""Which texts a regex, a grammar or a tool's schema lets through, asked of llguidance a byte at a time."""

import json

import pytest
from llguidance import LLMatcher, LLTokenizer

from triptych.errors import GenerationError, InvalidRequestError
from triptych.text.grammars.subgrammars import answer_rule, arguments_schema, json_rule, try_out
from triptych.types import Grammar, Tool

BYTES = LLTokenizer("byte")
SUMS = 'root ::= (sum "=" term "\\n")+\nsum ::= term ([-+] term)*\nterm ::= [0-9]+ [ \\n]* | "(" sum ")"'


def accepts(rule, text):
    matcher = LLMatcher(BYTES, f'start: "<" inner\ninner: {rule}', log_level=0)
    assert not matcher.is_error(), matcher.get_error()
    return matcher.consume_tokens(list(f"<{text}".encode())) and matcher.is_accepting()


@pytest.mark.parametrize(
    ("syntax", "definition", "good", "bad"),
    [
        ("regex", r"^\d{2}/\w+$", ["12/é"], ["1/a", "١٢/a"]),
        ("regex", "a\nb|", ["a\nb", ""], ["a"]),
        ("regex", "", [""], ["a"]),
        ("lark", '?start: "n" INT+ // }\n%import common.INT\n%ignore " "', ["n 1 2"], ["n"]),
        ("gbnf", 'root ::= word "ing"\nword ::= [a-z]+', ["singing"], ["ing", "sings"]),
        ("gbnf", SUMS, ["1+(2-3)=4 \n", "1=1\n\n2=2\n"], ["1=1", "(1=1\n"]),
        ("gbnf", 'root ::= | "(" root ")" # nested\n', ["", "(())"], ["(()"]),
        ("gbnf", r'root ::= "\u00e9\x41\[\"#😀" . [^\]a-c\-]', ['éA["#😀\nd'], ['éA["#😀\n-', 'éA["#😀\nb']),
        ("gbnf", "root ::= [a&&b~/^-]{ 2, 3 }", ["&~", "/^-"], ["a", "cc"]),
        ("gbnf", 'root ::= a-b a_b (\n"x" |\n) start\na-b ::= "1"\na_b ::= "2"\nstart ::= ""', ["12", "12x"], ["21"]),
    ],
)
def test_a_grammar_means_what_its_own_tools_take_it_to(syntax, definition, good, bad):
    try_out(grammar := Grammar(syntax, definition), ())
    assert [text for text in (*good, *bad) if accepts(answer_rule(grammar), text)] == good


@pytest.mark.parametrize(
    ("syntax", "definition", "cause"),
    [
        ("regex", "(?!a)b", "look-around"),
        ("lark", "start: other", "unknown name"),
        ("lark", 'start: "a" }\nmore: %lark { start: "b"', "expecting rule"),
        ("gbnf", 'top ::= "a"', "'root' is not defined"),
        ("gbnf", 'root ::= "a"\nb ::= "b', "line 2"),
        ("gbnf", 'root ::= ("a"', "not closed"),
        ("gbnf", r'root ::= "\d"', "not an escape"),
    ],
)
def test_a_faulty_grammar_is_refused_with_its_cause(syntax, definition, cause):
    with pytest.raises(InvalidRequestError, match=f"'asked'.*{cause}"):
        try_out(Grammar(syntax, definition), (), "asked")


def test_a_trial_that_is_killed_is_not_held_against_its_grammar(monkeypatch):
    grammar = Grammar("regex", "killed+")
    with monkeypatch.context() as patch:
        patch.setattr("triptych.text.grammars.schema_trial.PROGRAM", "import os; os.kill(os.getpid(), 9)")
        with pytest.raises(GenerationError, match="killed"):
            try_out(grammar, ())
    try_out(grammar, ())


def test_a_tools_grammar_that_would_overflow_the_compilers_stack():
    chain = "start: r0\n" + "".join(f"r{at}: r{at + 1}\n" for at in range(6000)) + 'r6000: "a"'
    with pytest.raises(InvalidRequestError, match=r"tools\[0\].*too deeply"):
        try_out(None, (Tool("f", "", {}, input_grammar=Grammar("lark", chain)),))


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": "string", "pattern": "^(?!_)\\w+$", "maxLength": 3}, "abc", "abcd"),
        ({"type": "string", "format": "uuid4", "pattern": "^a"}, "ab", "b"),
        (
            {"type": "object", "propertyNames": {"maxLength": 1}, "additionalProperties": {"const": 1}},
            {"k": 1},
            {"k": 2},
        ),
        ({"type": "integer", "minimum": -(2**63), "maximum": 9}, -(2**62), 10),
        ({"type": "array", "uniqueItems": True, "items": {"anyOf": [{"type": "null", "not": {}}]}}, [None], [1]),
        ({"type": "object", "patternProperties": {"^(?!_)": {}}, "additionalProperties": False}, {"k": 1}, 1),
        ({"type": "object", "properties": {"not": {"type": "object", "required": True}}}, {"not": {}}, {"not": 1}),
        ({"type": "string", "$ref": "https://example.org/absent"}, "a", 1),
        ({"$ref": "#/$defs/name"}, "a", "b"),
        ({"allOf": [{"type": "string"}, {"type": "integer"}]}, 1, ...),
    ],
)
def test_all_that_can_be_enforced_is_and_only_a_strict_tool_is_refused(schema, good, bad):
    parameters = {
        "properties": {"x": schema, "y": {"enum": [1]}},
        "required": ["x", "y"],
        "$defs": {"name": {"const": "a", "if": {}}},
    }
    try_out(None, (tool := Tool("f", "", parameters),))
    rule = json_rule(arguments_schema(tool, "tools[0]"))
    assert accepts(rule, json.dumps({"x": good, "y": 1}))
    wrong = [{"x": good, "y": 2}, {"x": good}, *([] if bad is ... else [{"x": bad, "y": 1}])]
    assert not any(accepts(rule, json.dumps(each)) for each in wrong)
    with pytest.raises(InvalidRequestError, match=r"tools\[0\]"):
        arguments_schema(Tool("f", "", parameters, strict=True), "tools[0]")
