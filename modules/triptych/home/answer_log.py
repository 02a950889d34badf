"""What a terminal has shown of an answer, for when it is killed between two saves.

A log's first line is the empty turn, and each other line is a field of its message with more text for it. Nothing is
synced, so a line costs the stream no time and outlives its process, though not the machine.
"""

import json
import os
import secrets
from contextlib import suppress
from pathlib import Path

from triptych.home import tables
from triptych.home.database import Database, Json
from triptych.home.records import Change

FOLDER = "answers"


class AnswerLog:
    """Any fault ends it in silence, since the saves go on without it."""

    def __init__(self, database: Database, turn: Json) -> None:
        self._path = database.path.with_name(FOLDER) / f"{os.getpid()}-{secrets.token_hex(8)}"
        self._file: int | None = None
        with suppress(OSError):
            self._path.parent.mkdir(0o700, exist_ok=True)
            self._file = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        self._write(turn)

    def add(self, field: str, text: str) -> None:
        self._write([field, text])

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
        self._file = None

    def remove(self) -> None:
        with suppress(OSError):
            self._path.unlink()

    def _write(self, value: object) -> None:
        try:
            if self._file is not None:
                os.write(self._file, f"{json.dumps(value)}\n".encode())
        except OSError:
            self.close()  # a later line would leave a gap in the text


def recover(database: Database) -> None:
    """Save the logs of processes that have ended, and delete those of conversations that are deleted for good."""
    for path in database.path.with_name(FOLDER).glob("*-*"):
        import psutil

        with suppress(OSError, ValueError):
            is_over = not psutil.pid_exists(int(path.name.partition("-")[0]))
            if turn := _turn_in(path):
                with database.writing() as connection:
                    is_kept = tables.get(connection, "conversations", turn["conversation"])
                    stored = tables.get(connection, "turns", turn["id"])
                    if is_over and is_kept and (not stored or _goes_on_from(stored, turn)):
                        whole = (stored or turn) | {"message": (stored or turn)["message"] | turn["message"]}
                        whole.pop("html", None)  # the page's, of the shorter text
                        tables.apply(connection, [Change("turns", turn["id"], whole | {"isUnfinished": False})])
                    is_over = is_over or tables.is_gone(connection, "conversations", turn["conversation"])
            if is_over:
                path.unlink()


def _turn_in(path: Path) -> Json | None:
    turn = None
    with suppress(ValueError), path.open("rb") as lines:  # the last line may be cut short
        turn = json.loads(lines.readline())
        for field, text in map(json.loads, lines):
            turn["message"][field] = turn["message"].get(field, "") + text
    return turn


def _goes_on_from(stored: Json, logged: Json) -> bool:
    """The page may have continued the answer since."""
    texts = ((stored["message"].get(field) or "", text) for field, text in logged["message"].items())
    return bool(stored.get("isUnfinished")) and all(text.startswith(start) for start, text in texts)
