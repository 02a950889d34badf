"""Small choices of the owner's, each under a key. Any call may raise `HomeError`."""

from pathlib import Path
from typing import Any

from triptych.home.database import Database, from_json, to_json


class Preferences:
    def __init__(self, home: Path) -> None:
        self._database = Database(home)

    def get(self, key: str) -> Any:
        with self._database.reading() as connection:
            row = connection.execute("SELECT json FROM preferences WHERE key = ?", [key]).fetchone()
        return row and from_json(row[0])

    def set(self, key: str, value: object) -> None:
        with self._database.writing() as connection:
            connection.execute("REPLACE INTO preferences VALUES (?, ?)", (key, to_json(value)))
