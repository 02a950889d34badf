"""The owner's token, and what makes the key hard to guess."""

import os
import secrets
import stat
import sys

import httpx2
import pexpect
import pytest

from tests.support.apps import ROOT, SMALL, eventually, free_port, launched
from triptych import running
from triptych.errors import InvalidRequestError
from triptych.home.owner import owner_token
from triptych.settings import read_settings
from triptych.web import guesses
from triptych.web.auth import refuse_guessable_key

KEY = "a-key-for-tests"
STANDING = "/gradio_api/page/standing"


def bearer(key, address="192.0.2.1"):
    return {"Authorization": f"Bearer {key}", "X-Forwarded-For": address}


@pytest.fixture(scope="module")
def locked(app):
    with launched(api_key=KEY, tabs="chat") as started:
        yield started


def test_the_token_lasts_and_is_the_users_alone(tmp_path):
    home = tmp_path / "not yet" / "a home"
    token, file = owner_token(home), home / "owner-token"
    assert owner_token(home) == token != owner_token(tmp_path)
    assert [stat.S_IMODE(each.stat().st_mode) for each in (home, file)] == [0o700, 0o600]
    file.write_bytes(b"\xff")
    assert token != owner_token(home) == owner_token(home) == file.read_text()
    assert running.owner_token_for("http://127.0.0.1:7861") is None
    with running.noted_as_running("http://127.0.0.1:7861", home):
        assert running.owner_token_for("http://127.0.0.1:7861") == file.read_text()


def test_only_the_token_makes_an_owner(app, locked):
    def is_owner(at, key):
        with httpx2.Client(base_url=at.url, headers={"Authorization": f"Bearer {key}"}) as client:
            client.post("/login", data={"username": "a", "password": key})
            return client.get(STANDING).json()["isOwner"]

    assert [is_owner(app, "none"), is_owner(locked, KEY)] == [False, False]
    assert [is_owner(each, each.owner_token) for each in (app, locked)] == [True, True]
    assert locked.http.get("/v1/models", headers=bearer(locked.owner_token)).status_code == 200


def test_the_owner_may_load_models_from_anywhere(app):
    asked = [bearer(key) for key in ("none", app.owner_token)]
    replies = [app.http.post("/v1/models/load", json={"model": "default"}, headers=each) for each in asked]
    assert [reply.status_code for reply in replies] == [403, 200]


def test_a_terminal_on_a_desktop_opens_a_link_that_works_once(tmp_path):
    opened, browser = tmp_path / "opened", tmp_path / "browser"
    browser.write_text(f'#!/bin/sh\necho "$1" > {opened}\n')
    browser.chmod(0o700)
    env = os.environ | {"BROWSER": str(browser), "DISPLAY": ":9", "SSH_CONNECTION": ""}
    flags = ["--port", str(free_port()), "--tabs", "chat", "--chat-model", SMALL["chat_model"]]
    with pexpect.spawn(sys.executable, ["app.py", *flags], cwd=ROOT, env=env, encoding="utf-8") as terminal:
        terminal.expect(r"Open: \S+token=(\w+) ", timeout=180)
        link = eventually(lambda: opened.exists() and opened.read_text().strip())
        first, second = (httpx2.get(link, headers={"Accept": "text/html"}, timeout=60) for _ in range(2))
        assert terminal.match[1] not in link
        assert (first.headers["location"], second.status_code) == (f"?token={terminal.match[1]}", 200)


def test_guesses_wait_ever_longer_and_the_right_key_is_never_refused():
    judge = guesses.Guesses()
    assert judge.wait_for("192.0.2.1", True, 0) == 0
    waits = [judge.wait_for("192.0.2.1", False, 0) for _ in range(200)]
    assert waits == sorted(waits)
    assert (max(waits[:9]), waits[19], waits[-1]) == (0, pytest.approx(2), 10)
    assert [judge.wait_for(each, True, 0) for each in ("192.0.2.1", "192.0.2.2")] == [0, 0]
    assert judge.wait_for("192.0.2.1", False, 60) == 0
    # One network is one guesser, and a first right key is no quicker than a wrong one.
    waits = [judge.wait_for(f"2001:db8::{n}", False, 0) for n in range(200)]
    assert [judge.wait_for("2001:db8::a", True, 0) for _ in range(2)] == [waits[-1], 0] == [10, 0]


@pytest.mark.parametrize("door", ["api", "login", "page"])
def test_every_door_that_checks_the_key_slows_guesses(locked, monkeypatch, door):
    waits, wait_for, address = [], guesses.Guesses.wait_for, f"198.51.100.{len(door)}"
    monkeypatch.setattr(guesses.Guesses, "wait_for", lambda *given: waits.append(wait_for(*given)))
    monkeypatch.setattr(guesses, "SECONDS_A_GUESS", 60)

    def status_of(key):
        if door == "login":
            form = {"username": "a", "password": key}
            return httpx2.post(f"{locked.url}/login", data=form, headers={"X-Forwarded-For": address}).status_code
        route = "/v1/models" if door == "api" else "/gradio_api/info"
        return httpx2.get(locked.url + route, headers=bearer(key, address)).status_code

    assert {status_of(f"guess-{n}") for n in range(12)} <= {400, 401}
    assert [wait > 0 for wait in waits] == [False] * 10 + [True] * 2
    assert door == "page" or status_of(KEY) == 200


@pytest.mark.parametrize("place", [{"host": "0.0.0.0"}, {"share": True}, {"root_path": "https://a.test/ai"}])
def test_a_guessable_key_is_refused_in_public(place):
    for key in ("a", "hunter2", "password1234", "1234567890123456", "a" * 40, "abababababababab", "QwertyuiopAdmin1"):
        refuse_guessable_key(read_settings(api_key=key))
        with pytest.raises(InvalidRequestError, match="easy to guess"):
            refuse_guessable_key(read_settings(api_key=key, **place))
    for key in (secrets.token_hex(16), "otter lamp violet drum", KEY):
        refuse_guessable_key(read_settings(api_key=key, **place))


def test_the_app_does_not_start_in_public_with_one():
    with pytest.raises(InvalidRequestError, match="easy to guess"), launched(api_key="a", host="0.0.0.0"):
        pass
