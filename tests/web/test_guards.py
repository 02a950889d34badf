"""The key, other sites' pages, limits, metrics and shutting down."""

import signal

import gradio_client
import openai
import pytest

from tests.support.apps import CHAT, ENDLESS, eventually, launched, spawned, user
from tests.support.files import about, encoded, plain, silence
from tests.web.test_ending import unread_request

KEY = "a-test-key"
LIMITS = {"max_json_mb": 0.2, "max_body_mb": 0.5, "max_messages": 4, "max_images": 1, "max_image_pixels": 10_000}
LIMITS |= {"max_audio_seconds": 2, "max_speech_characters": 9, "max_stop_strings": 2, "max_queue": 4}


@pytest.fixture(scope="module")
def keyed():
    with launched(api_key=KEY, fastchat_worker=True, enable_cors="https://friend.test", tabs="chat") as app:
        yield app


@pytest.fixture(scope="module")
def limited():
    with launched(**LIMITS, strict=True, tabs="chat") as app:
        yield app


def test_the_key_covers_everything_but_health(keyed):
    posts = [
        "/v1/chat/completions",
        "/worker_get_status",
        "/count_token",
        "/gradio_api/queue/join",
        "/gradio_api/call/chat",
        "/gradio_api/upload",
    ]
    for headers in ({}, {"Authorization": "Bearer wrong"}):
        assert {keyed.http.post(path, json={"data": []}, headers=headers).status_code for path in posts} == {401}
        assert {
            keyed.http.get(path, headers=headers).status_code for path in ("/v1/models", "/metrics", "/config")
        } == {401}
    assert keyed.http.get("/health").status_code == 200
    assert keyed.chat().choices[0].message.content
    assert gradio_client.Client(keyed.url, auth=("anyone", KEY), verbose=False).predict(
        "Hi", max_tokens=2, api_name="/chat"
    )
    with pytest.raises(Exception, match="Could not login"):
        gradio_client.Client(keyed.url, auth=("anyone", "wrong"), verbose=False)


def test_the_key_and_the_guards_refusals_for_anthropics_clients(keyed):
    def ask(**headers):
        response = keyed.http.post("/v1/messages", json={"messages": user("Hi"), "max_tokens": 1}, headers=headers)
        return response.status_code, response.json()["type"], response.json().get("error", {}).get("type")

    assert keyed.anthropic.messages.count_tokens(model="default", messages=user("Hi"))._request_id
    assert ask(authorization=f"Bearer {KEY}", **{"x-api-key": "wrong"}) == (200, "message", None)
    assert ask(authorization="Bearer the-hubs-token", **{"x-api-key": KEY}) == (200, "message", None)
    assert ask() == ask(**{"x-api-key": "wrong"}) == (401, "error", "authentication_error")
    assert ask(origin="https://stranger.test", **{"x-api-key": KEY}) == (403, "error", "permission_error")


def test_only_invited_sites_may_call(app, keyed):
    for path in ("/v1/chat/completions", "/gradio_api/queue/join"):
        assert app.http.post(path, content="{}", headers={"Origin": "https://stranger.test"}).status_code == 403
    rebound = {"Origin": "http://stranger.test:7860", "Host": "stranger.test:7860"}
    assert app.http.post("/v1/chat/completions", content="{}", headers=rebound).status_code == 403
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    preflight = keyed.http.options("/v1/chat/completions", headers=asking | {"Origin": "https://friend.test"})
    assert (preflight.status_code, preflight.headers["access-control-allow-origin"]) == (200, "https://friend.test")
    assert preflight.headers["access-control-allow-headers"] == "authorization"
    assert keyed.http.options("/v1/models", headers=asking | {"Origin": "https://stranger.test"}).status_code == 403


def test_request_ids_and_unknown_routes(app):
    assert app.http.get("/health", headers={"x-request-id": "mine"}).headers["x-request-id"] == "mine"
    missing = app.http.get("/v1/nothing")
    assert (missing.status_code, missing.json()["error"]["type"]) == (404, "invalid_request_error")
    assert missing.headers["x-request-id"].startswith("req_")
    assert "with /v1 as its base URL" in app.post("/chat/completions").json()["error"]["message"]
    assert app.http.head("/health").status_code == app.http.get("/v1/models/").status_code == 200


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ({"messages": user("a" * 300_000)}, 413),
        ({"messages": user("a") * 5}, 400),
        ({"messages": about("?", plain("red"), plain("blue"))}, 400),
        ({"messages": about("?", plain("red", (200, 200)))}, 413),
        ({"stop": ["a", "b", "c"]}, 400),
        ({"generation_config": {"num_beams": 99}}, 400),
        ({"novelty": 1}, 400),
        ({"user": "u", "metadata": {}, "store": False, "service_tier": "auto", "prompt_cache_key": "k"}, 200),
    ],
)
def test_limits_and_strictness(limited, body, status):
    assert limited.post(**body).status_code == status


def test_limits_hold_for_audio_for_bodies_of_unknown_size_and_by_gradio(limited):
    assert limited.http.post("/v1/audio/transcriptions", files={"file": encoded(silence(3))}).status_code == 413
    assert limited.http.post("/v1/chat/completions", content=(b" " * 1000 for _ in range(300))).status_code == 413
    assert limited.post("/v1/audio/speech", input="Far too long").status_code == 400
    client = gradio_client.Client(limited.url, verbose=False)
    with pytest.raises(Exception, match="limit is 9"):
        client.predict("Far too long", api_name="/speak")
    with pytest.raises(Exception, match="limit is 4"):
        client.predict("Hi", history=user("a") * 5, api_name="/chat")


def test_a_full_queue_refuses_its_client_and_serves_another(limited):
    with unread_request(limited), unread_request(limited):
        eventually(lambda: len(limited.generation.admission) == 2)
        refused = limited.post()
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "2")
        other = {"X-Forwarded-For": "192.0.2.1"}  # believed only from a proxy on this machine
        assert limited.http.post("/v1/completions", json={"prompt": "a"}, headers=other).status_code == 200
    eventually(lambda: limited.post().status_code == 200)


def test_metrics_count_every_door(app):
    def counters():
        lines = [
            line.rsplit(" ", 1) for line in app.http.get("/metrics").text.splitlines() if line.startswith("triptych")
        ]
        return {name: float(value) for name, value in lines}

    app.post(n=0)
    before = counters()
    app.post(n=0)
    app.chat(max_tokens=2)
    gradio_client.Client(app.url, verbose=False).predict("Hello", max_tokens=3, temperature=0, api_name="/chat")
    gained = {name: value - before.get(name, 0) for name, value in counters().items()}
    assert (gained["triptych_completion_tokens_total"], gained["triptych_time_to_first_token_seconds_count"]) == (5, 2)
    assert gained['triptych_errors_total{status="400"}'] == 1
    assert gained["triptych_cached_tokens_total"] > 20


def test_a_signal_ends_open_streams_and_the_process_and_logs_hold_no_prompt():
    with spawned("--chat-model", CHAT, "--tabs", "chat", program=("-m", "triptych")) as app:
        chunks = app.chat("a private word", stream=True, **ENDLESS)
        next(chunks)
        app.process.send_signal(signal.SIGTERM)
        with pytest.raises(openai.APIError, match="shutting down"):
            list(chunks)
        assert app.process.wait(20) == 0
        assert "private word" not in app.log()
        assert "Traceback" not in app.log()


def test_all_sites_may_call_with_the_key_but_none_with_a_visitors_login(keyed):
    asking = {"Access-Control-Request-Method": "POST", "Origin": "https://friend.test"}
    with launched(api_key=KEY, enable_cors="*", tabs="chat") as open_to_all:
        for app, with_cookies in ((keyed, "true"), (open_to_all, "false")):
            preflight = app.http.options("/gradio_api/queue/join", headers=asking)
            assert (preflight.status_code, preflight.headers["access-control-allow-credentials"]) == (200, with_cookies)
