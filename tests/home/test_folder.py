"""Whether a home folder may be given what a browser holds."""

from types import SimpleNamespace

import pytest

from triptych.home.folder import outlasts_the_app


@pytest.mark.parametrize(
    ("mounts", "space", "lasts"),
    [
        ({"/": "ext4", "/run": "tmpfs"}, "", True),
        ({"/": "overlay"}, "", False),
        ({"/": "fuse.fuse-overlayfs"}, "", False),
        ({"/data": "ext4", "/": "overlay"}, "", True),
        ({"/": "overlay", "/dat": "ext4"}, "", False),
        ({"/": "ext4", "/data": "tmpfs"}, "", False),
        ({"/": "ext4"}, "someone/demo", False),
        ({}, "", True),
    ],
)
def test_the_default_lasts_only_on_a_disk_that_does_and_a_named_one_always(monkeypatch, tmp_path, mounts, space, lasts):
    listed = [SimpleNamespace(mountpoint=f"{tmp_path}{point}", fstype=kind) for point, kind in mounts.items()]
    monkeypatch.setattr("psutil.disk_partitions", lambda **_: listed)
    monkeypatch.setattr("triptych.home.folder.default_home", lambda: tmp_path / "data" / "triptych")
    monkeypatch.setenv("SPACE_ID", space)
    assert outlasts_the_app(tmp_path / "data" / "triptych") is lasts
    assert outlasts_the_app(tmp_path / "data" / "named")
