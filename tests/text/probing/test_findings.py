"""What a template writes for a call is read back as that call, and is what its grammar allows."""

import json

import pytest

from tests.support.formats import MADE_UP, PUBLIC_NAMES, accepts, prompt_of, said, source_of, split, template_of
from triptych.text.formats.markup import common_end, common_start
from triptych.text.grammars.grammar import GrammarWriter
from triptych.text.own_prompts import tool_schema
from triptych.text.probing.findings import shows_reasoning
from triptych.text.probing.samples import render
from triptych.types import Tool, ToolCall, ToolUse

PLACE = {"type": "object", "properties": {"city": {"type": "string"}, "zip": {"type": "string"}}, "required": ["zip"]}
PROPERTIES = {
    "a_code": {"type": "string"},
    "b_count": {"type": "integer"},
    "c_flag": {"type": "boolean"},
    "d_list": {"type": "array", "items": {"type": "string"}},
    "e_place": {"$ref": "#/$defs/place"},
    "f_note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
    "g_ratio": {"type": "number"},
}
SCHEMA = {"type": "object", "properties": PROPERTIES, "required": ["a_code"], "$defs": {"place": PLACE}}
TOOLS = (Tool("get.it-2", "Gets it", SCHEMA), Tool("now", "Tells the time", {"type": "object", "properties": {}}))
EVERYTHING = {
    "a_code": "0047",
    "b_count": -7,
    "c_flag": True,
    "d_list": ["1", "two"],
    "e_place": {"city": "Tromsø", "zip": "9008"},
    "f_note": None,
    "g_ratio": 1.5,
}
AWKWARD = [
    *("", " padded ", "\nlines\n\n", "true", "null", "12", '{"a": [1]}', "it's", 'say "hi", ok', "print('hi')"),
    *(
        "C:\\new\\table",
        "a < b && c > d",
        "é🙂",
        "x}, y], z)",
        "</do> a </arg> b </v> c </tool_call> d </parameter> left",
    ),
]
WITH_CALLS = [*MADE_UP, *(name for name in PUBLIC_NAMES if "tool_calls" in source_of(name))]


def written(template, *calls):
    """What the template puts between its prompt and the end of the turn."""
    spelling, start = template._habits.spelling, template.reply_format.reasoning.start
    options = {"tools": list(map(tool_schema, TOOLS)), "bos_token": "", "eos_token": ""}

    def after_question(*turns):
        turns = [{"role": "user", "content": "Go!"}, *turns]
        return render(template._source, turns, add_generation_prompt=len(turns) == 1, **options).rpartition("Go!")[2]

    whole = after_question(spelling.turn("", None, [(f"abcdefgh{at}", *call) for at, call in enumerate(calls)]))
    reply = whole.removeprefix(common_start(whole, after_question().partition(start)[0]))
    return reply.removesuffix(common_end(reply, after_question(spelling.turn("Yes", None, ()))))


def two_calls(template):
    return [("get.it-2", EVERYTHING), ("now", {})][: 1 + template._found.writes_several_calls]


@pytest.mark.parametrize("name", WITH_CALLS)
def test_written_calls_read_back_whole_and_by_character(name):
    template = template_of(name)
    for calls in [two_calls(template), *([("get.it-2", {"a_code": text, "b_count": 1})] for text in AWKWARD)]:
        reply, parts = written(template, *calls), (template.reply_format, TOOLS)
        assert split([reply], *parts) == split(reply, *parts) == ("", "", calls)


@pytest.mark.parametrize("control", [True, False], ids=["tokens", "spelled"])
@pytest.mark.parametrize("name", [name for name in WITH_CALLS if name != "nested-tags"])
def test_a_forced_call_may_be_written_as_the_template_does_but_not_against_the_schema(name, control):
    template = template_of(name, control)

    def allows(*calls):
        writer = GrammarWriter(template._vocabulary, template.reply_format)
        constraint = writer.constraint(None, ToolUse(TOOLS, required=True), (2,), may_reason=True)
        return accepts(template, constraint, written(template, *calls))

    assert allows(*two_calls(template))
    assert not allows(("get.it-2", {"a_code": "1", "b_count": "many"}))
    assert not allows(("get.it-2", {"b_count": 1}))


@pytest.mark.parametrize(
    ("name", "reply"),
    [
        ("LFM2.5-Instruct", '<|tool_call_start|>[get.it-2(a_code="0047")]<|tool_call_end|>'),
        ("ibm-granite-granite-3.3-2B-Instruct", '<|tool_call|>[{"name": "get.it-2", "arguments": {"a_code": "0047"}}]'),
    ],
)
def test_a_template_that_offers_tools_and_writes_no_calls(name, reply):
    template = template_of(name)
    assert split(reply, template.reply_format, TOOLS) == ("", "", [("get.it-2", {"a_code": "0047"})])
    call = said("assistant", tool_calls=(ToolCall("c", "get.it-2", json.dumps({"a_code": "0047"})),))
    prompt = prompt_of(template, [said("user", "Go"), call, said("tool", "Sleet", tool_call_id="c")], TOOLS)
    assert all(text in prompt for text in (reply, "Gets it", "Sleet"))
    assert "You can call functions" not in prompt


@pytest.mark.parametrize(
    ("name", "reply"),
    [
        ("tags", "<muse>Hm.</muse>Yes."),
        ("GLM-4.6", "\n<think>Hm.</think>\nYes."),
        ("Qwen3.5-4B", "<think>\nHm.\n</think>\n\nYes."),
        ("deepseek-ai-DeepSeek-V3.1", "<think>Hm.</think>Yes."),
        ("google-gemma-4-31B-it", "<|channel>thought\nHm.\n<channel|>Yes."),
        ("ibm-granite-granite-3.3-2B-Instruct", "<think>Hm.</think><response>Yes.</response>"),
        ("mistralai-Ministral-3-14B-Reasoning-2512", "[THINK]Hm.[/THINK]Yes."),
        (
            "openai-gpt-oss-120b",
            "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Yes.",
        ),
    ],
)
def test_reasoning_comes_apart(name, reply):
    assert shows_reasoning(source_of(name))
    assert split(reply, template_of(name).reply_format, TOOLS) == ("Hm.", "Yes.", [])
