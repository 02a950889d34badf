import shutil

import pytest
from transformers import AutoTokenizer

from tests.support import tiny
from tests.support.apps import CHAT
from triptych.serving import pool as pool_module
from triptych.serving.pool import Pool


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    tiny.language_model("llama", vocab_size=49152).save_pretrained(folder)
    AutoTokenizer.from_pretrained(CHAT).save_pretrained(folder)
    return folder


@pytest.fixture
def pool(monkeypatch):
    """One of this test's own."""
    monkeypatch.setattr("triptych.generation.pool", pool := Pool())
    monkeypatch.setattr("triptych.serving.directory.pool", pool)
    yield pool
    pool.shut_down()


@pytest.fixture
def folder(saved, tmp_path, pool):
    """Makes copies of a tiny model."""
    return lambda name="model": str(shutil.copytree(saved, tmp_path / name))


@pytest.fixture
def opened(pool, monkeypatch):
    """The name under which each load began."""
    names, real_open = [], pool_module._open
    monkeypatch.setattr(pool_module, "_open", lambda slot: (names.append(slot.entry.name), real_open(slot))[1])
    return names
