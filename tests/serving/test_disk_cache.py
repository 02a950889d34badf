"""The cache on disk, as a server's clients and Python meet it."""

import pytest

from tests.support.apps import launched, user
from tests.support.tiny_chat import saved, tiny_pair
from triptych.engine.kv import disk_writer
from triptych.generation import Generation
from triptych.settings import read_settings
from triptych.streams.stream import PYTHON, Stream

LONG = "one two three four five " * 220
PROXIED = {"X-Forwarded-For": "192.0.2.1"}


@pytest.fixture(autouse=True)
def any_prefill_is_costly(monkeypatch):
    monkeypatch.delenv("TRIPTYCH_DISK_CACHE_GB")
    monkeypatch.setattr(disk_writer, "FEWEST_SECONDS_SAVED", -1)


def test_after_an_unload_each_local_client_finds_its_own_prompt(tmp_path):
    def finds(headers, **fields):
        body = {"messages": user(LONG), "max_tokens": 1, **fields}
        usage = app.http.post("/v1/chat/completions", json=body, headers=headers).json()["usage"]
        return usage["prompt_tokens_details"]["cached_tokens"] > 1000

    with launched(chat_model=saved(tiny_pair(), tmp_path / "model"), home=tmp_path / "home", tabs="chat") as app:
        owner, browser = {"Authorization": f"Bearer {app.owner_token}"}, {"x-triptych-browser": "b" * 32}
        assert not any(map(finds, ({}, owner, PROXIED)))
        engine = app.backend().engine
        assert app.post("/v1/models/unload", model="default").status_code == 200
        assert app.backend().engine is not engine
        assert [finds(browser), finds({}, cache_salt="a"), finds(PROXIED)] == [False] * 3
        assert [finds({}), finds(owner)] == [True] * 2
        app.post("/v1/models/unload", model="default")


def test_a_model_in_memory_has_none_and_says_so_if_one_was_asked_for(tmp_path, caplog):
    generation = Generation(read_settings(home=tmp_path, disk_cache_gb=1, device="cpu"), tiny_pair())
    generation.load("default", Stream(PYTHON), "chat_model")
    assert "has no cache on disk: it was handed over in memory" in caplog.text
