"""The database as a file: made, upgraded, refused and set aside."""

import os
import shutil
import sqlite3
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from tests.support.histories import contents, ids, save
from triptych.home import database, erasing
from triptych.home.database import DamagedHomeError, NewerHomeError
from triptych.home.migrations import MIGRATIONS


def test_it_imports_nothing_heavy():
    code = "import sys, triptych.home.history; print(*sys.modules)"
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    imported = subprocess.check_output([sys.executable, "-c", code], env=env, text=True).split()
    assert {"torch", "numpy", "gradio", "pydantic", "fastapi"}.isdisjoint(imported)


def test_reading_creates_nothing(history):
    assert history.summaries("word") == history.read("transcripts") == history.changes(0)["changes"] == []
    history.database.check()
    history.database.require_writable()
    erasing.tidy(history.database)
    assert not history.database.home.exists()


def test_all_is_private(history):
    before = os.umask(0)
    try:
        save(history, "a", "Hello", files=[history.files.add(b"bytes")])
        history.destroy("another")
        with history.database.writing() as connection:
            connection.execute("DELETE FROM turns")
            paths = [history.database.home, *history.database.home.rglob("*")]
            modes = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in paths}
    finally:
        os.umask(before)
    assert any(path.name.endswith("-journal") for path in paths)
    assert modes == {(True, 0o700), (False, 0o600)}


def test_a_migration_is_whole_or_not_at_all(history, monkeypatch):
    save(history, "a", "Hello")
    step, before = "ALTER TABLE turns ADD COLUMN later DEFAULT 7", history.database.path.read_bytes()
    monkeypatch.setattr(database, "MIGRATIONS", (*MIGRATIONS, f"{step}; SELECT * FROM missing"))
    with pytest.raises(database.HomeError, match="missing"):
        history.summaries()
    assert history.database.path.read_bytes() == before
    monkeypatch.setattr(database, "MIGRATIONS", (*MIGRATIONS, step))
    with history.database.reading() as connection:
        assert connection.execute("SELECT id, later FROM turns").fetchall() == [("a.0", 7)]


@pytest.mark.parametrize("left", ["closed", "with its log", "in mid-write", "cut short"])
def test_a_newer_database_is_refused_untouched(history, tmp_path, left):
    save(history, "a", "Hello " * 10_000, files=[history.files.add(b"bytes")], deleted=1)
    folder = history.database.path.parent
    with closing(sqlite3.connect(history.database.path, isolation_level=None)) as newer:
        newer.execute(f"PRAGMA journal_mode = {'WAL' if left == 'with its log' else 'DELETE'}")
        newer.execute(f"PRAGMA user_version = {len(MIGRATIONS) + 1}")
        if left == "in mid-write":
            newer.executescript("PRAGMA cache_size = 1; BEGIN; UPDATE turns SET json = zeroblob(500000)")
        shutil.copytree(folder, tmp_path / "as a kill would leave it")
    shutil.rmtree(folder)
    (tmp_path / "as a kill would leave it").rename(folder)
    if left == "cut short":
        os.truncate(history.database.path, 8192)

    def kept():
        return {name: data for name, data in contents(history.database.home).items() if not name.endswith("-shm")}

    before = kept()
    for use in (history.summaries, lambda: history.destroy("a"), lambda: erasing.tidy(history.database)):
        with pytest.raises(NewerHomeError, match="newer Triptych"):
            use()
    assert kept() == before


def another_programs(path):
    path.unlink()
    with closing(sqlite3.connect(path)) as other:
        other.execute("CREATE TABLE notes (text)")


def overwrite(path, at, data):
    with path.open("r+b") as file:
        file.seek(at)
        file.write(data)


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(b"no database" * 999),
        lambda path: os.truncate(path, 0),
        lambda path: os.truncate(path, 10_000),
        lambda path: overwrite(path, 100, b"\xff" * 3000),
        lambda path: overwrite(path, 44, b"\0\0\0\x7f"),
        lambda path: overwrite(path, 60, b"\xff" * 4),
        lambda path: overwrite(path, 8192, bytes(30_000)),
        lambda path: overwrite(path, path.read_bytes().index(b'"panel"'), b"\xff\xfe"),
        lambda path: overwrite(path, path.read_bytes().index(b'"panel"'), b"}}"),
        another_programs,
    ],
    ids=["header", "empty", "cut", "schema", "format", "version", "pages", "text", "json", "foreign"],
)
def test_a_damaged_database_is_set_aside_with_its_files(history, damage, caplog):
    save(history, "a", "Hello", files=[history.files.add(b"bytes")])
    damage(history.database.path)
    before = contents(history.database.path.parent)
    with suppress(DamagedHomeError):  # where it shows only once the reading has begun
        assert history.summaries() == []
    save(history, "b", "Again", files=[history.files.add(b"bytes")])
    assert ids(history.summaries()) == ["b"]
    history.destroy("b")
    erasing.tidy(history.database)
    (place,) = history.database.set_aside()
    assert contents(place) == before
    assert str(place) in caplog.text


def test_each_damaged_database_has_a_place_of_its_own_with_its_log(history):
    for junk in (b"first", b"second"):
        save(history, "a", "Hello")
        history.database.path.write_bytes(junk * 999)
        history.database.path.with_name("triptych.db-wal").write_bytes(junk)
        with ThreadPoolExecutor() as readers:
            assert list(readers.map(history.summaries, "abcd")) == [[]] * 4
    kept = [contents(place) for place in history.database.set_aside()]
    assert [(each["triptych.db"], each.get("triptych.db-wal")) for each in kept] == [
        (junk * 999, junk) for junk in (b"first", b"second")
    ]


def test_a_server_finds_damage_that_nobody_has_read_yet(history, monkeypatch):
    save(history, "a", "Hello")
    with history.database.reading() as connection:
        (page,) = connection.execute("SELECT rootpage FROM sqlite_schema WHERE name = 'preferences'").fetchone()
    overwrite(history.database.path, (page - 1) * 4096, b"\xff" * 4096)
    assert ids(history.summaries()) == ["a"]
    closed = threading.Event()
    monkeypatch.setattr(closed, "wait", lambda _: closed.set())
    erasing.keep_tidy(history.database, closed)
    assert len(history.database.set_aside()) == 1
