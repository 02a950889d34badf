"""Every name resolves to this test's own server on loopback, so nothing else is ever contacted."""

import time

import pytest

from tests.support.servers import serving
from triptych.errors import InvalidRequestError
from triptych.media import fetch


def respond(request):
    if request.path == "/drip":
        request.reply()
        for _ in range(100):
            request.wfile.write(b"x")
            time.sleep(0.05)
    elif request.path == "/cut":
        request.reply(b"xx", Content_Length="9")
    elif request.path in ("/loop", "/moved", "/inside", "/file"):
        targets = {"/loop": "/loop", "/moved": "/picture", "/file": f"file://{__file__}"}
        request.reply(
            status=302, Location=targets.get(request.path, f"http://inside.test:{request.server.server_port}/secret")
        )
    else:
        request.reply(b"x" * (5000 if request.path == "/large" else 5), 404 if request.path == "/missing" else 200)


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(fetch, "resolve", lambda host, port: ["127.0.0.1"])
    with serving(respond) as running:
        running.url = f"http://pictures.test:{running.server_port}"
        yield running


@pytest.fixture
def public_server(server, monkeypatch):
    """Only the first address that is asked about counts as public, unless the name is pictures.test again."""
    hosts = []
    monkeypatch.setattr(fetch, "resolve", lambda host, port: hosts.append(host) or ["127.0.0.1"])
    monkeypatch.setattr(fetch, "is_public", lambda address: hosts[-1] == "pictures.test")
    server.hosts = hosts
    return server


def test_a_name_that_resolves_to_this_machine_is_refused_unasked(server):
    with pytest.raises(InvalidRequestError, match="not a public address"):
        fetch.read_url(f"{server.url}/picture", 1000)
    assert not server.seen


def test_it_connects_to_the_address_that_it_checked(public_server):
    assert fetch.read_url(f"{public_server.url}/moved", 1000) == b"xxxxx"
    assert public_server.hosts == ["pictures.test"] * 2
    assert public_server.seen[0].headers["host"].startswith("pictures.test")


@pytest.mark.parametrize(
    ("path", "problem"),
    [
        ("/large", "over"),
        ("/loop", "redirects"),
        ("/inside", "not a public"),
        ("/file", "data URL"),
        ("/missing", "404"),
        ("/cut", "cut short by 7"),
        ("/drip", "took over"),
    ],
)
def test_bounds(public_server, monkeypatch, path, problem):
    monkeypatch.setattr(fetch, "TIME_LIMIT", 1.0 if path == "/drip" else 15.0)
    with pytest.raises(InvalidRequestError, match=problem):
        fetch.read_url(public_server.url + path, 1000)
    assert all(request.path != "/secret" for request in public_server.seen)


def test_which_addresses_are_public():
    """A judgement on strings: no connection is made."""
    private = [
        "127.0.0.1",
        "10.1.2.3",
        "169.254.0.7",
        "100.64.0.1",
        "0.0.0.0",
        "224.0.0.1",
        "::1",
        "fd00::1",
        "fe80::1",
    ]
    disguised = ["::ffff:127.0.0.1", "64:ff9b::a00:1", "2002:7f00:1::"]
    assert not any(map(fetch.is_public, private + disguised))
    assert all(map(fetch.is_public, ["93.184.216.34", "2606:2800:220:1::1"]))
