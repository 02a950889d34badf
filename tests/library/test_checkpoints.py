"""A checkpoint gives back only what the same weights answered."""

import os
import shutil
import stat

import numpy as np
import peft
import pytest

import triptych
from tests.support import mock_hub
from tests.support.adapters import adapted, lora
from tests.support.apps import user
from tests.support.asking import generation_for
from tests.support.servers import serving
from tests.support.tiny_chat import changed, saved, tiny_pair
from triptych.flows.batches.journal import Journal
from triptych.generation import Generation
from triptych.settings import read_settings

pytestmark = pytest.mark.usefixtures("library")
ROWS = ["Name a fruit.", "Name a river."]


@pytest.fixture
def drawn(tmp_path):
    """Answers at random, so that the same text twice can only come from the checkpoint."""

    def texts(rows=ROWS, **options):
        options = {"checkpoint": tmp_path / "run.db", "temperature": 2, "max_tokens": 4, "progress": False} | options
        replies = triptych.batch(rows, **options)
        assert [each.error for each in replies] == [None] * len(replies)
        return [each.text for each in replies]

    return texts


@pytest.fixture
def use(monkeypatch):
    return lambda generation: monkeypatch.setattr("triptych.library.shared._shared", generation)


def as_vllm(request, root):
    if request.command == "GET":
        return request.reply({"data": [{"id": "served", "owned_by": "vllm", "root": root}]})
    request.reply()
    request.event({"choices": [{"delta": {"content": os.urandom(8).hex()}, "finish_reason": "stop"}]})


def all_differ(before, after):
    return set(before).isdisjoint(after)


def test_a_pair_is_asked_again_once_it_is_trained_and_not_once_it_is_loaded_again(drawn):
    first = drawn(model=(pair := tiny_pair()))
    assert drawn(model=tiny_pair()) == first
    assert all_differ(first, second := drawn(model=changed(pair)))
    assert drawn(model=pair) == second


def test_a_pairs_adapters_and_hooks_count(drawn):
    base, tokenizer = tiny_pair()
    pair = peft.get_peft_model(base, lora()), tokenizer
    first = drawn(model=pair)
    with pair[0].disable_adapter():
        assert all_differ(first, drawn(model=pair))
    assert drawn(model=pair) == first
    strength = [1.0]
    base.model.norm.register_forward_hook(lambda _module, _inputs, output: output * strength[0])
    assert all_differ(first, steered := drawn(model=pair))
    strength[0] = 0.5
    assert all_differ(steered, drawn(model=pair))


def test_a_folder_is_known_by_its_contents_and_an_adapter_by_its_base_too(drawn, tmp_path):
    folder = saved(pair := tiny_pair(), tmp_path / "model")
    pair[0].name_or_path = folder
    adapted(pair[0], adapter := tmp_path / "adapter")
    first, first_adapted = drawn(model=folder), drawn(model=adapter)
    saved(pair, folder)
    assert (drawn(model=folder), drawn(model=adapter)) == (first, first_adapted)
    adapted(pair[0], adapter, seed=1)
    assert all_differ(first_adapted, second_adapted := drawn(model=adapter))
    saved(changed(pair), folder)
    assert (all_differ(first, drawn(model=folder)), all_differ(second_adapted, drawn(model=adapter))) == (True, True)


def test_precision_template_and_configured_defaults_count(drawn, use, tmp_path):
    folder, seen = saved(tiny_pair(), tmp_path / "model"), []
    for settings in ({}, {"quantization": "int8"}, {"chat_template": "{{ messages[0].content }}"}, {"default_seed": 1}):
        use(generation_for(folder, **settings))
        texts = drawn()
        assert all_differ(seen, texts)
        seen += texts
    use(generation_for(folder, quantization="auto"))
    assert drawn() == seen[2:4]


def test_a_hub_model_is_known_by_its_commit(drawn, request, tmp_path, monkeypatch):
    saved(pair := tiny_pair(), tmp_path / "model")
    hub = request.getfixturevalue("hub")  # only now, since it hides the real tokenizer
    hub.publish("ours/tiny", tmp_path / "model")
    first = drawn(model="ours/tiny")
    saved(changed(pair), tmp_path / "model")
    hub.publish("ours/tiny", tmp_path / "model")
    monkeypatch.setattr(mock_hub, "COMMIT", "d1" * 20)
    triptych.unload("ours/tiny")
    shutil.rmtree(hub.cache)
    assert all_differ(first, drawn(model="ours/tiny"))
    triptych.unload("ours/tiny")


def test_a_remote_server_with_another_model_behind_the_same_name(drawn, use):
    with serving(lambda request: as_vllm(request, root)) as server:
        use(Generation(read_settings(remote_url=f"{server.url}/v1")))
        root = "first"
        assert drawn() == (first := drawn())
        root = "second"
        assert all_differ(first, drawn())


@pytest.mark.parametrize("has_checkpoint", [True, False])
def test_a_folder_that_is_saved_during_a_run_gives_no_mix(drawn, tmp_path, has_checkpoint):
    folder = saved(pair := tiny_pair(), tmp_path / "model")

    def rows():
        yield ROWS[0]
        saved(changed(pair), folder)
        yield ROWS[1]

    with pytest.raises(triptych.GenerationError, match="changed while the batch ran"):
        drawn(rows(), model=folder, **{} if has_checkpoint else {"checkpoint": None})


def test_rows_that_have_moved_keep_their_answers_and_equal_rows_each_their_own(drawn):
    first = drawn([ROWS[0], ROWS[1], ROWS[0]], max_tokens=8)
    assert len(set(first)) == 3
    assert drawn(["New", ROWS[1], ROWS[0], ROWS[0]], max_tokens=8)[1:] == [first[1], first[0], first[2]]


def test_a_picture_is_known_by_its_pixels(drawn, use):
    def with_pixel(value):
        pixels = np.zeros((64, 64, 3), np.uint8)
        pixels[32, 32] = value  # which the array's repr leaves out
        return drawn([user([{"type": "image_url", "image_url": {"url": pixels}}])])

    with serving(lambda request: as_vllm(request, "first")) as server:
        use(Generation(read_settings(remote_url=f"{server.url}/v1")))
        assert with_pixel(0) == with_pixel(0) != with_pixel(255)


def test_a_checkpoint_and_its_log_are_the_users_alone(tmp_path):
    def modes():
        return {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()}

    for _ in ("new", "left open to all"):
        (journal := Journal(tmp_path / "run.db")).put(0, "An answer")
        assert modes() == {"run.db": 0o600, "run.db-wal": 0o600}
        journal.close()
        (tmp_path / "run.db").chmod(0o644)
