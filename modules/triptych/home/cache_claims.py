"""Which files of the KV cache on disk hold which conversation, so that any process can remove them.

A conversation has one file that lists them. Once it is deleted, a mark in its place turns away every write that was
still waiting, in whichever process.
"""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from filelock import FileLock

from triptych.home.folder import make_private

LOCK_SECONDS = 5
MOST_MARKS = 10_000


class CacheClaims:
    """Every method raises `OSError`."""

    def __init__(self, cache: Path) -> None:
        self._cache, self._folder = cache, cache / "conversations"

    def lock(self) -> FileLock:
        """Of the whole cache, across processes."""
        return FileLock(self._cache / "lock", LOCK_SECONDS, mode=0o600)

    def is_forgotten(self, conversation: str) -> bool:
        return self._list_of(conversation).with_suffix(".deleted").exists()

    def claim(self, conversation: str, files: Iterable[Path]) -> None:
        """Under the lock, and before they are written."""
        path = self._list_of(conversation)
        known = set(_names_in(path))
        if new := [name for file in files if (name := file.stem) not in known]:
            make_private(self._folder)
            with open(path, "a", opener=lambda name, flags: os.open(name, flags, 0o600)) as listed:
                listed.write("\n" + "\n".join(new))  # apart from a line that a kill cut short
                listed.flush()
                os.fsync(listed.fileno())

    def forget(self, conversations: Iterable[str]) -> None:
        """A start that it shares with another conversation goes too, and is written again when that one goes on."""
        make_private(self._folder)
        with self.lock():
            lists = [self._list_of(each) for each in conversations]
            names = {name for path in lists for name in _names_in(path)}
            for file in self._cached() if names else ():
                if file.name.partition(".")[0] in names or file.suffix != ".safetensors":  # one that a kill left
                    file.unlink(missing_ok=True)
            for path in lists:
                path.with_suffix(".deleted").touch(0o600)
                path.unlink(missing_ok=True)
            if len(marks := list(self._folder.glob("*.deleted"))) > MOST_MARKS:
                for mark in sorted(marks, key=os.path.getmtime)[: -MOST_MARKS // 2]:
                    mark.unlink()

    def prune(self) -> None:
        """Under the lock: drop the lists whose files have all been evicted."""
        names = {file.stem for file in self._cached()}
        for path in self._folder.glob("*.txt"):
            if names.isdisjoint(_names_in(path)):
                path.unlink()

    def _cached(self) -> list[Path]:
        return [file for part in ("blocks", "snapshots") for file in (self._cache / part).glob("*")]

    def _list_of(self, conversation: str) -> Path:
        return self._folder / f"{hashlib.sha256(conversation.encode()).hexdigest()}.txt"


def _names_in(path: Path) -> list[str]:
    return path.read_text("ascii", "replace").split() if path.exists() else []
