"""int4 weights are made once, and made again whenever the copy on disk cannot be trusted."""

import os
import shutil

import pytest
from safetensors.torch import load_file

from tests.engine.families.test_checkpoints import errors_on_text, from_files
from tests.support import tiny
from triptych.engine import disk_copy, select
from triptych.engine.families.description import UnsupportedError
from triptych.engine.quantizing import Recipe
from triptych.errors import QuantizationError


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Returns whether it had to quantize, and its logits' errors."""
    model, calls, quantize = tiny.language_model("llama"), [], Recipe.quantize
    model.save_pretrained(tmp_path / "model")
    monkeypatch.setattr(disk_copy, "SHARD_BYTES", 10_000)
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", tmp_path / "assets")
    monkeypatch.setattr(Recipe, "quantize", lambda *arguments: calls.append(1) or quantize(*arguments))

    def load():
        calls.clear()
        errors = errors_on_text(model, from_files(model, tmp_path / "model", "int4")).tolist()
        return bool(calls), errors

    return load


@pytest.mark.parametrize("change", ["cut", "flipped", "swapped", "saved again"])
def test_a_second_start_quantizes_nothing_unless_something_changed(load, tmp_path, change):
    (first, errors), second = load(), load()
    assert (first, second) == (True, (False, errors))
    shards = sorted((tmp_path / "assets").rglob("*.safetensors"))
    copy = shards[1]
    assert load_file(copy)["0"].nbytes == 10_000
    data = copy.read_bytes()
    if change == "saved again":
        os.utime(tmp_path / "model/model.safetensors", (1, 1))
    elif change == "swapped":
        shutil.copy(shards[0], copy)
    else:
        copy.write_bytes(data[:-9] if change == "cut" else data[:-9] + bytes([data[-9] ^ 1]) + data[-8:])
    (unfinished := copy.with_name(".tmpKilled")).write_bytes(b"of a killed process")
    os.utime(unfinished, (1, 1))
    assert [load(), load()] == [(True, errors), (False, errors)]
    assert sorted(path for path in copy.parent.iterdir() if path.suffix not in (".lock", ".proof")) == shards


def test_a_proof_is_skipped_only_where_the_same_one_has_passed(load, monkeypatch):
    def fail(*_):
        raise UnsupportedError("it was tried again")

    load()
    monkeypatch.setattr(select, "prove", fail)
    load()
    monkeypatch.setattr("triptych.engine.proof.transformers.__version__", "5.99.0")
    for _ in range(2):
        with pytest.raises(QuantizationError, match="tried again"):
            load()


def test_with_no_room_on_disk_it_still_loads(load, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(shutil, "disk_usage", lambda path, real=shutil.disk_usage: real(path)._replace(free=1000))
    assert [load()[0], load()[0]] == [True, True]
    assert "nearly full" in caplog.text
    assert not list((tmp_path / "assets").rglob("*.safetensors"))
