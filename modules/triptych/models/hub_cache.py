"""What is in the Hub's cache on this machine, and the partial files that cut downloads leave there."""

import atexit
import functools
import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path

import huggingface_hub as hf
import psutil
from huggingface_hub.utils import WeakFileLock

PARTIAL_FILES = "models--*/blobs/*.*.incomplete"  # <etag>.<random>.incomplete, which no later download resumes
COMMIT = re.compile(r"[0-9a-f]{40}")


def cache_folder() -> Path:
    return _resolved(os.path.abspath(os.path.expanduser(hf.constants.HF_HUB_CACHE)))


@functools.cache  # every request asks
def _resolved(folder: str) -> Path:
    return Path(folder).resolve()


def snapshot_folder(repo: str, revision: str | None) -> Path | None:
    """Where the revision's files go; None until the cache knows which commit it is."""
    storage, commit = cache_folder() / f"models--{repo.replace('/', '--')}", revision or "main"
    with suppress(OSError, ValueError):
        commit = (storage / "refs" / commit).read_text().strip()
    return storage / "snapshots" / commit if COMMIT.fullmatch(commit) else None


def is_as_published(path: Path) -> bool:
    """Whether a cached file has the hash that its blob is named by. Slow, so only for a file under suspicion."""
    if not (path.is_symlink() and path.exists()):
        return False
    etag, size = path.readlink().name, path.stat().st_size
    as_git_does = functools.partial(hashlib.sha1, b"blob %d\0" % size, usedforsecurity=False)
    with path.open("rb") as file:
        return hashlib.file_digest(file, as_git_does if len(etag) == 40 else hashlib.sha256).hexdigest() == etag


def remove_orphaned_downloads() -> None:
    """Those of killed processes. A live download holds its blob's lock."""
    for path in cache_folder().glob(PARTIAL_FILES):
        lock = cache_folder() / ".locks" / path.parents[1].name / f"{path.name.partition('.')[0]}.lock"
        with suppress(OSError):  # also the lock's timeout, and a cache that is read-only
            lock.parent.mkdir(parents=True, exist_ok=True)
            with WeakFileLock(lock, timeout=0.01):
                path.unlink()


@atexit.register
def remove_own_downloads() -> None:
    """For a process that is ending, whose download threads will get no chance to tidy up."""
    with suppress(OSError, psutil.Error):
        for file in psutil.Process().open_files():
            if Path(file.path).match(PARTIAL_FILES) and getattr(file, "mode", "w") != "r":
                Path(file.path).unlink()
