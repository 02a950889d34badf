"""A model's files are read once, and its card still follows every change."""

import io
import json
import shutil
from pathlib import Path

import pytest
from transformers import AutoModelForCausalLM

from tests.support.adapters import adapted
from tests.support.apps import user
from tests.support.asking import ask, generation_for
from tests.support.checkpoints import REPO
from triptych.models import file_stamps
from triptych.models.names import Source
from triptych.streams.stream import PYTHON, Stream

SCHEMA = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"enum": [17]}}}


@pytest.fixture(autouse=True)
def settled_files(monkeypatch):
    """Files that were just written are always read again, which would hide both a cache and its faults."""
    monkeypatch.setattr(file_stamps, "CLOCK_TICK", -1)


def card_of(generation, name):
    return generation.directory.card(generation.catalog.resolve(name, "chat_model", trusted=True))


def test_a_request_to_a_known_model_opens_none_of_its_files(folder, saved, hub, tmp_path, monkeypatch):
    hub.publish(REPO, saved)
    base, adapter, unloaded = folder(), str(tmp_path / "adapter"), folder("unloaded")
    adapted(AutoModelForCausalLM.from_pretrained(base), tmp_path / "adapter", 0)
    generation = generation_for(base)

    def use_each():
        for name in (base, adapter, REPO):
            assert ask(generation, model=name, messages=user("Hi"), response_format=SCHEMA)
        for name in (base, adapter, REPO, unloaded):
            card = generation.inspect(name, Stream(PYTHON))
            assert (card.is_blind, card.context_length, card.files.nbytes > 0) == (True, 2048, True)

    use_each()
    opened, real_open = [], io.open
    for name in ("io.open", "builtins.open"):
        monkeypatch.setattr(name, lambda file, *a, **k: opened.append(str(file)) or real_open(file, *a, **k))
    use_each()
    places = (str(tmp_path), str(Source(REPO).location().parents[1]))
    assert [file for file in opened if file.startswith(places)] == []
    Path(unloaded, "config.json").touch()
    use_each()
    assert f"{unloaded}/config.json" in opened


def test_a_card_follows_a_pull_a_new_commit_and_a_removal(saved, hub, pool):
    hub.publish(REPO, saved)
    generation = generation_for(REPO)
    assert card_of(generation, REPO).capabilities is None
    generation.pull(REPO, stream := Stream())
    list(stream)
    assert card_of(generation, REPO).context_length == 2048

    old = Source(REPO).location()
    (new := old.with_name("d1" * 20)).mkdir()
    (new / "config.json").write_text(json.dumps({"max_position_embeddings": 77}))
    (old.parents[1] / "refs/main").write_text(new.name)
    assert card_of(generation, REPO).context_length == 77

    shutil.rmtree(old.parents[1])
    assert card_of(generation, REPO).capabilities is None


def test_a_card_has_the_context_of_the_loaded_model_only_while_that_is_loaded(folder):
    generation = generation_for(model := folder(), cache_gb=0.0004)
    assert card_of(generation, model).context_length == 2048
    ask(generation)
    assert 500 < card_of(generation, model).context_length < 1000
    generation.unload(model, Stream(PYTHON))
    assert card_of(generation, model).context_length == 2048


def test_a_file_is_not_taken_for_unchanged_within_a_tick_of_the_clock(tmp_path, monkeypatch):
    (file := tmp_path / "main").write_text("one")
    assert file_stamps.stamp(file) == file_stamps.stamp(file)
    monkeypatch.setattr(file_stamps, "CLOCK_TICK", 3600)
    assert file_stamps.stamp(file) != file_stamps.stamp(file)
