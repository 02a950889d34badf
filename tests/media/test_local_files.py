import errno
import os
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


def test_a_private_file_stays_private_and_a_pipe_a_pipe(tmp_path):
    (private := tmp_path / "memo.srt").touch(0o600)
    save_whole(private, b"new")
    assert (private.stat().st_mode & 0o777, private.read_bytes()) == (0o600, b"new")
    reader, writer = os.pipe()
    with open(reader, "rb", 0) as pipe, open(writer, "wb"):
        save_whole(Path(f"/dev/fd/{writer}"), b"new")
        assert pipe.read(9) == b"new"
