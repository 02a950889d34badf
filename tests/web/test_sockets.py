"""A socket's handshake passes the same guards as a request. The routes are the tests' own."""

import json
import socket
from contextlib import contextmanager

import pytest
from fastapi import APIRouter, WebSocket
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.support.apps import launched
from tests.support.proxies import proxied
from triptych import server
from triptych.errors import ModelNotFoundError
from triptych.protocols.offered import offered_protocols
from triptych.web.protocol import WireProtocol

KEY = "a-test-key"
BEARER = {"Authorization": f"Bearer {KEY}"}
router = APIRouter()


@router.websocket("/v1/echo")
@router.websocket("/live/echo")
async def echo(peer: WebSocket, model: str = ""):
    if model:
        raise ModelNotFoundError(f"There is no {model}.")
    await peer.accept()
    await peer.send_text(await peer.receive_text())
    await peer.close()


@contextmanager
def with_sockets(**settings):
    live = WireProtocol([router], ("/live/",), lambda error: {"fault": str(error)}, "")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(server, "offered_protocols", lambda settings: [*offered_protocols(settings), live])
        with launched(tabs="chat", **settings) as app:
            yield app


@pytest.fixture(scope="module")
def keyed():
    with with_sockets(api_key=KEY, enable_cors="https://friend.test", root_path="/ai") as app:
        yield app


@pytest.fixture(scope="module")
def local():
    with with_sockets() as app:
        yield app


def handshake(app, path, headers=None, origin=None, host=None):
    """The server's response. `host` is only a header: the connection is to the app."""
    url = app.http.base_url
    with socket.create_connection(("127.0.0.1", url.port)) as connection:
        address = f"ws://{host or url.netloc.decode()}{url.path.rstrip('/')}{path}"
        try:
            with connect(address, sock=connection, additional_headers=headers, origin=origin, open_timeout=60) as peer:
                peer.send("Hello")
                assert peer.recv(60) == "Hello"
                return peer.response
        except InvalidStatus as refused:
            return refused.response


@pytest.mark.parametrize("path", ["/v1/echo", "/live/echo", "/ai/v1/echo"])
def test_the_key(keyed, path):
    accepted = handshake(keyed, path, BEARER | {"x-request-id": "mine"})
    assert (accepted.status_code, accepted.headers["x-request-id"]) == (101, "mine")
    for headers in ({}, {"Authorization": "Bearer wrong"}):
        refused = handshake(keyed, path, headers)
        assert (refused.status_code, refused.headers["www-authenticate"]) == (401, "Bearer")


def test_a_refusal_is_in_the_words_of_its_protocol(keyed):
    assert json.loads(handshake(keyed, "/v1/echo").body)["error"]["code"] == "invalid_api_key"
    assert "API key" in json.loads(handshake(keyed, "/live/echo").body)["fault"]
    refused = handshake(keyed, "/ai/live/echo?model=gpt", BEARER)
    assert (refused.status_code, json.loads(refused.body)) == (404, {"fault": "There is no gpt."})


def test_only_its_own_page_and_invited_sites_may_connect(keyed, local):
    for app, origin, status in (
        (keyed, keyed.url, 101),
        (keyed, "https://friend.test", 101),
        (keyed, "https://stranger.test", 403),
        (local, None, 101),
        (local, local.url, 101),
        (local, "https://friend.test", 403),
        (local, "null", 403),
    ):
        assert handshake(app, "/v1/echo", BEARER, origin).status_code == status, origin
    assert handshake(keyed, "/v1/echo", origin="https://friend.test").status_code == 401


@pytest.mark.parametrize("path", ["/v1/echo", "/gradio_api/queue/join"])
def test_a_strangers_page_is_told_why(local, path):
    assert b"--enable-cors" in handshake(local, path, origin="https://stranger.test").body
    assert b"open it as localhost" in handshake(local, path, origin="http://stranger.test", host="stranger.test").body


def test_the_page_asks_for_the_login_and_has_no_socket(keyed, local):
    login = keyed.http.post("/login", data={"username": "anyone", "password": KEY})
    cookie = {"Cookie": "; ".join(f"{name}={value}" for name, value in login.cookies.items())}
    for path in ("/", "/gradio_api/queue/join", "/gradio_api/app_id", "/static/a"):
        assert handshake(keyed, path).status_code == 401
        assert handshake(keyed, path, cookie).status_code == handshake(local, path).status_code == 404
    assert handshake(keyed, "/v1/echo", cookie).status_code == handshake(keyed, "/health").status_code == 401


def test_through_the_documented_proxy(keyed):
    with proxied(keyed, "documented") as outside:
        assert handshake(outside, "/v1/echo", BEARER, outside.url.removesuffix("/ai")).status_code == 101
        assert handshake(outside, "/v1/echo").status_code == 401
