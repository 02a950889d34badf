"""The kinds of tool and item that agents send to /v1/responses."""

import json
import re

import openai
import pytest

from tests.protocols.openai.test_responses import EVENT, TOOLS, create
from tests.support.apps import events_of, user

PATCH = {
    "type": "custom",
    "name": "patch",
    "description": "Edits a file.",
    "format": {
        "type": "grammar",
        "syntax": "lark",
        "definition": 'start: "*** Add \\"" /[a-c]{1,3}/ "\\"" LF "+é" LF\n%import common.LF',
    },
}
CRM = {"type": "namespace", "name": "crm", "description": "Our customers.", "tools": [*TOOLS, PATCH]}
SEARCH = {"type": "tool_search", "execution": "client", "parameters": {"properties": {"query": {"type": "string"}}}}


def calling(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments}, ensure_ascii=False)}\n</tool_call>"


def streamed(app, **body):
    events = events_of(app.post("/v1/responses", **{"input": "Go on.", "temperature": 0, "stream": True} | body))
    for event in events:
        EVENT.validate_python(event)
    return events


def deltas(events, kind):
    return [event["delta"] for event in events if event["type"] == f"response.{kind}.delta"]


def test_arguments_stream_as_they_are_written(app, script):
    script(calling("weather", city="A town with a long name"))
    pieces = deltas(streamed(app, tools=TOOLS), "function_call_arguments")
    assert (len(pieces) > 5, json.loads("".join(pieces))) == (True, {"city": "A town with a long name"})


def test_a_call_that_is_cut_off_is_incomplete(app, script):
    script(calling("weather", city="word " * 100))
    response = create(app, tools=TOOLS, max_output_tokens=40)
    assert (response.status, [item.status for item in response.output]) == ("incomplete", ["incomplete"])


def test_a_custom_tools_input_streams_as_plain_text_and_can_be_sent_back(app, script):
    text, note = 'say "hi"\n\tand \\ 🙂 twice', {"type": "custom", "name": "note"}
    script(calling("note", input=text))
    events = streamed(app, tools=[note])
    [call], pieces = events[-1]["response"]["output"], deltas(events, "custom_tool_call_input")
    assert (call["type"], call["input"], "".join(pieces), len(pieces) > 5) == ("custom_tool_call", text, text, True)
    script("Done.")
    result = {"type": "custom_tool_call_output", "call_id": call["call_id"], "output": "Noted"}
    create(app, input=[*user("Go on."), call, result], tools=[note])
    assert calling("note", input=text) in script.prompt
    assert "Noted" in script.prompt


@pytest.mark.parametrize(
    ("form", "pattern"),
    [(PATCH["format"], r'\*\*\* Add "[a-c]{1,3}"\n\+é\n'), ({"syntax": "regex", "definition": r"\d\\\d"}, r"\d\\\d")],
)
def test_a_real_model_is_held_to_a_custom_tools_grammar(app, form, pattern):
    tool = PATCH | {"format": {"type": "grammar", **form}}
    [call] = create(app, tools=[*TOOLS, tool], tool_choice={"type": "custom", "name": "patch"}).output
    assert re.fullmatch(pattern, call.input)


def test_a_namespace_keeps_its_tools_apart(app, script):
    script(calling("crm__weather", city="Oslo") + "\n" + calling("weather", city="Rome"))
    first = create(app, tools=[*TOOLS, CRM])
    assert [(call.namespace, call.name) for call in first.output] == [("crm", "weather"), (None, "weather")]
    assert script.prompt.count("Our customers.") == 1
    create(app, tools=[*TOOLS, CRM], input="And?", previous_response_id=first.id)
    assert calling("crm__weather", city="Oslo") in script.prompt


def test_a_tool_in_a_namespace_can_be_forced_or_allowed(app):
    [call] = create(app, tools=[CRM], tool_choice={"type": "function", "name": "clock"}).output
    assert (call.namespace, call.name, call.arguments) == ("crm", "clock", "{}")
    allowed = {
        "type": "allowed_tools",
        "mode": "required",
        "tools": [{"type": "mcp"}, {"type": "custom", "name": "patch"}],
    }
    assert {call.type for call in create(app, tools=[CRM], tool_choice=allowed).output} == {"custom_tool_call"}


def test_a_hosted_tool_may_be_offered_but_not_forced(app, script):
    script("Hello.")
    response = create(app, tools=[{"type": "web_search"}, *TOOLS], include=["web_search_call.action.sources"])
    assert ([tool.name for tool in response.tools], "web_search" in script.prompt) == (["weather", "clock"], False)
    for choice in ({"type": "web_search_preview"}, "required"):
        with pytest.raises(openai.BadRequestError) as refusal:
            create(app, tools=[{"type": "web_search_preview"}], tool_choice=choice)
        assert refusal.value.param == "tool_choice"


def test_a_deferred_tool_waits_for_the_clients_search(app, script):
    later = TOOLS[0] | {"defer_loading": True}
    script(calling("tool_search", query="sky"))
    [search] = streamed(app, tools=[SEARCH, later])[-1]["response"]["output"]
    assert (search["type"], search["arguments"], "weather" in script.prompt) == (
        "tool_search_call",
        {"query": "sky"},
        False,
    )
    script(calling("weather", city="Oslo"))
    found = {"type": "tool_search_output", "call_id": search["call_id"], "execution": "client", "tools": [later]}
    assert create(app, tools=[SEARCH, later], input=[*user("Go on."), search, found]).output[0].name == "weather"
    assert create(app, tools=[later]).output[0].name == "weather"


def test_an_item_can_bring_tools(app, script):
    script(calling("clock"))
    added = {"type": "additional_tools", "role": "developer", "tools": [CRM | {"name": "functions"}]}
    [call] = create(app, input=[added, *user("Go on.")]).output
    assert (call.namespace, call.name) == ("functions", "clock")


def test_a_reference_stands_for_a_stored_item(app, script):
    script("On it." + calling("clock"))
    first = create(app, tools=TOOLS)
    said, call = first.output
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "Noon"}
    create(app, input=[*user("Hello"), said, call, result])
    whole, references = script.prompt, [{"type": "item_reference", "id": said.id}, {"id": call.id}]
    second = create(app, input=[*user("Hello"), *references, result])
    assert script.prompt == whole

    app.client.responses.delete(first.id)
    create(app, input="And?", previous_response_id=second.id)
    assert script.prompt.startswith(whole)
    with pytest.raises(openai.NotFoundError, match="may have expired") as refusal:
        create(app, input=[*user("Hello"), *references])
    assert refusal.value.param == "input[1].id"


def test_what_an_agent_asks_of_one_of_openais_models(app, script):
    script("Hello.")
    asked = {"reasoning": {"effort": "medium"}, "text": {"verbosity": "low"}}
    assert create(app, model="gpt-5.5", **asked).output_text == "Hello."
    assert "brief" in script.prompt
    with pytest.raises(openai.BadRequestError, match="reasoning_effort"):
        create(app, **asked)
