"""The options of vLLM and llama.cpp: choices, regexes, schemas and grammars, and those that are refused."""

import json
import re

import pytest

from tests.support.apps import user
from tests.support.routes import without_models

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
CHOICES = ["C++ (17)", "a|b \\ $5", "两/\nlines"]
AMONG = "|".join(map(re.escape, CHOICES))
DIGIT = {"type": "object", "properties": {"n": {"enum": [3, 4]}}, "required": ["n"], "additionalProperties": False}
AS_JSON = r'\{"n": [34]\}'


@pytest.fixture(scope="module")
def api():
    with without_models() as client:
        yield client


@pytest.mark.parametrize(
    ("asked", "pattern"),
    [
        ({"guided_choice": CHOICES}, AMONG),
        ({"structured_outputs": {"choice": CHOICES}}, AMONG),
        ({"guided_regex": r"\d{3}-[a-c]"}, r"\d{3}-[a-c]"),
        ({"guided_json": json.dumps(DIGIT)}, AS_JSON),
        ({"structured_outputs": {"json": DIGIT}, "response_format": {"type": "text"}}, AS_JSON),
        ({"json_schema": DIGIT, "response_format": {"type": "json_object"}, "grammar": ""}, AS_JSON),
        ({"guided_grammar": 'start: "SELECT " NAME\nNAME: "x" | "y"'}, "SELECT [xy]"),
        ({"grammar": '# A list\nroot ::= item{2}\nitem ::= "- " [xy] "\\n"'}, "(- [xy]\n){2}"),
    ],
)
def test_an_answer_has_the_shape_that_was_asked_for(app, asked, pattern):
    options = {"max_tokens": 30, "n": 2, "seed": 1, **asked}
    chats = app.post(**options).json()["choices"]
    completions = app.post(COMPLETIONS, prompt="Say:", **options).json()["choices"]
    texts = [choice["message"]["content"] for choice in chats] + [choice["text"] for choice in completions]
    assert [text for text in texts if not re.fullmatch(pattern, text)] == []
    assert [choice["finish_reason"] for choice in chats + completions] == ["stop"] * 4


@pytest.mark.parametrize(
    ("asked", "param"),
    [
        ({"guided_regex": "(?=a)"}, "guided_regex"),
        ({"structured_outputs": {"grammar": "root ::= other"}}, "structured_outputs.grammar"),
        ({"guided_json": {"not": {"const": 1}}}, "guided_json"),
    ],
)
def test_a_shape_that_cannot_be_enforced_is_refused_by_its_own_name(app, asked, param):
    for response in (app.post(**asked, stream=True), app.post(COMPLETIONS, prompt="a", **asked)):
        assert (response.status_code, response.json()["error"]["param"]) == (400, param)


def test_a_forced_tool_that_is_not_strict_keeps_what_can_be_enforced(app):
    name = {"type": "string", "pattern": "^(?!_)\\w+$", "format": "uuid4", "maxLength": 2}
    function = {"name": "f", "parameters": {"properties": {"name": name}, "required": ["name"]}}
    asked = {"tool_choice": {"type": "function", "function": {"name": "f"}}, "max_tokens": 60}
    [call] = app.chat(tools=[{"type": "function", "function": function}], **asked).choices[0].message.tool_calls
    assert len(json.loads(call.function.arguments)["name"]) <= 2
    assert app.post(tools=[{"type": "function", "function": function | {"strict": True}}], **asked).status_code == 400


def test_ignore_eos_and_llama_cpps_names(app, script):
    script("Hi")
    assert app.post(max_tokens=None, n_predict=7, ignore_eos=True).json()["usage"]["completion_tokens"] == 7


@pytest.mark.parametrize(
    ("path", "asked", "param"),
    [
        (CHAT, {"guided_choice": []}, "guided_choice"),
        (CHAT, {"guided_choice": ["a", 1]}, "guided_choice"),
        (CHAT, {"guided_choice": ["a" * 60_000] * 2}, "guided_choice"),
        (CHAT, {"grammar": "a" * 100_001}, "grammar"),
        (CHAT, {"guided_json": "{"}, "guided_json"),
        (CHAT, {"guided_regex": "a", "guided_choice": ["b"]}, "guided_regex"),
        (CHAT, {"structured_outputs": {"choices": ["a"]}}, "structured_outputs.choices"),
        (CHAT, {"structured_outputs": {"structural_tag": "{}"}}, "structured_outputs.structural_tag"),
        (CHAT, {"thinking_token_budget": -2}, "thinking_token_budget"),
        (CHAT, {"documents": [{"title": "a"}]}, "documents[0].text"),
        (CHAT, {"documents": [{"text": ["a"]}]}, "documents[0].text"),
        (CHAT, {"mirostat": 2}, "mirostat"),
        (CHAT, {"bad_words": ["a"]}, "bad_words"),
        (CHAT, {"echo": True}, "echo"),
        (CHAT, {"continue_final_message": True}, "continue_final_message"),
        (CHAT, {"add_generation_prompt": False}, "add_generation_prompt"),
        (COMPLETIONS, {"suffix": "a", "echo": True}, "suffix"),
        (COMPLETIONS, {"thinking_token_budget": 5}, "thinking_token_budget"),
        (COMPLETIONS, {"use_beam_search": True}, "use_beam_search"),
    ],
)
def test_what_cannot_be_honoured_is_refused(path, asked, param, api):
    response = api.post(path, json=({"messages": user("a")} if path == CHAT else {"prompt": "a"}) | asked)
    error = response.json()["error"]
    assert (response.status_code, error["param"]) == (400, param)
    assert param in error["message"]


def test_options_that_ask_for_nothing_pass(api):
    idle = {"mirostat": 0, "mirostat_tau": 5, "typical_p": 1.0, "skip_special_tokens": True, "bad_words": []}
    idle |= {"n_predict": -1, "reasoning_budget_tokens": -1, "add_generation_prompt": True, "structured_outputs": {}}
    assert api.post(CHAT, json={"messages": user("a"), **idle}).status_code == 202
