"""Starting on a poor machine, and what is left after closing."""

import asyncio
import gc
import socket
import time
import weakref
from contextlib import closing
from http.client import HTTPConnection

import pytest
from gradio_client import Client
from transformers import AutoModelForCausalLM, AutoTokenizer

import triptych
from tests.support.apps import CHAT, SMALL, App, eventually, free_port, launched
from tests.support.files import no_room
from triptych import server
from triptych.library import shared


@pytest.fixture(autouse=True)
def library_as_it_was(monkeypatch):
    for name in ("_shared", "_settings"):
        monkeypatch.setattr(shared, name, None)


def is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def assert_freed(references):
    eventually(lambda: gc.collect() >= 0 and not any(each() for each in references), 30)


def test_an_idle_connection_outlasts_the_five_seconds_for_which_clients_reuse_it(app):
    with closing(HTTPConnection(app.url.removeprefix("http://"))) as connection:
        for pause in (0, 6):
            time.sleep(pause)
            connection.request("GET", "/health")
            response = connection.getresponse()
            response.read()
            assert response.status == 200


def test_closing_frees_the_page_and_a_model_in_memory_and_keeps_the_settings(app):
    pair = AutoModelForCausalLM.from_pretrained(CHAT), AutoTokenizer.from_pretrained(CHAT)
    running = triptych.launch(model=pair, port=free_port(), block=False, default_seed=7, device="cpu")
    assert "in memory" in triptych.chat("Hi", max_tokens=2).model
    assert "in memory" in App(running.url).chat(max_tokens=2).model
    assert Client(running.url, verbose=False).predict("Hi", max_tokens=2, api_name="/chat")
    held = [weakref.ref(each) for each in (running._page, running._generation, shared.shared_generation())]
    model = weakref.ref(pair[0])
    running.close()
    running.close()
    assert_freed(held)
    del pair
    assert_freed([model])
    assert shared.shared_generation().settings.default_seed == 7
    held = [weakref.ref(running)]
    del running
    assert_freed(held)


def test_closing_an_older_server_leaves_the_newer_ones_model_to_the_library(app):
    pair = AutoModelForCausalLM.from_pretrained(CHAT), AutoTokenizer.from_pretrained(CHAT)
    older, newer = (triptych.launch(model=pair, port=free_port(), block=False, tabs="chat") for _ in range(2))
    with newer:
        older.close()
        assert "in memory" in triptych.chat("Hi", max_tokens=2).model


def test_a_temporary_folder_that_takes_no_file(tmp_path, monkeypatch):
    options = SMALL | {"port": free_port(), "block": False, "tabs": "chat"}
    monkeypatch.setenv("GRADIO_TEMP_DIR", str(tmp_path))
    with no_room(20_000), pytest.raises(triptych.TriptychError, match=f"temporary folder {tmp_path}: File too large"):
        triptych.launch(**options)
    assert not list(tmp_path.iterdir())
    (tmp_path / "a-file").touch()
    monkeypatch.setenv("GRADIO_TEMP_DIR", str(tmp_path / "a-file"))
    with pytest.raises(triptych.TriptychError, match=r"Not a directory.*GRADIO_TEMP_DIR"):
        triptych.launch(**options)
    assert not is_open(options["port"])


def test_a_start_that_fails_late_closes_its_port(monkeypatch):
    port = free_port()
    monkeypatch.setattr("gradio.Blocks.run_startup_events", lambda _: 1 / 0)
    with pytest.raises(Exception, match="Couldn't start"), launched(port=port, tabs="chat"):
        pass
    assert not is_open(port)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_port_that_is_taken(app):
    with pytest.raises(triptych.TriptychError, match="it is taken"), launched(port=app.http.base_url.port, tabs="chat"):
        pass
    assert app.http.get("/health").status_code == 200


def test_it_starts_on_a_machine_too_busy_for_gradios_checks(monkeypatch):
    """They allow 5 s for the server to start, and 3 s for its page."""
    answer = server._SharedPort.__call__

    async def slowly(self, scope, receive, send):
        await asyncio.sleep(5.5 if scope.get("path", "/") == "/" else 0)
        await answer(self, scope, receive, send)

    monkeypatch.setattr(server._SharedPort, "__call__", slowly)
    with launched(tabs="chat") as app:
        assert app.chat().choices[0].message.content
