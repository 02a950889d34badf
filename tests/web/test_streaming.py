"""Streams whose model is still on its way. The pool is held up, as it is by a download, until a test lets it go."""

import json
import threading

import anthropic
import ollama
import openai
import pytest

from tests.support.apps import CHAT, eventually, launched, user
from triptych.media import sound_files
from triptych.serving.pool import pool
from triptych.web import streaming

TOO_LONG = "a " * 9000
SILENCE = ("a.wav", sound_files.wav(bytes(48_000)))


@pytest.fixture(scope="module")
def app():
    with launched(fastchat_worker=True, tabs="chat") as running:
        running.backend()
        yield running


@pytest.fixture
def arrival(app, monkeypatch):
    arrived, lease = threading.Event(), pool.lease

    def late_lease(*arguments):
        assert arrived.wait(120)
        return lease(*arguments)

    monkeypatch.setattr(pool, "lease", late_lease)
    monkeypatch.setattr(streaming, "QUIET_SECONDS", 0.02)
    yield arrived
    arrived.set()


def after_keep_alives(app, arrival, path, keep_alive, **request):
    """What follows the keep-alives, of which three must come while the model has not."""
    with app.http.stream("POST", path, **request) as response:
        assert response.status_code == 200
        received, chunks = b"", response.iter_bytes()
        while len(received) < 3 * len(keep_alive):
            received += next(chunks)
        assert not received.replace(keep_alive, b"")
        arrival.set()
        return b"".join(chunks)


@pytest.mark.parametrize(
    ("path", "sent", "ending"),
    [
        ("chat/completions", {"json": {"messages": user("Hi"), "max_tokens": 2, "stream": True}}, b"[DONE]"),
        ("completions", {"json": {"prompt": "Hi", "max_tokens": 2, "stream": True}}, b"[DONE]"),
        ("responses", {"json": {"input": "Hi", "max_output_tokens": 2, "stream": True}}, b'"output_tokens":2'),
        ("audio/speech", {"json": {"input": "Hi.", "stream_format": "sse"}}, b"speech.audio.done"),
        ("audio/transcriptions", {"files": {"file": SILENCE}, "data": {"stream": "true"}}, b"transcript.text.done"),
    ],
)
def test_comments_come_until_the_answer_does(app, arrival, path, sent, ending):
    assert ending in after_keep_alives(app, arrival, f"/v1/{path}", b": keep-alive\n\n", **sent)


def test_ollamas_lines_begin_with_spaces_which_its_package_reads_past(app, arrival):
    threading.Timer(0.3, arrival.set).start()
    assert list(ollama.Client(app.url).chat(CHAT, user("Hi"), options={"num_predict": 2}, stream=True))[-1].done
    arrival.clear()
    late = after_keep_alives(app, arrival, "/api/chat", b" ", json={"messages": user(TOO_LONG)})
    assert "maximum context length" in json.loads(late)["error"]


def test_a_fastchat_worker_sends_empty_frames(app, arrival):
    body = {"prompt": "Hi", "max_new_tokens": 2, "temperature": 0}
    frames = after_keep_alives(app, arrival, "/worker_generate_stream", b"\0", json=body).split(b"\0")
    last = [json.loads(frame) for frame in frames if frame][-1]
    assert (last["error_code"], last["usage"]["completion_tokens"]) == (0, 2)


def test_anthropics_streams_send_pings(app, arrival):
    body, ping = {"messages": user("Hi"), "max_tokens": 2, "stream": True}, b'event: ping\ndata: {"type":"ping"}\n\n'
    overflowing = app.anthropic.messages.create(model="default", **body | {"messages": user(TOO_LONG)})
    assert b"message_stop" in after_keep_alives(app, arrival, "/v1/messages", ping, json=body)
    with pytest.raises(anthropic.APIStatusError, match="prompt is too long"):
        list(overflowing)


def test_the_openai_package_reads_a_late_answer_and_its_model(app, arrival):
    chunks = app.chat(model="gpt-4o", stream=True, max_tokens=4)
    events = app.client.responses.create(model="gpt-4o", input="Hello", max_output_tokens=4, temperature=0, stream=True)
    arrival.set()
    chunks, events = list(chunks), list(events)
    assert {chunk.model for chunk in chunks} == {e.response.model for e in events if hasattr(e, "response")} == {CHAT}
    assert events[0].type == "response.created"
    expected = app.chat(max_tokens=4).choices[0].message.content
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == expected
    assert events[-1].response.output_text == expected


def test_a_refusal_after_the_headers_is_an_error_event(app, arrival):
    chunks = app.chat(TOO_LONG, stream=True)
    events = app.client.responses.create(model="default", input=TOO_LONG, stream=True)
    arrival.set()
    with pytest.raises(openai.APIError) as raised:
        list(chunks)
    *_, notice, failed = events
    assert (raised.value.code, notice.code) == ("context_length_exceeded",) * 2
    assert (failed.type, failed.response.error.code) == ("response.failed", "invalid_prompt")


def test_a_refusal_after_a_short_wait_keeps_its_status(app, arrival, monkeypatch):
    monkeypatch.setattr(streaming, "QUIET_SECONDS", 120)
    threading.Timer(0.3, arrival.set).start()
    with pytest.raises(openai.BadRequestError, match="maximum context length"):
        app.chat(TOO_LONG, stream=True)


def test_a_client_that_leaves_while_it_waits_gives_up_its_place(app, arrival):
    chunks = app.chat(stream=True)
    assert len(app.generation.admission) == 1
    chunks.close()
    eventually(lambda: len(app.generation.admission) == 0)
    arrival.set()
    eventually(lambda: app.generation.admission.memory.used == 0)
