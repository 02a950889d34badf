"""Work ends when its reader leaves, and a fault ends only its own request."""

import json
import socket
from contextlib import contextmanager

import openai
import pytest

from tests.support.apps import ENDLESS, eventually, user


@contextmanager
def unread_request(app, path="/v1/chat/completions", **body):
    """A request whose answer nobody reads, and whose connection closes at the end of the block."""
    data = json.dumps({"messages": user("Count."), **ENDLESS, **body}).encode()
    with socket.create_connection(("127.0.0.1", int(app.url.rpartition(":")[2]))) as connection:
        connection.sendall(
            b"POST %b HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%b" % (path.encode(), len(data), data)
        )
        yield


@pytest.mark.parametrize(
    "body",
    [{"stream": True}, {}, {"generation_config": {"num_beams": 2}}, {"path": "/v1/messages", "stream": True}],
    ids=["streaming", "whole", "beams", "anthropic"],
)
def test_the_client_leaves(app, script, body):
    script("word " * 3000, delay=0.1)
    scheduler = app.backend().engine.scheduler
    with unread_request(app, **body):
        job = eventually(lambda: scheduler.running and scheduler.running[0])
        eventually(lambda: job.sequences[0].generated)
        assert app.http.get("/health").json() == {"status": "ok", "chat_model": "ready"}
        steps = []
        forward = app.backend().engine.runner.forward
        app.backend().engine.runner.forward = lambda feeds: steps.append(1) or forward(feeds)
    eventually(lambda: not scheduler.running)
    assert len(steps) <= 2


def test_a_queued_client_leaves_and_its_work_never_starts(app, script, monkeypatch):
    script("word " * 3000, delay=0.05)
    engine = app.backend().engine
    monkeypatch.setattr(engine.runner, "max_sequences", 1)
    with unread_request(app):
        eventually(lambda: engine.scheduler.running)
        with unread_request(app, stream=True):
            queued = eventually(lambda: next(iter(engine.scheduler.waiting), None))
            assert (
                'triptych_queue_length{model="HuggingFaceTB/SmolLM2-135M-Instruct"} 1.0'
                in app.http.get("/metrics").text
            )
        eventually(lambda: not engine.scheduler.waiting)
    eventually(lambda: not engine.busy)
    assert not queued.prompt_read


def test_a_stalled_reader_holds_up_nobody(app, script):
    script("word " * 3000)
    with unread_request(app, stream=True, logprobs=True, top_logprobs=20, n=4):
        assert app.chat().usage.completion_tokens == 12
    eventually(lambda: not app.backend().engine.busy)


def test_the_model_raises_more_often_than_there_are_slots(app, script):
    script("one two three four", fail_at=3)
    for _ in range(app.backend().engine.runner.max_sequences + 2):
        with pytest.raises(openai.InternalServerError, match="scripted fault"):
            app.chat()
    received = []
    with pytest.raises(openai.APIError, match="scripted fault"):
        received.extend(chunk.choices[0].delta.content for chunk in app.chat(stream=True))
    assert "".join(received) == "one two three"
    script.undo()
    assert app.chat().choices[0].message.content
