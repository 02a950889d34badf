"""However a remote call ends on our side, the other server is hung up on, so that it stops working."""

import json
import re
from contextlib import suppress
from dataclasses import replace

import pytest

from tests.support.apps import eventually
from tests.support.servers import serving
from triptych.backends.entry import ModelEntry
from triptych.backends.remote.opening import open_remote
from triptych.concurrency.quotas import Allowance
from triptych.generation import Generation
from triptych.models.names import Source
from triptych.settings import read_settings
from triptych.streams.stream import Stream
from triptych.types import (
    ChatRequest,
    CompletionRequest,
    EmbeddingRequest,
    Message,
    Recording,
    SpeechRequest,
    TextDelta,
    TranscriptionRequest,
)


def chunk(text):
    return {"choices": [{"delta": {"content": text}}]}


@pytest.fixture
def upstream():
    """Each path sends its bytes in `first`, and then works on until it is hung up on, which `closed` lists."""

    def respond(request):
        if request.command == "GET":
            return request.reply({})
        request.reply(request.server.first.get(request.path, b""))
        with suppress(ConnectionError):
            request.rfile.read(1)
        request.server.closed.append(request.path)

    with serving(respond) as mock:
        mock.first, mock.closed = {}, []
        yield mock


def remote_generation(url):
    return Generation(read_settings(remote_url=url))


def as_events(*chunks):
    return b"".join(b"data: " + json.dumps(each).encode() + b"\n\n" for each in chunks)


QUESTION = ChatRequest((Message("user", ("Hello",)),))
CALLS = {
    "chat": ("/v1", "chat", QUESTION),
    "complete": ("/v1", "complete", CompletionRequest(("Go",))),
    "tgi": ("", "complete", CompletionRequest(("Go",))),
    "speak": ("/v1", "speak", SpeechRequest("Hello")),
    "embed": ("/v1", "embed", EmbeddingRequest(("Hello",))),
    "transcribe": ("/v1", "transcribe", TranscriptionRequest(Recording(b"RIFF", 1.0))),
}


@pytest.mark.parametrize(("base", "method", "asked"), CALLS.values(), ids=CALLS)
def test_shutting_down_closes_every_kind_of_upstream_call(upstream, base, method, asked):
    generation, stream = remote_generation(upstream.url + base), Stream()
    getattr(generation, method)(asked, stream)
    generation.close()
    eventually(lambda: upstream.closed, 20)
    assert stream.error.code == "shutting_down"


@pytest.mark.parametrize(
    ("sent", "told"),
    [
        (as_events(chunk("word " * 10_000)), "BusyError|TooLargeError"),
        (b"data: {not json\n\n", "unreadable"),
        (as_events({"choices": [7]}), "unreadable"),
    ],
    ids=["memory", "json", "shape"],
)
@pytest.mark.parametrize("voice", [None, "default"])
def test_a_failure_on_our_side_closes_the_upstream_request(upstream, sent, told, voice):
    upstream.first["/v1/chat/completions"], stream = sent, Stream()
    stream.footprint.claim = Allowance(20_000).claim("")
    remote_generation(f"{upstream.url}/v1").chat(replace(QUESTION, voice=voice), stream)
    eventually(lambda: upstream.closed, 20)
    assert re.search(told, repr(eventually(lambda: stream.error)))


def test_a_spoken_reply_whose_sound_fails_closes_the_text_and_the_sound(upstream):
    upstream.first = {"/v1/chat/completions": as_events(chunk("Good day. And")), "/v1/audio/speech": bytes(96_000)}
    stream = Stream()
    stream.footprint.claim = Allowance(20_000).claim("")
    remote_generation(f"{upstream.url}/v1").chat(replace(QUESTION, voice="default"), stream)
    eventually(lambda: sorted(upstream.closed) == ["/v1/audio/speech", "/v1/chat/completions"], 20)
    assert stream.error


@pytest.mark.parametrize("more", [{"content": "on"}, {"reasoning_content": "on"}, {"tool_calls": [{"index": 0}]}])
def test_an_upstream_that_writes_on_past_a_stop_string_is_closed(upstream, more):
    upstream.first["/v1/chat/completions"] = as_events(chunk("One END"), {"choices": [{"delta": more}]})
    stream = Stream()
    remote_generation(f"{upstream.url}/v1").chat(replace(QUESTION, options={"stop": ("END",)}), stream)
    eventually(lambda: upstream.closed, 20)
    assert [event.text for event in stream if isinstance(event, TextDelta)] == ["One "]


def test_closing_the_back_end_fails_its_streams_and_closes_their_requests(upstream):
    backend, stream = open_remote(ModelEntry("m", "language", Source("m"), f"{upstream.url}/v1")), Stream()
    backend.chat(QUESTION, stream)
    backend.close()
    eventually(lambda: upstream.closed, 20)
    assert "shut down" in str(stream.error)
