"""Listing, pulling, loading and unloading, through the ollama package."""

from datetime import UTC, datetime, timedelta

import ollama
import pytest

from tests.support import tiny
from tests.support.apps import CHAT, VISION, eventually, launched, user
from tests.support.gguf_files import convert, write
from triptych.engine.memory import Budget

ONE = {"num_predict": 1}
STRANGER = {"X-Forwarded-For": "192.0.2.1"}


@pytest.fixture(scope="module")
def tiny_app(saved):
    """As others can reach it, it offers only some of the Hub's models."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("triptych.settings.Settings.public", True)
        with launched(chat_model=str(saved), allow_models="open/*", memory_budget_gb=5, tabs="chat") as app:
            app.backend()
            yield app


def loaded(client, name):
    return next((each for each in client.ps().models if each.model == f"{name}:latest"), None)


def test_tags_show_and_version(app, client):
    listed = {each.model: each for each in client.list().models}
    embedder = app.generation.catalog.roles["embedding_model"].name
    assert {f"{name}:latest" for name in (CHAT, VISION, embedder)} <= listed.keys()
    assert not any("whisper" in name or "ljspeech" in name for name in listed)
    chat, shown = listed[f"{CHAT}:latest"], client.show(f"hf.co/{CHAT}:latest")
    assert (round(chat.size / 1e6), len(chat.digest), chat.details) == (269, 64, shown.details)
    assert (chat.details.family, chat.details.parameter_size) == ("llama", "134.52M")
    assert (shown.modelinfo["llama.context_length"], shown.capabilities) == (8192, ["completion", "tools"])
    assert "<|im_start|>" in shown.template
    assert "vision" in client.show(VISION).capabilities
    assert client.show(embedder).capabilities == ["embedding"]
    assert app.post("/api/show", name="default").json()["details"]["family"] == "llama"
    assert app.http.get("/api/version").json()["version"].count(".") == 2
    assert app.http.head("/").status_code == 200  # the command-line client's first call


def test_nothing_is_deleted_created_copied_or_pushed(app, client, tmp_path):
    (tmp_path / "blob").write_text("weights")
    for attempt in (
        lambda: client.delete(CHAT),
        lambda: client.create("mine", from_=CHAT),
        lambda: client.copy(CHAT, "mine"),
        lambda: client.push(CHAT),
        lambda: client.create_blob(tmp_path / "blob"),
    ):
        with pytest.raises(ollama.ResponseError, match="does not delete, create") as refused:
            attempt()
        assert refused.value.status_code == 403
    missing = app.http.get("/api/nothing")
    assert (missing.status_code, "Of Ollama's routes" in missing.json()["error"]) == (404, True)


def test_keep_alive(tiny_app, saved):
    client, name = ollama.Client(tiny_app.url), str(saved)

    def time_left():
        return loaded(client, name).expires_at - datetime.now(UTC)

    assert time_left() > timedelta(days=365)
    assert client.generate(name, keep_alive="1h").done_reason == "load"
    client.chat(name, user("Hi"), options=ONE)
    assert timedelta(minutes=50) < time_left() < timedelta(minutes=61)
    assert (loaded(client, name).size > 1e6, loaded(client, name).size_vram) == (True, 0)

    engine = tiny_app.backend().engine
    assert client.chat(name, keep_alive=0).done_reason == "unload"
    assert (loaded(client, name), engine.alive) == (None, False)
    assert client.chat(name, user("Hi"), options=ONE, keep_alive=0).eval_count == 1
    eventually(lambda: not loaded(client, name))
    client.generate(name, keep_alive=0.05)
    eventually(lambda: not loaded(client, name))
    client.generate(name)
    assert time_left() > timedelta(days=365)


def test_a_stranger_cannot_change_how_long_a_model_stays(tiny_app, saved):
    stranger, name = ollama.Client(tiny_app.url, headers=STRANGER), str(saved)
    assert stranger.generate(name).done_reason == "load"
    for attempt in (stranger.generate, stranger.chat, stranger.embed):
        with pytest.raises(ollama.ResponseError, match="may load and unload") as refused:
            attempt(name, keep_alive=0)
        assert refused.value.status_code == 403
    assert stranger.chat(name, user("Hi"), options=ONE, keep_alive=0).done
    assert loaded(stranger, name).expires_at - datetime.now(UTC) > timedelta(days=365)


def test_a_pull_reports_bytes_and_loads_nothing(tiny_app, saved, hub):
    client, size = ollama.Client(tiny_app.url), (saved / "model.safetensors").stat().st_size
    hub.publish("open/tiny", saved)
    with pytest.raises(ollama.ResponseError) as absent:
        client.show("open/tiny")
    assert (absent.value.status_code, hub.calls) == (404, [])
    first, *progress, last = client.pull("open/tiny:latest", stream=True)
    assert (first.status, last.status) == ("pulling manifest", "success")
    counts = [each.completed for each in progress]
    assert (counts[0], counts[-1], counts) == (0, size, sorted(counts))
    assert [(each.total, each.digest[:7]) for each in progress] == [(size, "sha256:")] * len(progress)
    assert "open/tiny:latest" in [each.model for each in client.list().models]
    assert client.show("open/tiny").details.family == "llama"
    assert not loaded(client, "open/tiny")
    hub.calls.clear()
    assert client.pull("open/tiny").status == "success"
    assert client.generate("open/tiny", "Hi", options=ONE, keep_alive=0).done
    assert hub.calls == []


def test_a_gguf_file_is_pulled_by_its_tag(tiny_app, hub, tmp_path):
    client, model = ollama.Client(tiny_app.url), tiny.language_model("llama", vocab_size=512)
    (folder := tmp_path / "repo").mkdir()
    for name in ("tiny-F32.gguf", "tiny-Q8_0.gguf"):
        write(folder / name, *convert(model))
    hub.publish("open/files", folder)
    assert client.pull("hf.co/open/files:F32").status == "success"
    [listed] = [each for each in client.list().models if each.model.startswith("open/files")]
    assert (listed.model, hub.downloads()) == ("open/files:F32", ["tiny-F32.gguf"])
    assert (listed.details.format, listed.details.quantization_level) == ("gguf", "F32")
    assert client.show(listed.model).modelinfo["general.parameter_count"] == model.num_parameters()


@pytest.mark.parametrize(
    "name", ["closed/tiny", "hf.co/closed/tiny:latest", "open/../closed/tiny", "/etc", "llama3:8b"]
)
def test_a_pull_names_only_what_a_chat_may(tiny_app, saved, hub, name):
    hub.publish("closed/tiny", saved)
    for route in ("/api/pull", "/api/show", "/api/generate", "/v1/models/load"):
        assert tiny_app.post(route, model=name).status_code == 404
    assert hub.calls == []


def test_a_pull_of_what_is_missing_too_large_or_cut_off(tiny_app, saved, hub, monkeypatch):
    client = ollama.Client(tiny_app.url)
    hub.publish("open/tiny", saved)
    with pytest.raises(ollama.ResponseError, match="not found on the Hugging Face Hub"):
        client.pull("open/missing")
    with monkeypatch.context() as patch:
        patch.setattr(Budget, "of", lambda _: Budget(weights=1000, total=1000))
        with pytest.raises(ollama.ResponseError, match="memory budget"):
            client.pull("open/tiny")
    assert "model.safetensors" not in hub.downloads()
    hub.faults["safetensors$"] = lambda request: request.reply(b"", 403)
    with pytest.raises(ollama.ResponseError, match="The Hub refused"):
        list(client.pull("open/tiny", stream=True))


def test_a_pull_ends_when_its_client_leaves(tiny_app, saved, hub):
    hub.publish("open/tiny", saved)
    hub.faults["GET .*safetensors$"] = hub.half_then_stall
    with tiny_app.http.stream("POST", "/api/pull", json={"model": "open/tiny"}):
        assert hub.stalled.wait(60)
    eventually(lambda: not len(tiny_app.generation.admission))
    hub.released.set()
    eventually(lambda: not list(hub.cache.rglob("*.incomplete")))
    assert not list(hub.cache.rglob("*.safetensors"))
