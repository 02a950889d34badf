"""Every route under a prefix. tests/ui/test_behind_a_proxy.py has the page."""

import pytest
from gradio_client import Client, handle_file

from tests.support.apps import launched
from tests.support.proxies import LOCATIONS, proxied
from triptych.errors import InvalidRequestError
from triptych.settings import read_settings

KEY = "a-test-key"
BEARER = {"Authorization": f"Bearer {KEY}"}


@pytest.fixture(scope="module")
def inside(steady_voice):
    with launched(root_path="/ai", api_key=KEY, fastchat_worker=True, tabs="chat") as app:
        yield app


@pytest.fixture(scope="module", params=LOCATIONS)
def outside(request, inside):
    with proxied(inside, request.param) as app:
        yield app


def test_the_api(outside, script):
    script("Hello there")
    assert outside.chat().choices[0].message.content == "Hello there"
    assert "".join(chunk.choices[0].delta.content or "" for chunk in outside.chat(stream=True)) == "Hello there"
    assert outside.http.get("/health").json()["status"] == "ok"
    assert "triptych_requests_total" in outside.http.get("/metrics", headers=BEARER).text
    assert outside.http.get("/v1/openapi.json", headers=BEARER).json()["servers"] == [{"url": "/ai"}]
    assert outside.http.post("/worker_get_status", headers=BEARER).json()["model_names"]
    assert "as its base URL" in outside.http.get("/v1/nothing", headers=BEARER).json()["error"]["message"]


def test_gradio_client(outside):
    client = Client(outside.url, auth=("anyone", KEY), verbose=False)
    sound = client.predict("Good morning to you.", api_name="/speak")
    assert "morning" in client.predict(handle_file(sound), api_name="/transcribe")


def test_a_redirect_stays_behind_the_proxy(outside):
    moved = outside.http.post("/v1/completions/", json={"prompt": "a"}, headers=BEARER)
    assert str(moved.next_request.url) == f"{outside.url}/v1/completions"
    assert str(outside.http.get("/logout", follow_redirects=True).url) == f"{outside.url}/"


def test_no_spelling_gets_round_the_key(inside):
    for route in ("/v1/models", "/metrics", "/config", "/gradio_api/info", "/gradio_api/heartbeat/a"):
        for prefix in ("", "/ai", "/%61i"):
            assert inside.http.get(prefix + route).status_code == 401
        for prefix in ("/ai/ai", "/ai/", "/aix", "/AI"):
            assert inside.http.get(prefix + route).status_code in (401, 404)
    for prefix in ("", "/ai"):
        assert inside.http.get(f"{prefix}/v1/models", headers=BEARER).status_code == 200
        assert inside.http.get(f"{prefix}/health").status_code == inside.http.get(f"{prefix}/").status_code == 200


def test_the_pages_address_gets_its_slash(inside):
    assert inside.http.get("/ai?__theme=dark").headers["location"] == "/ai/?__theme=dark"


@pytest.mark.parametrize("prefix", ["/a/b", "/chat", "/v", "/models", "/api"])
def test_other_prefixes(prefix):
    with launched(root_path=prefix, tabs="chat") as app:
        for start in ("", prefix):
            assert app.http.get(f"{start}/v1/models").json()["data"]
            assert app.http.get(f"{start}/api/version").json()["version"]
            assert app.http.get(f"{start}/config").json()["root"] == app.url + prefix
            assert "gradio_config" in app.http.get(f"{start}/").text


@pytest.mark.parametrize("prefix", ["/v1", "/v1/ai", "/health", "/gradio_api", "/assets/ai"])
def test_a_prefix_that_could_be_a_route_is_refused(prefix):
    with (
        pytest.raises(InvalidRequestError, match=f"cannot begin with /{prefix.split('/')[1]},"),
        launched(root_path=prefix, tabs="chat"),
    ):
        pass


def test_gradios_variable_and_a_whole_url(monkeypatch):
    monkeypatch.setenv("GRADIO_ROOT_PATH", "http://site.test/ai/")
    assert read_settings(root_path="/other").root_path == "/other"
    with launched(tabs="chat") as app:
        for start in ("", "/ai"):
            assert app.http.get(f"{start}/config").json()["root"] == "http://site.test/ai"
            for origin, status in (("http://site.test", 200), ("http://other.test", 403)):
                assert app.http.get(f"{start}/v1/models", headers={"Origin": origin}).status_code == status
