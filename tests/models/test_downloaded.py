from pathlib import Path

import pytest
from huggingface_hub import constants, hf_hub_download

from tests.support.checkpoints import REPO, fetched
from triptych.engine.disk_copy import DiskCopy
from triptych.models.downloaded import downloads


def test_each_gguf_file_has_its_own_quantized_copy_which_is_counted_and_deleted_with_it(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path))
    (folder := tmp_path / "models--a--b/snapshots/c").mkdir(parents=True)
    (tmp_path / "triptych").mkdir()
    for name in ("m-F16.gguf", "m-F32.gguf"):
        (folder / name).write_bytes(b"1234")
        DiskCopy([folder / name], "int4", "").path.write_bytes(b"1")
    first, second = downloads()
    assert (first.nbytes, second.nbytes) == (5, 5)
    first.delete()
    assert len(list((tmp_path / "triptych").iterdir())) == 1


def named(name):
    return next(each for each in downloads() if each.name == name)


@pytest.mark.parametrize("name", ["a/b:Q4_0", "a/b"])
def test_a_file_that_the_cache_only_links_to_is_never_deleted_or_counted(hub, tmp_path, name):
    (mine := tmp_path / "mine").write_bytes(b"my only copy")
    (folder := hub.cache / "models--a--b/snapshots/c").mkdir(parents=True)
    (folder / ("m-Q4_0.gguf" if ":" in name else "model.safetensors")).symlink_to(mine)
    assert named(name).nbytes == 0
    named(name).delete()
    assert (mine.read_bytes(), (folder.exists() and list(folder.iterdir())) or []) == (b"my only copy", [])


def test_a_repository_that_is_a_link_loses_only_the_link(hub, tmp_path):
    (mine := tmp_path / "disk/snapshots/c").mkdir(parents=True)
    (mine / "model.safetensors").write_bytes(b"1234")
    hub.cache.mkdir()
    (hub.cache / "models--a--b").symlink_to(tmp_path / "disk")
    named("a/b").delete()
    assert (list(downloads()), (mine / "model.safetensors").exists()) == ([], True)


def test_a_model_takes_no_gguf_file_with_it_that_is_listed_apart(hub, files):
    hub.repos[REPO]["m-Q4_0.gguf"] = b"GGUF"
    fetched()
    gguf = Path(hf_hub_download(REPO, "m-Q4_0.gguf"))
    named(REPO).delete()
    assert ([each.name for each in downloads()], gguf.read_bytes()) == ([f"{REPO}:Q4_0"], b"GGUF")
    assert len(list(hub.cache.glob("models--*/blobs/*"))) == 1


@pytest.mark.parametrize("file", ["model.safetensors", "m-Q4_0.gguf"])
def test_weights_that_two_repositories_share_go_with_the_last(xet, file):
    xet.repos = {repo: {file: bytes(range(250)) * 40} for repo in ("a/one", "a/two")}
    _, second = (Path(hf_hub_download(repo, file)) for repo in xet.repos)
    stored, tag = second.resolve(), ":Q4_0" * file.endswith(".gguf")
    assert stored.is_relative_to(xet.cache / "blobs")
    assert named(f"a/one{tag}").nbytes < 10_000
    named(f"a/one{tag}").delete()
    assert len(second.read_bytes()) == 10_000 <= named(f"a/two{tag}").nbytes
    named(f"a/two{tag}").delete()
    assert not stored.exists()
