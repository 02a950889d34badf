from huggingface_hub import constants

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
