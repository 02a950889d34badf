"""The guards and limits of the Realtime socket, and what bad events get."""

import json
import socket
from contextlib import ExitStack

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from tests.support.apps import eventually, launched
from tests.support.calls import calling, encoded_pcm
from tests.support.files import silence
from triptych.web import sockets

KEY = "a-test-key"


@pytest.fixture(scope="module")
def public(app):
    with launched(api_key=KEY, tabs="chat", max_queue=12, max_audio_seconds=5, max_messages=8) as guarded:
        yield guarded


def opened(app, query="", **options):
    return connect(f"{app.url.replace('http', 'ws')}/v1/realtime{query}", open_timeout=60, **options)


def refusal(app, query="", **options):
    with pytest.raises(InvalidStatus) as refused:
        opened(app, query, **options)
    return refused.value.response.status_code, json.loads(refused.value.response.body)["error"]["message"]


def session(**fields):
    return {"type": "session.update", "session": {"type": "realtime"} | fields}


def item(**fields):
    return {"type": "conversation.item.create", "item": fields}


BAD_EVENTS = [
    ({"type": "hello"}, "type"),
    ({"type": ["response.create"]}, "type"),
    ({"type": "session.update"}, "session"),
    (session(voice="alloy"), "session.voice"),
    (session(output_modalities=[]), "session.output_modalities"),
    (session(audio={"input": {"format": {"type": "audio/pcm", "rate": 16000}}}), "session.audio.input.format.rate"),
    (session(audio={"input": {"turn_detection": {"threshold": 2}}}), "session.audio.input.turn_detection.threshold"),
    (session(tools=[{"type": "mcp", "server_url": "http://example.org"}]), "session.tools[0].type"),
    (session(tool_choice="required"), "tool_choice"),
    (session(include=["item.input_audio_transcription.logprobs"]), "session.include"),
    (session(model="not a model"), "model"),
    ({"type": "input_audio_buffer.append", "audio": "?!"}, "audio"),
    ({"type": "input_audio_buffer.commit"}, None),
    (item(type="message", role="robot", content=[]), "item.role"),
    (item(type="function_call_output", call_id="none", output=""), "item.call_id"),
    (item(type="message", role="user", content=[]) | {"previous_item_id": "none"}, "previous_item_id"),
    ({"type": "conversation.item.delete", "item_id": "none"}, "item_id"),
    ({"type": "response.cancel"}, None),
    ({"type": "response.create", "response": {"conversation": "other"}}, "response.conversation"),
    ({"type": "response.create", "response": {"input": [{"type": "item_reference", "id": "x"}]}}, "response.input"),
]


def test_a_bad_event_gets_an_error_that_names_it_and_changes_nothing(app, script):
    script("Very well.")
    with calling(app) as line:
        for number, (event, param) in enumerate(BAD_EVENTS):
            line.connection.send_raw(json.dumps(event | {"event_id": str(number)}))
            error = line.wait("error").error
            assert (error.event_id, error.param, error.type) == (str(number), param, "invalid_request_error"), error
        for text in ("", "{", "[]", "[" * 5000, '{"type": "\\ud800"}', b"\xff\x00\xfe"):
            line.connection.send_raw(text)
            assert line.wait("error").error.type == "invalid_request_error"
        assert line.update() == line.session
        line.send("response.create")
        assert line.wait("response.done").response.status == "completed"


def test_an_update_changes_only_what_it_names_and_may_be_the_session_itself(app):
    with calling(app) as line:
        line.update({"transcription": {"language": "en"}}, {"speed": 1.5}, instructions="Be brief.")
        changed = line.update({"transcription": {"prompt": "Tea."}, "turn_detection": None})
        heard = changed.audio.input
        assert (changed.instructions, changed.audio.output.speed) == ("Be brief.", 1.5)
        assert (heard.transcription.language, heard.transcription.prompt, heard.turn_detection) == ("en", "Tea.", None)
        line.send("session.update", session=changed.to_dict())
        assert line.wait("session.updated").session == changed
        line.update(spoken={"voice": "nobody"})
        assert "no voice" in line.wait("error").error.message


def test_the_key_as_a_browser_must_send_it_and_the_origin_rules(public):
    offered = ["realtime", f"openai-insecure-api-key.{KEY}"]
    with opened(public, subprotocols=offered, origin=public.url) as peer:
        assert (peer.subprotocol, json.loads(peer.recv(60))["type"]) == ("realtime", "session.created")
    assert refusal(public)[0] == refusal(public, subprotocols=["realtime", "openai-insecure-api-key.x"])[0] == 401
    assert refusal(public, subprotocols=offered, origin="https://stranger.test")[0] == 403


def test_a_handshake_that_cannot_be_honoured_is_refused(app):
    assert refusal(app, "?model=../secret")[0] == 404
    assert "call_id" in refusal(app, "?call_id=rtc_1")[1]
    assert "beta" in refusal(app, additional_headers={"OpenAI-Beta": "realtime=v1"})[1]
    eventually(lambda: not len(app.generation.admission))


def test_the_limits_hold(public):
    with calling(public) as line:
        line.update({"turn_detection": None})
        line.append(silence(4))
        line.append(silence(4))
        assert "5 seconds" in line.wait("error").error.message
        part = {"type": "input_audio", "audio": encoded_pcm(silence(6))}
        line.send("conversation.item.create", item={"type": "message", "role": "user", "content": [part]})
        assert "5 seconds" in line.wait("error").error.message
        for _ in range(8):
            line.write("Hello")
        line.send("input_audio_buffer.commit")
        assert "8 items" in line.wait("error").error.message


def test_a_call_holds_a_place_until_its_client_vanishes(public):
    admission, headers = public.generation.admission, {"Authorization": f"Bearer {KEY}"}
    with ExitStack() as calls:
        peers = []
        for count in range(1, 7):
            eventually(lambda: len(admission) == count - 1)  # noqa: B023
            peers.append(calls.enter_context(opened(public, additional_headers=headers)))
            peers[-1].recv(60)
        eventually(lambda: len(admission) == 6)
        assert refusal(public, additional_headers=headers)[0] == 429
        for peer in peers:
            peer.socket.shutdown(socket.SHUT_RDWR)
        eventually(lambda: (len(admission), admission.memory.used) == (0, 0))


def test_a_client_that_never_reads_is_hung_up_on(app, monkeypatch):
    monkeypatch.setattr(sockets, "SECONDS_TO_READ", 1)
    with opened(app, max_queue=1, max_size=None, compression=None, close_timeout=1) as peer:
        peer.send(
            json.dumps(
                item(id="a", type="message", role="user", content=[{"type": "input_text", "text": "a" * 500_000}])
            )
        )
        for _ in range(40):
            peer.send(json.dumps({"type": "conversation.item.retrieve", "item_id": "a"}))
        eventually(lambda: (len(app.generation.admission), app.generation.admission.memory.used) == (0, 0))


def test_a_client_that_says_nothing_is_told_why_it_is_hung_up_on(app, monkeypatch):
    monkeypatch.setattr(sockets, "LONGEST_QUIET", 0.5)
    with opened(app) as peer:
        assert json.loads([peer.recv(60), peer.recv(60)][1])["error"]["code"] == "session_expired"
        with pytest.raises(ConnectionClosed):
            peer.recv(60)
