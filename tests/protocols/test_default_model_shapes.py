"""Every kind of shape, by every door, on the default model, which has tokens for reasoning and does not reason."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest
from pydantic import BaseModel

from tests.support.apps import App, free_port, user
from triptych.server import Server
from triptych.settings import read_settings

PROMPTS = ["Tell me about Paris.", "Why is the sky blue?", "Hello!", "What is 17*23? Think step by step."]
CITY = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "is_large": {"type": "boolean"}},
    "required": ["name", "is_large"],
}
AS_OPENAI = {"type": "json_schema", "json_schema": {"name": "city", "schema": CITY}}


@pytest.fixture(scope="module")
def default(app):
    with Server(read_settings(port=free_port(), tabs="chat", device="cpu", log_level="warning")) as server:
        yield App(server.url, server=server)
        server._generation.unload_idle()


def chat(app, prompt, **shape):
    message = app.chat(prompt, max_tokens=400, extra_body=shape).choices[0].message
    assert not getattr(message, "reasoning_content", None)
    return message.content


def ollama(app, prompt, shape):
    options = {"temperature": 0, "num_predict": 400}
    return app.post("/api/chat", messages=user(prompt), format=shape, stream=False, options=options).json()


def anthropic(app, prompt):
    shape = {"format": {"type": "json_schema", "schema": CITY}}
    options = {"model": "default", "max_tokens": 400, "extra_body": {"temperature": 0}}
    [block] = app.anthropic.messages.create(messages=user(prompt), output_config=shape, **options).content
    return block.text


def responses(app, prompt):
    shape = {"format": {"type": "json_schema", "name": "city", "schema": CITY}}
    options = {"model": "default", "max_output_tokens": 400, "temperature": 0}
    return app.client.responses.create(input=prompt, text=shape, **options).output_text


def answers(ask):
    with ThreadPoolExecutor() as pool:
        return list(pool.map(ask, PROMPTS))


DOORS = {
    "response_format": lambda app, prompt: chat(app, prompt, response_format=AS_OPENAI),
    "guided_json": lambda app, prompt: chat(app, prompt, guided_json=CITY),
    "ollama": lambda app, prompt: ollama(app, prompt, CITY)["message"]["content"],
    "anthropic": anthropic,
    "responses": responses,
}


@pytest.mark.parametrize("ask", DOORS.values(), ids=DOORS)
def test_a_schema(default, ask):
    found = [json.loads(each) for each in answers(lambda prompt: ask(default, prompt))]
    for each in found:
        jsonschema.validate(each, CITY)
    assert found[0]["name"] == "Paris"


def test_any_json_holds_the_answer(default):
    found = answers(lambda prompt: chat(default, prompt, response_format={"type": "json_object"}))
    assert all(json.loads(each) for each in found)
    assert "Rayleigh" in found[1]
    assert json.loads(ollama(default, PROMPTS[1], "json")["message"]["content"])


@pytest.mark.parametrize(
    "shape",
    [{"guided_choice": ["17", "42"]}, {"guided_regex": "17|42"}, {"grammar": 'root ::= "17" | "42"'}],
    ids=lambda shape: next(iter(shape)),
)
def test_other_shapes(default, shape):
    assert all(re.fullmatch("17|42", each) for each in answers(lambda prompt: chat(default, prompt, **shape)))


def test_a_forced_call(default):
    tools = [{"type": "function", "function": {"name": "look_up", "parameters": CITY}}]
    replies = answers(lambda prompt: default.chat(prompt, max_tokens=200, tools=tools, tool_choice="required"))
    assert [each.choices[0].message.tool_calls[0].function.name for each in replies] == ["look_up"] * len(PROMPTS)


def test_an_effort_that_it_would_ignore_is_refused(default):
    assert default.post(reasoning_effort="high").json()["error"]["param"] == "reasoning_effort"


def test_a_schema_with_nothing_required_gets_its_own_keys(default):
    class City(BaseModel):
        name: str | None = None
        country: str | None = None

    prompts = ["Tell me about Paris.", "Tell me about Paris. My notes are in trip.json."]
    found = [json.loads(chat(default, each, guided_json=City.model_json_schema())) for each in prompts]
    assert found == [{"name": "Paris", "country": "France"}] * 2


def test_the_model_is_told_of_a_schema_unless_the_chat_describes_it(app, script):
    script("{}")
    told = []
    for prompt in ("Name a city.", "Name a city in JSON.", "Give a city's name and is_large in JSON."):
        app.chat(prompt, max_tokens=1, response_format=AS_OPENAI)
        told.append(json.dumps(CITY) in script.prompt)
    assert told == [True, True, False]


@pytest.mark.parametrize("then", [[], [{"role": "assistant", "content": "Yes."}, *user("Which city?")]])
def test_a_schema_leaves_a_long_text_in_the_cache(app, then):
    notes = user("The ferry carried grain north. " * 60)
    read = app.chat(notes, max_tokens=1).usage.prompt_tokens
    usage = app.chat([*notes, *then], max_tokens=1, response_format=AS_OPENAI).usage
    assert usage.prompt_tokens_details.cached_tokens > read - 10
