"""The remote back end: the local back end's own tests against a second Triptych, and mocks of other servers."""

import os
import tempfile
import threading
from pathlib import Path

import gradio_client
import openai
import psutil
import pytest

from tests.flows import test_documents
from tests.library import test_labels
from tests.protocols.cohere import test_rerank
from tests.protocols.openai import (
    test_audio,
    test_chat,
    test_completions,
    test_pictures,
    test_responses,
    test_shapes,
    test_tools,
)
from tests.support.apps import CHAT, events_of, eventually, launched, spawned, user
from tests.support.servers import serving
from tests.web import test_ending
from triptych.backends.remote.openai_compatible import _segments

KEY = "upstream-secret"
SAME_BEHAVIOUR = {
    test_chat: "a_character_split text_with_no_spaces stop_strings stop_token_ids reasoning_comes usage_chunk "
    "a_seed_repeats samples_stream a_last_assistant a_chat_longer json_schema logprobs_are beams_equal an_answer_with",
    test_tools: "two_calls no_parallel a_forced_call calls_and_results",
    test_shapes: "an_answer_has",
    test_responses: "the_whole_event a_tool_round",
    test_completions: "lists_of_prompts embeddings_are",
    test_pictures: "one_prompt",
    test_rerank: "scores_are a_long_document",
    test_labels: "the_api_gives",
    test_documents: "a_short_document_goes",
    test_audio: "a_word_at_forty speech_is_streamed",
}
for module, starts in SAME_BEHAVIOUR.items():
    globals().update(
        {n: t for n, t in vars(module).items() if n.removeprefix("test_").startswith(tuple(starts.split()))}
    )
reference, cross_encoder = test_chat.reference, test_rerank.cross_encoder


@pytest.fixture(scope="module")
def app(app):
    """A process that serves from the session's app, whose engine the tests script and inspect."""
    with spawned("--remote-url", f"{app.url}/v1") as front:
        front.backend = app.backend
        yield front


@pytest.mark.parametrize("streamed", [True, False])
def test_leaving_closes_the_upstream_request(app, script, streamed):
    script("word " * 3000, delay=0.1)
    with test_ending.unread_request(app, stream=streamed):
        eventually(lambda: app.backend().engine.scheduler.running)
    eventually(lambda: not app.backend().engine.busy, seconds=10)


def test_an_upstream_fault_comes_through_and_is_not_retried(app, script):
    script("one two three four", fail_at=3)
    events = events_of(app.post(stream=True, temperature=0, max_tokens=9))
    assert "".join(event["choices"][0]["delta"]["content"] for event in events[:-1]) == "one two three"
    assert "scripted fault" in events[-1]["error"]["message"]


@pytest.mark.skipif(not Path("/proc").exists(), reason="reads the process's memory map")
def test_it_loads_no_torch_and_stays_small(app):
    assert gradio_client.Client(app.url, verbose=False).predict("Hi", max_tokens=3, api_name="/chat")
    process = psutil.Process(app.process.pid)
    assert not [each.path for each in process.memory_maps() if "torch" in os.path.basename(each.path)]
    assert process.memory_info().rss < 400e6


def chunk(text, reason=None):
    return {"choices": [{"index": 0, "delta": {"content": text}, "finish_reason": reason}]}


@pytest.fixture(scope="module")
def mocked():
    """An app in front of a mock that is both an OpenAI server and TGI. Tests set `mock.answer`."""

    def respond(request):
        if request.command == "GET":
            return request.reply({"data": [{"id": "big"}], "model_id": "hosted", "max_total_tokens": 4096})
        return request.server.answer(request)

    with serving(respond) as mock, pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as folder:
        patch.setenv("TRIPTYCH_REMOTE_API_KEY", KEY)
        config = Path(folder, "models.toml")
        config.write_text(
            f"[models.big]\nurl = '{mock.url}/v1'\napi_key_env = 'TRIPTYCH_REMOTE_API_KEY'\n"
            f"[models.tgi]\nurl = '{mock.url}'\n[models.small]\nsource = '{CHAT}'"
        )
        with launched(chat_model="big", config=config, tabs="chat") as app:
            yield app, mock


@pytest.mark.parametrize(("upstream", "ours"), [(400, 400), (401, 502), (404, 404), (429, 429), (500, 502), (503, 503)])
def test_errors_keep_their_meaning_and_hide_the_key(mocked, caplog, upstream, ours):
    app, mock = mocked
    mock.answer = lambda request: request.reply({"error": {"message": f"No, {KEY}."}}, upstream, Retry_After="7")
    response = app.post(stream=True)
    assert (response.status_code, response.headers.get("retry-after")) == (ours, "7" if ours == 429 else None)
    assert mock.seen[-1].headers["authorization"] == f"Bearer {KEY}"
    assert KEY not in response.text + caplog.text


def test_stop_strings_are_trimmed_here_and_a_stream_that_breaks_off_is_an_error(mocked):
    app, mock = mocked
    mock.answer = lambda request: [request.reply(), *map(request.event, map(chunk, ["One\u2028 t", "wo", " three"]))]
    assert app.chat(stop=["two"]).choices[0].message.content == "One\u2028 "
    with pytest.raises(openai.InternalServerError, match="before the answer was complete"):
        app.chat()
    with pytest.raises(openai.BadRequestError, match="num_beams"):
        app.chat(extra_body={"generation_config": {"num_beams": 2}})
    assert app.chat(model="small").choices[0].message.content


def test_leaving_before_the_upstream_has_answered_closes_the_connection(mocked):
    (app, mock), arrived, closed = mocked, threading.Event(), threading.Event()
    mock.answer = lambda request: [arrived.set(), request.rfile.read(1), closed.set()]
    with test_ending.unread_request(app):
        assert arrived.wait(30)
    assert closed.wait(30)


def test_tgi(mocked):
    """The mock follows TGI's GenerateRequest, StreamResponse and ErrorResponse."""
    app, mock = mocked

    def generate_stream(request):
        assert "authorization" not in request.headers
        if request.path == "/v1/chat/completions":
            return [request.reply(), request.event(chunk("Hi", "eos_token"))]
        parameters = request.body["parameters"]
        if (
            parameters.get("temperature", 1) <= 0
            or not 0 < parameters.get("top_p", 0.5) < 1
            or len(parameters["stop"]) > 4
        ):
            return request.reply({"error": "Input validation error", "error_type": "validation"}, 422)
        request.reply()
        if request.body["inputs"] == "busy":
            return request.event({"error": "Model is overloaded", "error_type": "overloaded"})
        for index, text in enumerate([" a", " b", " EN", "D"], start=1):
            token = {"id": index, "text": text, "logprob": -0.5, "special": False}
            details = {"finish_reason": "stop_sequence", "generated_tokens": 4, "input_length": 7, "seed": None}
            request.event(
                {"index": index, "token": token, "top_tokens": [token], "details": details if index == 4 else None}
            )

    mock.answer = generate_stream
    reply = app.post(
        "/v1/completions", model="tgi", prompt="Go", stop=" END", temperature=0, top_p=1, logprobs=1
    ).json()
    choice = reply["choices"][0]
    assert (choice["text"], choice["finish_reason"], choice["logprobs"]["token_logprobs"]) == (
        " a b",
        "stop",
        [-0.5, -0.5],
    )
    assert (reply["usage"]["prompt_tokens"], reply["usage"]["completion_tokens"]) == (7, 4)
    assert app.post("/v1/completions", model="tgi", prompt="busy").status_code == 429
    assert app.chat(user("Hello"), model="tgi").choices[0].message.content == "Hi"


@pytest.mark.parametrize(
    ("parts", "between"), [(["Tr\xe8s bien.", "On y va."], " "), (["\u597d\u3002", "\u8d70\u3002"], "")]
)
def test_stripped_segments_join_as_the_whole_text_does(parts, between):
    body = {"text": between.join(parts), "segments": [{"start": 0, "end": 1, "text": each} for each in parts]}
    assert "".join(each.text for each in _segments(body, 1)).strip() == body["text"]
