"""Requests that are within the limits, but would take the process's memory, its engine or its life."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

import triptych
from tests.support.apps import eventually, user
from tests.support.files import about, plain
from tests.web.test_ending import unread_request
from triptych.concurrency.quotas import Allowance
from triptych.engine import loop
from triptych.generation import Generation
from triptych.library import shared
from triptych.speech.voices import phoneme_voice
from triptych.text.grammars import grammar, schema_trial
from triptych.web import deadlines
from triptych.web.callers import client_address

SCORED = {"logprobs": True, "top_logprobs": 20}


def shaped(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "shape", "schema": schema}}}


def chain(length):
    links = {f"d{at}": {"$ref": f"#/$defs/d{at + 1}"} for at in range(length)}
    return {"$defs": links | {f"d{length}": {"const": 7}}, "$ref": "#/$defs/d0"}


def test_a_schema_that_would_overflow_the_compilers_stack(app):
    tool = {"type": "function", "function": {"name": "f", "strict": True, "parameters": chain(15_000)}}
    for body in (shaped(chain(15_000)), {"tools": [tool]}):
        assert app.post(**body).status_code == 400
    assert "nested too deeply" in app.post(**shaped(chain(15_000))).text
    assert app.chat(**shaped(chain(50))).choices[0].message.content == "7"


def test_a_schema_that_would_keep_the_compiler_busy(app, monkeypatch):
    monkeypatch.setattr(schema_trial, "TRIAL_SECONDS", 0.5)
    with pytest.raises(openai.BadRequestError, match="takes over"):
        app.chat(**shaped({"patternProperties": {f"^a{n}x": {} for n in range(2000)}}))


def test_a_schema_that_cannot_be_followed_or_only_slowly_is_the_requests_fault(app, monkeypatch):
    assert app.post(**shaped({"$ref": "#"})).status_code == 400
    monkeypatch.setattr(grammar, "MOST_SECONDS", -1)
    with pytest.raises(openai.BadRequestError, match="too intricate"):
        app.chat(**shaped({"type": "string"}))


def test_an_answer_counts_as_memory_until_it_is_read(app, script, monkeypatch):
    script("word " * 3000, delay=0.005)
    monkeypatch.setattr(app.generation.admission.memory, "total", 2e6)
    with pytest.raises(openai.APIStatusError, match="over 1 MB of memory") as refused:
        app.chat(max_tokens=300, **SCORED)
    assert refused.value.status_code == 413
    assert list(app.chat(max_tokens=300, stream=True, **SCORED))[-1].choices[0].finish_reason == "length"
    assert app.post("/v1/completions", prompt=["a"] * 1000).status_code == 413
    eventually(lambda: not app.generation.admission.memory.used)


def test_a_client_that_stops_sending_is_told_and_one_that_stops_reading_is_dropped(app, script, monkeypatch):
    monkeypatch.setattr(deadlines, "SECONDS_TO_SEND", 0.3)
    monkeypatch.setattr(deadlines, "SECONDS_TO_READ", 0.3)
    admission = app.generation.admission
    for path in (b"/v1/completions", b"/gradio_api/queue/join"):
        with socket.create_connection(("127.0.0.1", int(app.url.rpartition(":")[2])), 60) as connection:
            connection.sendall(b"POST %b HTTP/1.1\r\nHost: localhost\r\nContent-Length: 100\r\n\r\n{" % path)
            assert connection.recv(100).startswith(b"HTTP/1.1 408")
    script("word " * 3000)
    with unread_request(app, stream=True, n=8, **SCORED):
        eventually(lambda: len(admission))
        job = eventually(lambda: next(iter(app.backend().engine.scheduler.running), None))
        eventually(lambda: not len(admission) and not admission.memory.used)
        assert not job.finished_choices
    script("one two three", delay=0.5)  # a slow model is not a slow client
    assert app.chat().choices[0].message.content == "one two three"


def test_pictures_wait_for_memory_instead_of_being_refused(app, monkeypatch):
    backend, room = app.backend("vision_model"), Allowance(10e6)
    monkeypatch.setattr(backend, "_picture_memory", room)
    sizes, forward = [], backend.engine.runner.forward
    monkeypatch.setattr(backend.engine.runner, "forward", lambda feeds: sizes.append(len(feeds)) or forward(feeds))
    with ThreadPoolExecutor(3) as threads:
        replies = threads.map(lambda _: app.chat(about("What colour is it?", plain("red"))), range(3))
        assert all("red" in reply.choices[0].message.content.lower() for reply in replies)
    assert max(sizes) == 1
    eventually(lambda: not room.used)


def test_a_few_characters_that_are_many_words_are_said_in_pieces(app, monkeypatch):
    lengths = []
    monkeypatch.setattr(
        phoneme_voice.PhonemeVoice, "say", lambda _, phonemes, speed: lengths.append(len(phonemes)) or bytes(2)
    )
    assert app.post("/v1/audio/speech", input="777777777," * 29, response_format="pcm").status_code == 200
    assert max(lengths) <= phoneme_voice.MOST_PHONEMES < sum(lengths) / 3


def test_python_callers_wait_for_a_place(app, monkeypatch):
    settings = app.generation.settings.model_copy(update={"max_queue": 4})
    monkeypatch.setattr(shared, "_shared", Generation(settings))
    replies = [triptych.chat("Count to ten.", max_tokens=5, min_tokens=5) for _ in range(7)]
    assert [reply.usage.completion_tokens for reply in replies] == [5] * 7


def test_health_tells_of_an_engine_that_fails_on_anything_or_is_stuck(app, script, monkeypatch):
    script("one two three four", fail_at=3)
    assert (app.post().status_code, app.http.get("/health").status_code) == (500, 200)
    monkeypatch.setattr(app.backend().engine.runner, "forward", lambda feeds: 1 / 0)
    assert (app.post().status_code, app.http.get("/health").status_code) == (500, 503)
    script("one")
    assert app.post().status_code == 200
    eventually(lambda: app.http.get("/health").status_code == 200)
    monkeypatch.setattr(loop, "STUCK_AFTER_SECONDS", 0.1)
    script("one", delay=1)
    with unread_request(app):
        eventually(lambda: app.http.get("/health").status_code == 503)
    eventually(lambda: app.http.get("/health").status_code == 200)


def test_a_caller_of_a_space_cannot_choose_its_address(monkeypatch):
    """A judgement on strings: no connection is made."""
    scope = {"client": ("10.0.0.2", 1), "headers": [(b"x-forwarded-for", b"93.184.216.1, 93.184.216.34, 10.0.0.1")]}
    assert client_address(scope) == "10.0.0.2"
    monkeypatch.setenv("SPACE_ID", "a/b")
    assert client_address(scope) == "93.184.216.34"


def test_only_text_that_the_template_writes_counts_against_the_context(app):
    earlier = {"role": "assistant", "content": "Hi", "reasoning_content": "a " * 200_000}
    assert app.post(messages=[*user("Hi"), earlier, *user("Hi")]).status_code == 200
    refused = app.post(messages=[{"role": "user", "content": "Hi", "name": "a" * 400_000}])
    assert json.loads(refused.text)["error"]["code"] == "context_length_exceeded"
