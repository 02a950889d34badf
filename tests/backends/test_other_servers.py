"""What is sent to vLLM, SGLang, llama.cpp, Ollama and TGI, and what is made of their replies. All are mocks."""

import json
import threading
from contextlib import ExitStack, closing
from dataclasses import replace

import pytest

from tests.support.apps import user
from tests.support.servers import serving
from triptych.backends.entry import ModelEntry
from triptych.backends.remote.opening import open_remote
from triptych.errors import BusyError, ContextLengthError, InvalidRequestError
from triptych.models.names import Source
from triptych.requests.chat_body import ChatBody
from triptych.requests.completion_body import CompletionBody
from triptych.settings import read_settings
from triptych.streams.stream import PYTHON, Caller, Stream, concealed
from triptych.types import CallDelta, Finished, TextDelta, ToolCalled

LIMITS = read_settings()
SCHEMA = {"type": "integer"}
TOOLS = [{"type": "function", "function": {"name": name}} for name in "fg"]
SELF_DESCRIPTIONS = {
    ("ollama", "/api/version"): {"version": "0.12.0"},
    ("tgi", "/info"): {"router": "text-generation-router", "model_id": "big"},
}


def delta(reason=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": reason}]}


def piece(index, arguments, name=None, id=None):
    return delta(tool_calls=[{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}])


def streaming(*chunks):
    return lambda request: [request.reply(), *map(request.event, chunks)]


class Upstream:
    def __init__(self, kind, cleanup):
        self.kind, self.answer = kind, streaming(delta("stop", content="Hi"))
        self.mock = cleanup.enter_context(serving(self._respond))
        entry = ModelEntry("big", "language", Source("big"), url=f"{self.mock.url}/v1")
        self.backend = cleanup.enter_context(closing(open_remote(entry)))

    def _respond(self, request):
        if request.command == "POST":
            return self.answer(request)
        if request.path == "/v1/models":
            owner = "publisher" if self.kind in ("ollama", "tgi") else self.kind
            return request.reply({"data": [{"id": "big", "owned_by": owner}]})
        described = SELF_DESCRIPTIONS.get((self.kind, request.path))
        return request.reply(described or b"<html>", 200 if described else 403)

    def start(self, change=None, caller=None, **body):
        stream = Stream(caller)
        if "prompt" in body:
            self.backend.complete(CompletionBody.read(body, LIMITS).request(), stream)
        else:
            request = ChatBody.read({"messages": user("Hi")} | body, LIMITS).request(LIMITS, stream)
            self.backend.chat(replace(request, **change or {}), stream)
        return stream

    def sent(self, **body):
        list(self.start(**body))
        return self.mock.seen[-1].body


@pytest.fixture
def upstream():
    with ExitStack() as cleanup:
        yield lambda kind: Upstream(kind, cleanup)


@pytest.mark.parametrize(
    ("kind", "asked", "expected"),
    [
        ("tgi", {"guided_json": SCHEMA}, {"response_format": {"type": "json", "value": SCHEMA}}),
        ("tgi", {"regex": "a+"}, {"response_format": {"type": "regex", "value": "a+"}}),
        ("tgi", {"top_p": 1, "seed": -1, "presence_penalty": 0}, {"top_p": None, "seed": 2**64 - 1}),
        ("tgi", {"top_p": 0}, {"top_p": None, "temperature": 0}),
        ("tgi", {"top_p": 0.5}, {"top_p": 0.5}),
        ("ollama", {"n": 1, "top_k": 0, "tools": TOOLS}, {"n": None, "top_k": None, "tool_choice": "auto"}),
        ("ollama", {"prompt": "a", "suffix": "b"}, {"suffix": "b"}),
        ("vllm", {"regex": "a+"}, {"structured_outputs": {"regex": "a+"}, "guided_regex": "a+"}),
        ("vllm", {"reasoning_budget_tokens": 0}, {"thinking_token_budget": 0}),
        ("vllm", {"documents": [{"text": "a"}]}, {"documents": [{"text": "a"}]}),
        ("sglang", {"grammar": 'root ::= "a"'}, {"ebnf": 'root ::= "a"'}),
        ("llamacpp", {"guided_choice": ["a|b", '"\\', ""]}, {"grammar": r'root ::= "a|b" | "\"\\" | ""'}),
        ("llamacpp", {"thinking_token_budget": 9}, {"thinking_budget_tokens": 9}),
        ("llamacpp", {"prompt": "a", "guided_json": SCHEMA}, {"json_schema": SCHEMA}),
        (
            "triptych",
            {"guided_grammar": 'start: "a"', "ignore_eos": True},
            {"grammar": 'start: "a"', "ignore_eos": True},
        ),
    ],
)
def test_each_server_is_asked_in_its_own_words(upstream, kind, asked, expected):
    sent = upstream(kind).sent(**asked)
    assert {name: sent.get(name) for name in expected} == expected


@pytest.mark.parametrize(
    ("kind", "asked", "named"),
    [
        ("ollama", {"tools": TOOLS, "tool_choice": "required"}, "tool_choice"),
        ("ollama", {"n": 2}, "honour n"),
        ("ollama", {"top_k": 5}, "top_k"),
        ("ollama", {"logit_bias": {"1": 5}}, "logit_bias"),
        ("ollama", {"prompt": "a", "json_schema": SCHEMA}, "schema"),
        ("tgi", {"presence_penalty": 1}, "presence_penalty"),
        ("tgi", {"prompt": "a", "suffix": "b"}, "suffix"),
        ("llamacpp", {"guided_regex": "a+"}, "guided_regex"),
        ("llamacpp", {"documents": [{"text": "a"}]}, "documents"),
        ("other", {"guided_choice": ["a"]}, "guided_choice"),
        ("other", {"thinking_token_budget": 5}, "budget"),
    ],
)
def test_what_a_server_would_ignore_is_refused_and_not_sent(upstream, kind, asked, named):
    server = upstream(kind)
    with pytest.raises(InvalidRequestError, match=named):
        server.start(**asked)
    assert {request.command for request in server.mock.seen} == {"GET"}


@pytest.mark.parametrize(
    ("kind", "field"), [("other", "reasoning_content"), ("vllm", "reasoning"), ("ollama", "reasoning")]
)
def test_a_historys_reasoning_is_sent(upstream, kind, field):
    messages = [*user("a"), {"role": "assistant", "content": "b", "reasoning_content": "Hm."}, *user("c")]
    assert upstream(kind).sent(messages=messages)["messages"][1][field] == "Hm."


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (400, {"error": {"message": "This model's maximum context length is 8 tokens.", "code": 400}}),
        (400, {"object": "error", "message": "The prompt (length 9) is longer than the maximum model length of 8."}),
        (400, {"object": "error", "message": "The input (9 tokens) is longer than the model's context length (8)."}),
        (400, {"object": "error", "message": "Input length (9 tokens) exceeds the maximum allowed length (8 tokens)."}),
        (422, {"error": "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 8. Given: 9"}),
        (422, {"error": "Input validation error: `inputs` must have less than 8 tokens. Given: 9"}),
    ],
)
def test_an_overflow_is_known_in_any_wording_so_old_turns_can_be_left_out(upstream, status, body):
    server, accept = upstream("other"), streaming(delta("stop", content="Hi"))
    server.answer = lambda request: request.reply(body, status) if request.body["messages"][1:] else accept(request)
    messages = [*user("a"), {"role": "assistant", "content": "b"}, *user("c")]
    with pytest.raises(ContextLengthError):
        server.start(messages=messages)
    assert server.sent(messages=messages, change={"drop_old_turns": True})["messages"] == user("c")
    server.answer = lambda request: request.reply(body, 429)
    with pytest.raises(BusyError):
        server.start()


@pytest.mark.parametrize(
    ("field", "message", "change"),
    [
        ("max_tokens", "'max_tokens' is too large. This model's maximum context length is 8 tokens", {}),
        ("reasoning_effort", "big does not support thinking", {"effort_if_able": True}),
    ],
)
def test_it_makes_do_where_a_local_model_would(upstream, field, message, change):
    server, accept = upstream("vllm"), streaming(delta("stop", content="Hi"))
    server.answer = lambda request: request.reply({"error": message}, 400) if field in request.body else accept(request)
    sent = server.sent(max_tokens=99, reasoning_effort="low", change=change)
    assert sent.keys() & {"max_tokens", "reasoning_effort"} == {"max_tokens", "reasoning_effort"} - {field}


def test_arguments_are_passed_on_before_the_call_is_over(upstream):
    server, seen = upstream("other"), threading.Event()
    first, rest = streaming(piece(0, '{"a"', "f", "c1")), [piece(0, ": 1}"), delta("tool_calls")]
    server.answer = lambda request: [first(request), seen.wait(30) and [*map(request.event, rest)]]
    events = iter(server.start(tools=TOOLS))
    assert next(events) == CallDelta(0, 0, "c1", "f", '{"a"')
    seen.set()
    assert [*events][:3:2] == [CallDelta(0, 0, "c1", "f", ": 1}"), Finished(0, "tool_calls")]


@pytest.mark.parametrize(
    "pieces",
    [
        [piece(0, "", "f"), piece(0, '{"a": '), piece(0, '"}"}'), delta(content="\n"), piece(1, "", "g")],
        [piece(0, '{"a": "}', "f"), piece(1, "{", "g"), delta(content="\n"), piece(0, '"}'), piece(1, "}")],
        [piece(0, '{"a": "}"}', "f", "same"), delta(content="\n"), piece(0, "{}", "g", "same")],
        [piece(None, {"a": "}"}, "f", "1"), piece(None, "", "g", "2"), delta(content="\n")],
    ],
)
def test_calls_come_one_after_another_however_they_arrive(upstream, pieces):
    server = upstream("other")
    server.answer = streaming(*pieces, delta("stop"))
    calls, written, text = [], None, ""
    for event in server.start(tools=TOOLS):
        if isinstance(event, CallDelta):
            assert event.position == len(calls)
            written = (written or "") + event.arguments
        elif isinstance(event, ToolCalled):
            assert event.call.arguments == written
            calls, written = [*calls, event.call], None
        else:
            assert written is None
            text += event.text if isinstance(event, TextDelta) else ""
    assert [(call.name, json.loads(call.arguments)) for call in calls] == [("f", {"a": "}"}), ("g", {})]
    assert (text, calls[0].id != calls[1].id) == ("\n", True)
    only = [each for each in server.start(tools=TOOLS, parallel_tool_calls=False) if isinstance(each, ToolCalled)]
    assert [each.call.name for each in only] == ["f"]


def test_the_stop_string_that_the_upstream_trimmed_is_known(upstream):
    server = upstream("vllm")
    server.answer = streaming({"choices": [{"delta": {"content": "a"}, "finish_reason": "stop", "stop_reason": "b"}]})
    assert Finished(0, "stop", "b") in list(server.start(stop=["b"]))


@pytest.mark.parametrize(
    ("kind", "added"),
    [*((kind, {"cache_salt": concealed("a")}) for kind in ("vllm", "sglang")), ("llamacpp", {"cache_prompt": False})],
)
def test_a_visitor_finds_nobody_elses_prompt_in_the_servers_cache(upstream, kind, added):
    server = upstream(kind)
    plain = server.sent(caller=PYTHON)
    assert server.sent(caller=Caller(salt="a")) == plain | added != plain
    assert server.sent(caller=Caller(salt="a", alone=True)) == plain | (added if kind != "llamacpp" else {})


def test_a_server_that_cannot_keep_visitors_apart_does_not_tell_them_what_it_had_cached(upstream):
    server, usage = upstream("ollama"), {"prompt_tokens": 9, "prompt_tokens_details": {"cached_tokens": 8}}
    server.answer = streaming(delta("stop", content="Hi") | {"usage": usage})
    summaries = [list(server.start(caller=caller))[-1] for caller in (PYTHON, Caller(salt="a"))]
    assert [each.usage.cached_tokens for each in summaries] == [8, 0]
    with pytest.raises(InvalidRequestError, match="cache_salt"):
        server.start(cache_salt="a")
