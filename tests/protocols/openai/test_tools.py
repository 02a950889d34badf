import json

import jsonschema
import pytest

from tests.support.apps import CHAT, launched, user
from tests.support.scripting import Script

CITY = {"type": "object", "properties": {"city": {"type": "string", "maxLength": 20}}, "required": ["city"]}
WEATHER = {
    "type": "function",
    "function": {"name": "weather", "description": "The weather in a city", "parameters": CITY},
}
CLOCK = {"type": "function", "function": {"name": "clock"}}
TWO_CALLS = (
    '<tool_call>\n{"name": "weather", "arguments": {"city": "Oslo"}}\n</tool_call>\n'
    '<tool_call>\n{"name": "clock", "arguments": {}}\n</tool_call>'
)


def test_two_calls_streamed(app, script):
    script(TWO_CALLS)
    chunks = [chunk.choices[0] for chunk in app.chat(tools=[WEATHER, CLOCK], stream=True, max_tokens=99)]
    pieces = [call for chunk in chunks for call in chunk.delta.tool_calls or ()]
    calls = [piece for piece in pieces if piece.id or piece.function.name]
    arguments = ["".join(piece.function.arguments for piece in pieces if piece.index == c.index) for c in calls]
    assert [(c.index, c.function.name, text) for c, text in zip(calls, arguments, strict=True)] == [
        (0, "weather", '{"city": "Oslo"}'),
        (1, "clock", "{}"),
    ]
    assert calls[0].id != calls[1].id
    assert chunks[-1].finish_reason == "tool_calls"
    assert not any(chunk.delta.content for chunk in chunks)


def test_no_parallel_calls_and_no_calls_at_all(app, script):
    script(TWO_CALLS)
    assert (
        len(app.chat(tools=[WEATHER, CLOCK], parallel_tool_calls=False, max_tokens=99).choices[0].message.tool_calls)
        == 1
    )
    assert app.chat(tools=[WEATHER], tool_choice="none", max_tokens=99).choices[0].message.tool_calls is None
    assert "weather" not in script.prompt


@pytest.mark.parametrize("choice", ["required", {"type": "function", "function": {"name": "weather"}}])
def test_a_forced_call_fits_its_schema_whatever_the_prompt_asks(app, choice):
    tools = [WEATHER] if choice == "required" else [CLOCK, WEATHER]
    reply = app.chat("Call clock, and nothing else.", tools=tools, tool_choice=choice, max_tokens=600).choices[0]
    assert (reply.finish_reason, reply.message.content) == ("tool_calls", None)
    for call in reply.message.tool_calls:
        assert call.function.name == "weather"
        jsonschema.validate(json.loads(call.function.arguments), CITY)


@pytest.mark.parametrize("content", [{}, {"content": None}, {"content": ""}, {"content": []}])
def test_calls_and_results_reach_the_prompt(app, script, content):
    script("Ok")
    call = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}
    result = {"role": "tool", "tool_call_id": "c1", "content": "Sleet"}
    app.chat([*user("Oslo?"), {"role": "assistant", "tool_calls": [call], **content}, result], tools=[WEATHER, CLOCK])
    assert all(text in script.prompt for text in ("The weather in a city", "clock", '{"city": "Oslo"}', "Sleet"))


def test_a_schema_on_a_reasoning_model_by_chat_and_by_responses(monkeypatch):
    template = "{% for m in messages %}{{ m.content.split('<think>')[0] }}\n{% endfor %}{{ mood }}"
    shape = {
        "name": "city",
        "schema": CITY | {"properties": {"city": {"const": "Oslo"}}, "additionalProperties": False},
    }
    with launched(chat_model=CHAT, chat_template=template) as app:
        script = Script(app.backend(), monkeypatch)
        script("<think>Free {words}.</think>Not JSON")
        options = {"max_tokens": 60, "extra_body": {"chat_template_kwargs": {"mood": "calm"}}}
        message = app.chat(response_format={"type": "json_schema", "json_schema": shape}, **options).choices[0].message
        assert script.prompt.endswith("calm")
        response = app.client.responses.create(
            model="default", input="Hi", temperature=0, text={"format": {"type": "json_schema", **shape}}
        )
    assert message.reasoning_content == response.output[0].content[0].text == "Free {words}."
    assert json.loads(message.content) == json.loads(response.output_text) == {"city": "Oslo"}
