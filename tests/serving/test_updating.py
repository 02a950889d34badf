"""`pull --update`, against a mock Hub whose repositories get new commits."""

import json

import pytest
from huggingface_hub import constants

from tests.support import tiny
from tests.support.adapters import adapted
from tests.support.apps import eventually
from tests.support.asking import ask, generated, generation_for
from tests.support.checkpoints import REPO, Waiter, fetched
from tests.support.gguf_files import convert, write
from tests.support.mock_hub import COMMIT
from tests.support.tiny_chat import changed, tiny_pair
from triptych.errors import ForbiddenError, InvalidRequestError, TriptychError
from triptych.models.downloaded import downloads, quantized_place
from triptych.models.gguf.checkpoint import GgufCheckpoint
from triptych.models.names import Source
from triptych.speech.voices.voice_files import VoiceFiles
from triptych.speech.voices.voice_names import PIPER_REPO
from triptych.streams.stream import PYTHON, Stream
from triptych.types import TextDelta


def pull(name, update=True):
    generation_for("unused/model").pull(name, stream := Stream(PYTHON), update)
    return " ".join(event.text for event in stream if isinstance(event, TextDelta))


def blobs(hub):
    return {path.read_bytes() for path in hub.cache.glob("*/blobs/*")}


@pytest.fixture(scope="module")
def newer():
    return changed(tiny_pair())


@pytest.fixture
def retrained(saved, newer, hub, pool, tmp_path, monkeypatch):
    """The model is here, and the Hub has newer weights, which this pair holds."""
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    hub.publish(REPO, saved)
    pull(REPO, update=False)
    newer[0].save_pretrained(tmp_path / "new")
    hub.commit(REPO, {"model.safetensors": (tmp_path / "new/model.safetensors").read_bytes(), "README.md": b"New"})
    hub.calls.clear()
    return newer


def test_a_loaded_model_gives_way_to_the_new_revision_and_the_old_leaves_nothing(retrained, hub):
    generation, old = generation_for(REPO), Source(REPO).location()
    (copy := quantized_place(old / "model.safetensors").with_suffix(".int4.proof")).parent.mkdir(parents=True)
    copy.write_bytes(b"old")
    before = ask(generation, temperature=0)
    assert (pull(REPO, update=False), hub.calls) == ("", [])
    assert "from revision c0c0c0c to d1d1d1d. Changed: model.safetensors. Its old files are deleted" in pull(REPO)
    assert ask(generation, temperature=0) == generated(*retrained) != before
    assert (hub.downloads(), old.exists(), copy.exists()) == (["model.safetensors"], False, False)
    assert blobs(hub) <= set(hub.repos[REPO].values())
    assert pull(REPO) == f"{REPO} is current, at revision d1d1d1d."


@pytest.mark.parametrize("fault", ["refused", "cancelled", "damaged", "unknown family", "no Hub"])
def test_an_update_that_fails_leaves_the_old_revision(retrained, hub, saved, fault):
    if fault == "cancelled":
        hub.faults["GET .*safetensors$"] = hub.half_then_stall
        generation_for(REPO).pull(REPO, stream := Stream(PYTHON), True)
        assert hub.stalled.wait(60)
        stream.cancel()
        hub.released.set()
        eventually(lambda: not list(hub.cache.rglob("*.incomplete")))
    else:
        if fault == "damaged":
            hub.commit(REPO, {"model.safetensors": b"No weights"})
        elif fault == "unknown family":
            hub.commit(REPO, {"config.json": json.dumps({"model_type": "of_the_future"}).encode()})
        else:
            hub.faults["safetensors$" if fault == "refused" else "."] = lambda request: request.reply(b"", 403)
        with pytest.raises(TriptychError):
            pull(REPO)
    hub.calls.clear()
    assert (fetched() / "model.safetensors").read_bytes() == (saved / "model.safetensors").read_bytes()
    assert (fetched().name, hub.calls) == (COMMIT, [])


def test_edits_other_programs_files_and_other_branches_are_spared(retrained, hub):
    old = Source(REPO).location()
    (old / "chat_template.jinja").write_text(mine := "Mine " * 99)
    (old / "model.onnx").write_text("Theirs")
    hub.commit(REPO, {"chat_template.jinja": b"{{ messages }}"})
    assert f"stays as {old / 'chat_template.jinja'}" in pull(REPO)
    assert {path.read_text() for path in old.iterdir()} == {mine, "Theirs"}
    (old.parents[1] / "refs/v2").write_text((tagged := Source(REPO).location()).name)
    hub.commit(REPO, {"README.md": b"Newer"})
    assert f"No file that it needs has changed. The old revision stays, since {REPO}@v2" in pull(REPO)
    assert fetched(f"{REPO}@v2") == tagged != fetched()


def test_an_adapters_base_is_updated_with_it(retrained, hub, tmp_path):
    model, config = adapted(retrained[0], tmp_path / "adapter"), tmp_path / "adapter/adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"base_model_name_or_path": REPO}))
    hub.publish("someone/adapter", tmp_path / "adapter")
    before = ask(generation := generation_for("someone/adapter"), temperature=0)
    assert "someone/adapter is current" in pull("someone/adapter")
    assert ask(generation, temperature=0) == generated(model, retrained[1]) != before


def test_the_gguf_files_of_a_repository_move_together(hub, tmp_path):
    def gguf(size):
        write(tmp_path / "one.gguf", *convert(tiny.language_model("llama", vocab_size=size)))
        return (tmp_path / "one.gguf").read_bytes()

    hub.repos[REPO] = {f"m-{tag}.gguf": gguf(512 + at) for at, tag in enumerate(["F32", "F16", "Q8_0", "Q4_0", "Q5_0"])}
    for tag in ("F32", "F16", "Q8_0", "Q4_0"):
        pull(f"{REPO}:{tag}", update=False)
    hub.commit(REPO, {"m-F32.gguf": None, "n-F32.gguf": gguf(600), "m-F16.gguf": gguf(601), "m-Q4_0.gguf": None})
    hub.calls.clear()
    told = pull(f"{REPO}:F32")
    assert ("Changed: m-F16.gguf, n-F32.gguf." in told, f"stays as {REPO}@{COMMIT}:Q4_0" in told) == (True, True)
    assert hub.downloads() == ["m-F16.gguf", "n-F32.gguf"]
    names = [f"{REPO}:F32", f"{REPO}:F16", f"{REPO}:Q8_0", f"{REPO}@{COMMIT}:Q4_0"]
    assert {GgufCheckpoint(Source(name)).paths[0].read_bytes() for name in names} == blobs(hub)


def test_a_voice_is_updated_and_the_others_still_need_no_network(hub):
    names = ["en_US-ann-low", "en_US-bob-low"]
    ann, bob = (f"en/en_US/{name.split('-')[1]}/low/{name}.onnx" for name in names)
    hub.repos[PIPER_REPO] = {ann: b"Ann", f"{ann}.json": b"{}", bob: b"Bob", f"{bob}.json": b"{}"}
    for name in names:
        pull(name, update=False)
    hub.commit(PIPER_REPO, {ann: b"Anne"})
    assert f"Changed: {ann}." in pull(names[0])
    hub.calls.clear()
    assert [VoiceFiles(Source(name), Waiter().report).model.read_bytes() for name in names] == [b"Anne", b"Bob"]
    assert (hub.calls, blobs(hub), sorted(each.name for each in downloads())) == ([], {b"Anne", b"Bob", b"{}"}, names)


def test_what_cannot_be_updated_is_refused(retrained, saved):
    with pytest.raises(ForbiddenError, match="owner"):
        generation_for(REPO).pull(REPO, Stream(), True)
    for name, cause in ((str(saved), "not from the Hub"), (f"{REPO}@{COMMIT}", "one commit")):
        with pytest.raises(InvalidRequestError, match=cause):
            pull(name)
