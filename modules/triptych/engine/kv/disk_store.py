"""The folder of the KV cache on disk: its files, and the bounds that all processes keep together.

There is no index to go wrong. A file's name says what it holds, and its time of modification when it was last used.
"""

import json
import os
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from triptych.engine.tensor_files import TensorFile, remove_unfinished, require_room
from triptych.home.cache_claims import CacheClaims
from triptych.home.folder import make_private

Part = Literal["blocks", "snapshots"]
PARTS: tuple[Part, ...] = ("blocks", "snapshots")
DAILY_BYTES = 20 * 10**9  # spares the SSD. Where the capacity is more, that much may be written in a day
HEADER_BYTES = 4096  # more than a file has beside its tensors
LOW_WATER = 0.95  # of the capacity. Eviction lists every file, so it makes room for many blocks at once
BACKUP_TAG = "Signature: 8a477f597d28d172789f06886806bc55\n"  # by which backup programs know a cache


@dataclass
class _Ledger:
    day: int
    written: int = 0  # bytes, on that day
    size: int | None = None  # at least the bytes of all files; None if they must be counted


class DiskStore:
    """Any thread may look files up. Adding and trimming take a lock across processes, and raise `OSError`."""

    def __init__(self, folder: Path, capacity: int) -> None:
        self.folder, self.capacity = folder, capacity
        self._ledger_path = folder / "ledger.json"
        self._claims = CacheClaims(folder)

    def path(self, part: Part, end: int, block_hash: bytes) -> Path:
        return self.folder / part / f"{end}-{block_hash.hex()}.safetensors"

    def snapshot_ends(self) -> set[int]:
        """The lengths at which any sequence has a snapshot."""
        with suppress(OSError):
            return {end for name in os.listdir(self.folder / "snapshots") if (end := _end_of(name))}
        return set()

    def touch(self, paths: Iterable[Path], used_ns: int) -> None:
        """A whole chain gets one time, so no block seems older than one that follows it."""
        for path in paths:
            with suppress(OSError):
                os.utime(path, ns=(used_ns, used_ns))

    def claim(self, conversations: Collection[str], paths: Iterable[Path]) -> bool:
        """Note whose these files are, or will be. False if all of those conversations have been deleted."""
        self._create()
        with self._claims.lock():
            return self._claims.claim(conversations, paths)

    def add(self, file: TensorFile, spared: Collection[Path], conversations: Collection[str] = ("",)) -> bool:
        """False if it is no longer wanted, the day's bytes are spent, or only `spared` files could make room."""
        nbytes = file.nbytes + HEADER_BYTES
        self._create()
        with self._claims.lock():
            if not self._claims.claim(conversations, [file.path]):
                return False
            if file.path.exists():  # another process has just written it
                return True
            ledger = self._read_ledger()
            if nbytes > self.capacity or ledger.written + nbytes > max(DAILY_BYTES, self.capacity):
                return False
            if ledger.size is None or ledger.size + nbytes > self.capacity:
                ledger.size = self._evict_to(self.capacity - nbytes, spared)
            if fits := ledger.size + nbytes <= self.capacity:
                require_room(self.folder, nbytes)
                ledger.size += nbytes
                ledger.written += nbytes
            self._write_ledger(ledger)  # first, so that a kill can only leave it too high
            if fits:
                file.write()
            return fits

    def trim(self) -> None:
        """To a capacity that may be less than last time's, and of what a killed process left."""
        if not self.folder.is_dir():
            return
        with self._claims.lock():
            for part in PARTS:
                remove_unfinished(self.folder / part)  # whoever writes holds the lock
            self._claims.prune()
            ledger = self._read_ledger()
            if ledger.size is None or ledger.size > self.capacity:
                ledger.size = self._evict_to(self.capacity, ())
                self._write_ledger(ledger)

    def _create(self) -> None:
        """Before each write, since the folder may be deleted at any time."""
        for part in PARTS:
            make_private(self.folder / part)
        if not (tag := self.folder / "CACHEDIR.TAG").exists():
            tag.touch(0o600)
            tag.write_text(BACKUP_TAG)

    def _read_ledger(self) -> _Ledger:
        today = int(time.time() // 86400)
        with suppress(OSError, ValueError, TypeError, KeyError):
            kept = json.loads(self._ledger_path.read_bytes())
            return _Ledger(today, int(kept["written"]) if kept["day"] == today else 0, int(kept["size"]))
        return _Ledger(today)

    def _write_ledger(self, ledger: _Ledger) -> None:
        """In place and at one length: truncating would let a kill lose the day's count, and makes ext4 flush."""
        with open(os.open(self._ledger_path, os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
            file.write(json.dumps(asdict(ledger)).ljust(max(128, os.fstat(file.fileno()).st_size)))

    def _evict_to(self, most: int, spared: Collection[Path]) -> int:
        """The least recently used first, and a chain's tail before its head. Returns the bytes that are left."""
        files = []
        for part in PARTS:
            remove_unfinished(self.folder / part)
            for path in (self.folder / part).glob("*.safetensors"):
                with suppress(OSError):
                    facts = path.stat()
                    files.append((facts.st_mtime_ns, -_end_of(path.name), path, facts.st_size))
        size = sum(nbytes for *_, nbytes in files)
        if size <= most:
            return size
        for *_, path, nbytes in sorted(files):
            if size <= min(most, LOW_WATER * self.capacity):
                break
            if path not in spared:
                with suppress(PermissionError):  # on Windows, while another process reads it
                    path.unlink(missing_ok=True)
                    size -= nbytes
        return size


def _end_of(name: str) -> int:
    end = name.partition("-")[0]
    return int(end) if end.isdecimal() else 0
