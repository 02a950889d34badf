"""Each row's result, on disk from the moment that it is known."""

import json
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from triptych.errors import InvalidRequestError

APPLICATION_ID, VERSION = 0x54726970, 1


class Journal:
    """A SQLite file that one run holds at a time. With no path, a temporary one that goes when it is dropped."""

    def __init__(self, path: Path | None = None) -> None:
        self._path, self._lock = path, threading.Lock()
        with self._explained():
            self._database = sqlite3.connect(path or "", timeout=0, isolation_level=None, check_same_thread=False)
            run = self._database.execute
            run("PRAGMA locking_mode = EXCLUSIVE")
            marks = run("PRAGMA application_id").fetchone()[0], run("PRAGMA user_version").fetchone()[0]
            if marks != (APPLICATION_ID, VERSION) and run("SELECT 1 FROM sqlite_master").fetchone():
                self._database.close()
                raise InvalidRequestError(f"{path} is not a checkpoint that this Triptych can read.")
            self._database.executescript(
                f"PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; BEGIN; PRAGMA user_version = {VERSION};"
                f"PRAGMA application_id = {APPLICATION_ID};"
                "CREATE TABLE IF NOT EXISTS results (row INTEGER PRIMARY KEY, asked BLOB, result TEXT); COMMIT"
            )

    def get(self, row: int, asked: bytes = b"") -> Any:
        """None unless the row has been answered, and was asked just so."""
        with self._explained():
            found = self._database.execute("SELECT result FROM results WHERE row = ? AND asked = ?", (row, asked))
            return next((json.loads(text) for (text,) in found.fetchall()), None)

    def put(self, row: int, result: Any, asked: bytes = b"") -> None:
        with self._explained():
            self._database.execute("REPLACE INTO results VALUES (?, ?, ?)", (row, asked, json.dumps(result)))

    def clear(self) -> None:
        with self._explained():
            self._database.execute("DELETE FROM results")

    def discard(self) -> None:
        self.close()
        if self._path:
            self._path.unlink()

    def close(self) -> None:
        with self._lock:
            self._database.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except sqlite3.Error as error:
            cause = "another run is using it" if "locked" in str(error) else error
            raise InvalidRequestError(
                f"Cannot keep the results in {self._path or 'a temporary file'}: {cause}."
            ) from None
