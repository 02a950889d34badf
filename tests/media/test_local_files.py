import errno
from pathlib import Path

import pytest

from triptych.media.local_files import save_whole


def test_a_full_disk_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def write_half(path, data, write=Path.write_bytes):
        write(path, data[:1])
        raise OSError(errno.ENOSPC, "No space left on device")

    (link := tmp_path / "link.srt").symlink_to(target := tmp_path / "memo.srt")
    save_whole(link, b"old")
    monkeypatch.setattr(Path, "write_bytes", write_half)
    with pytest.raises(OSError, match=r"No space.*link\.srt"):
        save_whole(link, b"new")
    assert (sorted(tmp_path.iterdir()), target.read_bytes(), link.is_symlink()) == ([link, target], b"old", True)
