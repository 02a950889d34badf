import pytest

from tests.support import gguf_files, tiny
from triptych.serving.pool import Pool


@pytest.fixture(scope="session")
def llama():
    return tiny.language_model("llama", vocab_size=gguf_files.VOCABULARY)


@pytest.fixture
def path(llama, tmp_path):
    """A lone file, with nothing beside it."""
    return gguf_files.write(tmp_path / "tiny.gguf", *gguf_files.convert(llama))


@pytest.fixture(autouse=True)
def pool(monkeypatch):
    monkeypatch.setattr("triptych.generation.pool", pool := Pool())
    monkeypatch.setattr("triptych.serving.directory.pool", pool)
    yield pool
    pool.shut_down()
