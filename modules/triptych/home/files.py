"""Attachments and recordings. A message names each as `stored:ID`; equal bytes are kept once, under their SHA-256."""

import base64
import hashlib
import os
import re
import sqlite3
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from triptych.errors import NotFoundError
from triptych.home.database import Database, HomeError
from triptych.home.folder import make_private, open_privately, sync_folder
from triptych.home.records import ID, new_id, now, require_id

STORED = "stored:"
ANY_TYPE = "application/octet-stream"
HOLDS_A_FILE = {"url", "image_url", "video_url", "file_data", "recording"}
DATA_URL = re.compile(r"data:([a-z0-9.+/-]+);base64,([A-Za-z0-9+/]*={0,2})")
CONTENT_NAME = re.compile(r"[0-9a-f]{64}(\.part)?")
PLAYABLE_COPY = ".mp3"  # the page adds it to the id of a recording that a browser cannot play


class Files:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, data: bytes, media_type: str = ANY_TYPE, file_id: str | None = None) -> str:
        """Returns its id. The bytes are on disk before the row that names them."""
        file_id, digest = file_id or new_id(), hashlib.sha256(data).hexdigest()
        require_id(file_id)
        with self._database.writing() as connection:  # whose lock keeps any sweep from coming between the two
            _write_whole(self._database.files / digest, data)
            connection.execute(
                "INSERT OR IGNORE INTO to_erase SELECT 'content', sha256 FROM files WHERE id = ?", [file_id]
            )
            connection.execute("REPLACE INTO files VALUES (?, ?, ?, ?)", (file_id, digest, media_type, now()))
        return file_id

    def find(self, file_id: str) -> tuple[Path, str] | None:
        """Where it is, and its media type."""
        sql = "SELECT sha256, type FROM files WHERE id = ?"
        with self._database.reading() as connection:
            row = connection.execute(sql, [file_id]).fetchone() if ID.fullmatch(file_id) else None
        return (path, row[1]) if row and os.path.isfile(path := self._database.files / row[0]) else None

    def read(self, file_id: str) -> tuple[bytes, str]:
        """Its bytes and media type."""
        if not (found := self.find(file_id)):
            raise NotFoundError("That file is not in the home folder.")
        path, media_type = found
        try:
            data = path.read_bytes()
        except OSError as error:
            raise HomeError(f"{path} cannot be read: {error.strerror}.") from error
        if hashlib.sha256(data).hexdigest() != path.name:
            raise NotFoundError(f"{path} is damaged.")
        return data, media_type

    def release_now(self, ids: Iterable[str]) -> None:
        """Delete those that nothing names any more."""
        with self._database.writing() as connection:
            release(connection, ids)
        with self._database.writing() as connection:
            erase_released(connection, self._database.files)

    def storing(self, value: Any) -> Any:
        """A copy in which each data URL, or a file's bytes, has been stored and is named."""

        def stored(url: str | bytes) -> str:
            if isinstance(url, bytes):
                return STORED + self.add(url)
            if (found := DATA_URL.fullmatch(url)) and len(found[2]) % 4 == 0:
                return STORED + self.add(base64.b64decode(found[2]), found[1])
            return url

        return _with_urls(value, stored)

    def inlining(self, value: Any) -> Any:
        """A copy with data URLs again. Raises `NotFoundError` for a file that is gone."""

        def inlined(url: str | bytes) -> str | bytes:
            if not (isinstance(url, str) and url.startswith(STORED)):
                return url
            data, media_type = self.read(url.removeprefix(STORED))
            return f"data:{media_type.partition(';')[0] or ANY_TYPE};base64,{base64.b64encode(data).decode()}"

        return _with_urls(value, inlined)


def ids_in(value: Any) -> list[str]:
    urls: list[Any] = []
    _with_urls(value, urls.append)
    return list(dict.fromkeys(url.removeprefix(STORED) for url in urls if url[: len(STORED)] == STORED))


def release(connection: sqlite3.Connection, ids: Iterable[str]) -> None:
    """Remove the rows of those that no conversation, transcript or preset names, and note their content for `erase`."""
    used = (
        "SELECT 1 FROM file_uses WHERE file = ?1 UNION ALL SELECT 1 FROM transcripts WHERE id = ?1 "
        f"UNION ALL SELECT 1 FROM presets WHERE instr(json, '{STORED}' || ?1)"
    )
    for own in {each.removesuffix(PLAYABLE_COPY) for each in ids}:
        if not connection.execute(used, [own]).fetchone():
            both = own, own + PLAYABLE_COPY
            connection.execute(
                "INSERT OR IGNORE INTO to_erase SELECT 'content', sha256 FROM files WHERE id IN (?, ?)", both
            )
            connection.execute("DELETE FROM files WHERE id IN (?, ?)", both)


def erase_released(connection: sqlite3.Connection, folder: Path) -> None:
    erase(
        connection, folder, [name for (name,) in connection.execute("SELECT id FROM to_erase WHERE kind = 'content'")]
    )
    connection.execute("DELETE FROM to_erase WHERE kind = 'content'")


def erase(connection: sqlite3.Connection, folder: Path, names: Iterable[str]) -> None:
    """Delete the contents that no row names. Only in a writing transaction that has itself removed no row."""
    for name in filter(CONTENT_NAME.fullmatch, names):
        if not connection.execute("SELECT 1 FROM files WHERE sha256 = ?", [name]).fetchone():
            (folder / name).unlink(missing_ok=True)


def _write_whole(path: Path, data: bytes) -> None:
    if not path.parent.exists():
        make_private(path.parent)
        sync_folder(path.parent.parent)
    if not (path.exists() and path.read_bytes() == data):
        part = path.with_suffix(".part")
        try:
            with open(part, "wb", opener=open_privately) as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            part.replace(path)
        finally:
            part.unlink(missing_ok=True)
    sync_folder(path.parent)


def _with_urls(value: Any, change: Callable[[Any], Any], key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _with_urls(each, change, name) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_with_urls(each, change) for each in value]
    return change(value) if key in HOLDS_A_FILE and isinstance(value, str | bytes) else value
