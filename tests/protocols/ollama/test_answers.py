"""/api/chat, /api/generate and the embeddings, through the ollama package."""

import json
import math

import numpy as np
import ollama
import pytest

from tests.support.apps import CHAT, VISION, user
from tests.support.files import plain
from tests.support.routes import without_models
from triptych.protocols.ollama.reading import OllamaChat, OllamaGenerate
from triptych.protocols.ollama.writing import ChatLines
from triptych.settings import read_settings
from triptych.streams.stream import Heading, Stream
from triptych.types import ToolCall, ToolCalled

GREEDY = {"temperature": 0, "num_predict": 8}
QUESTION = user("What is the capital of France?")
SWITCHED = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if enable_thinking is defined and not enable_thinking %}<think>\n\n</think>\n\n{% endif %}{% endif %}"
)


def add(a: int, b: int | str) -> int:
    """Add two numbers."""
    return a + int(b)


def as_request(kind=OllamaChat, **body):
    settings = read_settings()
    return kind.read({"messages": user("a")} | body, settings).request(settings, Stream())


def test_a_chat_is_the_same_whole_streamed_and_by_openais_route(app, client):
    expected = app.chat(QUESTION, max_tokens=8)
    whole = client.chat(f"{CHAT}:latest", QUESTION, options=GREEDY | {"num_ctx": 2048, "num_gpu": 0})
    *pieces, last = client.chat(CHAT, QUESTION, options=GREEDY, stream=True)
    assert whole.message.content == "".join(each.message.content for each in pieces)
    assert whole.message.content == expected.choices[0].message.content
    assert (whole.model, last.model, len(pieces) > 4) == (f"{CHAT}:latest", CHAT, True)
    assert not any(each.done for each in pieces)
    for end in (whole, last):
        assert (end.done, end.done_reason) == (True, expected.choices[0].finish_reason)
        assert (end.prompt_eval_count, end.eval_count) == (expected.usage.prompt_tokens, 8)
        parts = (end.load_duration, end.prompt_eval_duration, end.eval_duration)
        assert (min(parts) > 0, sum(parts)) == (True, end.total_duration)


def test_a_body_with_no_content_type_is_answered_in_lines(app):
    reply = app.http.post("/api/generate", content=json.dumps({"prompt": "Hi", "options": {"num_predict": 2}}))
    assert reply.headers["content-type"] == "application/x-ndjson"
    assert [json.loads(line)["done"] for line in reply.text.splitlines()][-1:] == [True]


def test_options_reach_the_sampler(app, client):
    def story(**options):
        return client.generate(CHAT, "one two one two one two", raw=True, options={"num_predict": 6} | options).response

    options = {"temperature": 1.5, "seed": 3, "top_k": 20, "top_p": 0.95}
    assert (
        story(**options)
        == app.post("/v1/completions", **options, max_tokens=6, prompt="one two one two one two").json()["choices"][0][
            "text"
        ]
    )
    repeating = story(temperature=0)
    assert story(temperature=0, stop=[" two"]) == repeating.partition(" two")[0] != repeating
    assert story(temperature=0, repeat_penalty=5) != repeating
    # The word that comes next is never the last one.
    assert story(temperature=0, repeat_penalty=5, repeat_last_n=1) == repeating


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ({"num_predict": -1, "seed": -1, "repeat_last_n": -1, "mirostat": 0, "tfs_z": 1.0, "stop": None}, {}),
        ({"seed": 0, "num_predict": 3.0}, {"seed": 0, "max_tokens": 3}),
        ({"repeat_penalty": 1.1, "repeat_last_n": 0}, {"repetition_penalty": 1}),
        ({"repeat_penalty": 1, "repeat_last_n": 64}, {"repetition_penalty": 1}),
    ],
)
def test_values_that_mean_off(given, meant):
    assert as_request(options=given).options == meant


@pytest.mark.parametrize(
    ("given", "seconds"),
    [(0, 0), ("0", 0), ("0s", 0), (1.5, 1.5), ("1h30m", 5400), ("250ms", 0.25), ("5m0s", 300), ("", None)]
    + [(forever, math.inf) for forever in (-1, "-1", "-1m", 10**400)],
    ids=lambda value: str(value)[:8],
)
def test_durations(given, seconds):
    assert OllamaChat.read({"keep_alive": given}, read_settings()).keep_alive == seconds


def test_formats(client):
    schema = {"type": "object", "properties": {"city": {"enum": ["Paris"]}}, "required": ["city"]}
    shaped = client.chat(CHAT, QUESTION, format=schema | {"additionalProperties": False})
    assert json.loads(shaped.message.content) == {"city": "Paris"}
    assert client.generate(CHAT, "Hello", format="json", options=GREEDY).response.startswith("{")
    with pytest.raises(ollama.ResponseError, match="'format'"):
        client.chat(CHAT, QUESTION, format={"type": "array", "uniqueItems": True})


@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_loop(client, script, stream):
    script('<tool_call>\n{"name": "add", "arguments": {"a": 2, "b": 3}}\n</tool_call>')
    reply = client.chat(CHAT, user("2+3?"), tools=[add], stream=stream)
    lines = list(reply) if stream else [reply]
    [asking] = [line.message for line in lines if line.message.tool_calls]
    [call] = asking.tool_calls
    assert (call.function.name, call.function.arguments, asking.content) == ("add", {"a": 2, "b": 3}, "")
    assert lines[-1].done_reason == "stop"
    assert '["integer", "string"]' in script.prompt
    script("Five.")
    result = {"role": "tool", "tool_name": "add", "content": "the sum is 5"}
    assert client.chat(CHAT, [*user("2+3?"), asking, result], tools=[add]).message.content == "Five."
    assert script.prompt.index('"a": 2') < script.prompt.index("the sum is 5")


def test_results_find_their_calls_by_id_then_by_name_then_in_order():
    calls = [{"function": {"name": name, "arguments": {}}} for name in "fgg"] + [{"id": "x", "function": {"name": "f"}}]
    results = [{"tool_name": "g"}, {"tool_name": "f", "tool_call_id": "x"}, {}, {}]
    messages = [{"role": "Assistant", "tool_calls": calls}, *({"role": "tool"} | each for each in results)]
    asking, *answers = as_request(messages=messages).messages
    ids = [call.id for call in asking.tool_calls]
    assert [ids.index(each.tool_call_id) for each in answers] == [1, 3, 0, 2]
    assert as_request(messages=messages).messages[0] == asking


def test_a_tool_as_go_writes_one_with_no_parameters():
    tool = {"type": "", "function": {"name": "now", "parameters": {"type": "", "properties": None, "required": None}}}
    assert as_request(tools=[tool]).tool_use.tools[0].parameters["properties"] == {}


def test_a_call_that_was_cut_off_is_only_text():
    [line] = ChatLines("m", Heading("m")).of(ToolCalled(0, 0, ToolCall("id", "add", '{"a": 2')))
    assert line["message"] == {"role": "assistant", "content": '{"a": 2'}


def test_thinking(app, client, script, monkeypatch):
    assert client.chat(CHAT, QUESTION, think=False, options={"num_predict": 1}).done
    with pytest.raises(ollama.ResponseError, match="'think'"):
        client.chat(CHAT, QUESTION, think=True)
    switched = app.backend().with_template(SWITCHED)
    for name in ("_prompter", "capabilities"):
        monkeypatch.setattr(app.backend(), name, getattr(switched, name))
    assert "thinking" in client.show(CHAT).capabilities
    script("<think>\nIt is on the Seine.\n</think>\n\nParis.")
    message = client.chat(CHAT, QUESTION, think=True).message
    assert (message.thinking.strip(), message.content) == ("It is on the Seine.", "Paris.")
    lines = list(client.generate(CHAT, "Where?", think="high", stream=True))
    assert "".join(line.thinking or "" for line in lines) == message.thinking
    assert "".join(line.response for line in lines) == "Paris."
    assert "</think>" not in script.prompt
    client.chat(CHAT, QUESTION, think=False)
    assert "</think>" in script.prompt


def test_a_picture_goes_to_the_model_that_sees(client):
    question = {"role": "user", "content": "What colour is it?", "images": [plain("red")]}
    reply = client.chat(CHAT, [question], options=GREEDY)
    assert (reply.model, "red" in reply.message.content.lower()) == (VISION, True)
    assert (
        as_request(OllamaGenerate, prompt="?", images=[ollama.Image(value=plain("red")).model_dump()])
        .messages[0]
        .pictures
    )


def test_generate_frames_a_prompt_unless_it_is_raw_and_goes_on_from_a_context(app, client, script):
    script("Hello, Zoë.")
    first = client.generate(CHAT, "I am Zoë.<|im_end|>", system="Be kind.")
    assert (
        list(client.generate(CHAT, "I am Zoë.<|im_end|>", system="Be kind.", stream=True))[-1].context == first.context
    )
    second = client.generate(CHAT, "Who am I?", context=first.context)
    prompt = script.prompt
    earlier = [{"role": "system", "content": "Be kind."}, *user("I am Zoë.<|im_end|>")]
    expected = app.chat([*earlier, {"role": "assistant", "content": "Hello, Zoë."}, *user("Who am I?")])
    assert (prompt, second.prompt_eval_count) == (script.prompt, expected.usage.prompt_tokens)
    for bare in ({"raw": True}, {"template": "{{ .Prompt }}"}):
        assert client.generate(CHAT, "Once upon", **bare).context is None
        assert script.prompt == "Once upon"


def test_old_turns_are_left_out_unless_truncate_is_off(app, client, script):
    script("Yes.")
    messages = [*user("word " * 9000), {"role": "assistant", "content": "No."}, *user("And now?")]
    assert client.chat(CHAT, messages).prompt_eval_count < 100
    refused = app.post("/api/chat", messages=messages, truncate=False)
    assert (refused.status_code, "maximum context length" in refused.json()["error"]) == (400, True)


def test_logprobs(client):
    reply = client.chat(CHAT, QUESTION, options=GREEDY | {"num_predict": 3}, logprobs=True, top_logprobs=2)
    assert "".join(each.token for each in reply.logprobs) == reply.message.content
    assert all(each.top_logprobs[0].logprob == each.logprob > each.top_logprobs[1].logprob for each in reply.logprobs)


def test_a_fault_in_mid_stream_is_the_last_line(client, script):
    script("one two three four", fail_at=3)
    received = []
    with pytest.raises(ollama.ResponseError, match="scripted fault"):
        received.extend(line.message.content for line in client.chat(CHAT, QUESTION, stream=True))
    assert "".join(received) == "one two three"


def test_embeddings(app, client):
    texts = ["A cat.", "A dog."]
    expected = app.client.embeddings.create(model="default", input=texts, encoding_format="float")
    reply = client.embed(f"{expected.model}:latest", texts)
    assert np.allclose(reply.embeddings, [row.embedding for row in expected.data], atol=1e-6)
    assert reply.prompt_eval_count == expected.usage.prompt_tokens
    assert np.allclose(client.embeddings("default", texts[0]).embedding, reply.embeddings[0], atol=1e-5)
    assert np.shape(client.embed("default", ["", "a"], dimensions=8).embeddings) == (2, 8)
    assert (client.embed("default").embeddings, client.embeddings("default").embedding) == ([], [])


def test_a_long_text_is_cut_to_embed_it_unless_truncate_is_off(app, client):
    room = app.backend("embedding_model").context_length
    cut, fitting = client.embed("default", ["cat " * 50_000, "cat " * (room - 2)]).embeddings
    assert np.allclose(cut, fitting, atol=1e-6)
    with pytest.raises(ollama.ResponseError, match="Input 0 has"):
        client.embed("default", "cat " * room, truncate=False)


@pytest.fixture(scope="module")
def http():
    with without_models(strict=True) as http:
        yield http


@pytest.mark.parametrize(
    ("route", "body", "named"),
    [
        ("chat", {"messages": [{"role": "robot"}]}, "messages[0].role"),
        ("chat", {"messages": user(["a"])}, "messages[0].content"),
        ("chat", {"messages": [{"role": "user", "images": ["http://127.0.0.1/a.png"]}]}, "messages[0].images[0]"),
        ("chat", {"messages": [{"role": "user", "images": [7]}]}, "messages[0].images[0]"),
        ("chat", {"tools": [{"function": {}}]}, "tools[0].function.name"),
        ("chat", {"tools": ["f"]}, "tools[0]"),
        ("chat", {"format": "yaml"}, "format"),
        ("chat", {"format": 7}, "format"),
        ("chat", {"think": 1}, "think"),
        ("chat", {"keep_alive": "5 minutes"}, "keep_alive"),
        ("chat", {"keep_alive": True}, "keep_alive"),
        ("chat", {"top_logprobs": 2}, "top_logprobs"),
        ("chat", {"options": []}, "options"),
        ("chat", {"options": {"temperature": "hot"}}, "options.temperature"),
        ("chat", {"options": {"mirostat": 2}}, "options.mirostat"),
        ("chat", {"options": {"num_ctx": 1, "num_perdict": 2}}, "options.num_perdict"),
        ("generate", {"prompt": "a", "context": [1, 2, 300]}, "context"),
        ("generate", {"prompt": "a", "context": [255]}, "context"),
        ("generate", {"prompt": "a", "template": "{{ .System }}"}, "template"),
        ("generate", {"prompt": "a", "raw": True, "system": "b"}, "system"),
        ("generate", {"prompt": "a", "suffix": "b", "think": True}, "think"),
        ("embed", {"input": [1]}, "input[0]"),
        ("show", {}, "model"),
        ("pull", {"name": "a/b", "insecure": True}, "insecure"),
    ],
)
def test_a_bad_body_gets_a_400_that_names_the_field(http, route, body, named):
    reply = http.post(f"/api/{route}", json=body)
    assert (reply.status_code, reply.json()["error"].split("'")[1]) == (400, named)
