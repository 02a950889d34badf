"""What is in the Hub's cache on this machine, and the partial files that cut downloads leave there."""

import atexit
import functools
import hashlib
import os
import re
import secrets
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import huggingface_hub as hf
import psutil
from huggingface_hub.utils import WeakFileLock

from triptych.models.file_stamps import read_if_changed

PARTIAL_FILES = "*.*.incomplete"  # <etag>.<random>.incomplete, which no later download resumes
MARK = ".triptych"  # of an empty file among the cache's locks, which says that a partial file is ours
COMMIT = re.compile(r"[0-9a-f]{40}")

_own: set[Path] = set()


def cache_folder() -> Path:
    return _resolved(os.path.abspath(os.path.expanduser(hf.constants.HF_HUB_CACHE)))


@functools.cache  # every request asks
def _resolved(folder: str) -> Path:
    return Path(folder).resolve()


def snapshot_folder(repo: str, revision: str | None) -> Path | None:
    """Where the revision's files go; None until the cache knows which commit it is."""
    storage, commit = cache_folder() / f"models--{repo.replace('/', '--')}", revision or "main"
    with suppress(OSError, ValueError):
        commit = read_if_changed(storage / "refs" / commit).strip() or commit
    return storage / "snapshots" / commit if COMMIT.fullmatch(commit) else None


def note_update(name: str) -> None:
    """For every process that has the model loaded. A branch that another program moved may have no weights yet."""
    (mark := _update_mark(name)).parent.mkdir(parents=True, exist_ok=True)
    mark.write_text(secrets.token_hex(8))


def last_update(name: str) -> str:
    """Changes with each `note_update`."""
    with suppress(OSError, ValueError):
        return read_if_changed(_update_mark(name))
    return ""


def _update_mark(name: str) -> Path:
    return cache_folder() / ".locks" / f"updated{MARK}" / quote(name.partition("@")[0], safe="")


def is_as_published(path: Path) -> bool:
    """Whether a cached file has the hash that its blob is named by. Slow, so only for a file under suspicion."""
    if not (path.is_symlink() and path.exists()):
        return False
    etag, size = path.readlink().name, path.stat().st_size
    as_git_does = functools.partial(hashlib.sha1, b"blob %d\0" % size, usedforsecurity=False)
    with path.open("rb") as file:
        return hashlib.file_digest(file, as_git_does if len(etag) == 40 else hashlib.sha256).hexdigest() == etag


def mark_own_downloads(repo: str) -> list[Path]:
    """The partial files that this process is writing for `repo`. Other programs' look alike, and must stay."""
    blobs, found = cache_folder() / f"models--{repo.replace('/', '--')}" / "blobs", []
    with suppress(OSError, psutil.Error):
        names = {Path(file.path).name for file in psutil.Process().open_files() if getattr(file, "mode", "w") != "r"}
        for path in (path for path in blobs.glob(PARTIAL_FILES) if path.name in names):
            _mark_of(path).touch()
            _own.add(path)
            found.append(path)
    return found


def forget_finished(paths: Iterable[Path]) -> None:
    for path in paths:
        with suppress(OSError):
            if not path.exists():
                _own.discard(path)
                _mark_of(path).unlink()


def remove_orphaned_downloads() -> None:
    """Those of Triptych's that were killed. A live download holds its blob's lock."""
    for mark in cache_folder().glob(f".locks/models--*/{PARTIAL_FILES}{MARK}"):
        # The errors include the lock's timeout, and those of a cache that is read-only.
        with suppress(OSError), WeakFileLock(mark.with_name(f"{mark.name.partition('.')[0]}.lock"), timeout=0.01):
            _remove(cache_folder() / mark.parent.name / "blobs" / mark.name.removesuffix(MARK))


@atexit.register
def remove_own_downloads() -> None:
    """For a process that is ending, whose download threads will get no chance to tidy up."""
    for path in _own.copy():
        with suppress(OSError):
            _remove(path)


def _remove(path: Path) -> None:
    path.unlink(missing_ok=True)
    _mark_of(path).unlink(missing_ok=True)


def _mark_of(path: Path) -> Path:
    return path.parents[2] / ".locks" / path.parents[1].name / f"{path.name}{MARK}"


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_own.clear)
