"""The home folder's one SQLite database, for any thread of any process.

Each transaction has a connection of its own, and the journal is a rollback journal. So between transactions the
database is one file that nobody holds: it can be copied, set aside or read from a read-only disk, and no log keeps
deleted text.
"""

import json
import logging
import os
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from filelock import FileLock

from triptych.errors import TriptychError
from triptych.home.folder import STORE, make_private, sync_folder
from triptych.home.migrations import MIGRATIONS

logger = logging.getLogger(__name__)

Json = dict[str, Any]
WAIT_SECONDS = 60
PRAGMAS = """
    PRAGMA secure_delete = ON;  -- zeroes what is deleted
    PRAGMA temp_store = MEMORY;  -- so no text reaches the temporary folder
    PRAGMA synchronous = EXTRA;  -- a commit is the journal's removal, which this syncs too
    PRAGMA cell_size_check = ON;
"""


class HomeError(TriptychError):
    """The home folder cannot be read or written. Nothing of the transaction was kept."""

    status = 507
    default_code = "home_unavailable"


class NewerHomeError(HomeError):
    default_code = "home_newer"


class DamagedHomeError(HomeError):
    """The database has been set aside, and the next transaction starts an empty one."""

    default_code = "home_damaged"


class Database:
    """It holds no state, so make one wherever it is needed. Do not nest transactions."""

    def __init__(self, home: Path) -> None:
        self.home = home.absolute()
        self.path = self.home / STORE / "triptych.db"
        self.files = self.home / STORE / "files"

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """One consistent view. Where there is no database it is an empty one, and nothing is created."""
        with self._transaction(writes=False) as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """The only writer of all processes. All of it is on disk when the block ends, or none if that raises."""
        with self._transaction(writes=True) as connection:
            yield connection

    def check(self) -> None:
        """Find damage before more is written. Writers wait meanwhile, so it skips the tokens: most of the bytes."""
        with self.reading() as connection:
            sql = "SELECT name FROM sqlite_schema WHERE type = 'table' AND rootpage AND name != 'tokens'"
            for (table,) in connection.execute(sql).fetchall():
                if (verdict := connection.execute(f"PRAGMA quick_check('{table}')").fetchone()[0]) != "ok":
                    raise _DamageError(verdict)

    def require_writable(self) -> None:
        """As far as can be told without writing."""
        nearest = next(filter(os.path.lexists, (self.path.parent, self.home, *self.home.parents)))
        needed = [nearest, *filter(os.path.exists, (self.path, self.home))]
        if not (nearest.is_dir() and all(os.access(each, os.W_OK) for each in needed)):
            raise HomeError(f"The home folder {self.home} cannot be written. Name another with --home.")

    def set_aside(self) -> list[Path]:
        """The folders of damaged databases, the oldest first."""
        return sorted(self.home.glob(f"{STORE}-damaged-*")) if os.path.isdir(self.home) else []

    @contextmanager
    def _transaction(self, writes: bool) -> Iterator[sqlite3.Connection]:
        with ExitStack() as stack:
            try:
                connection = stack.enter_context(self._attempt(writes))
            except DamagedHomeError:  # the caller has done nothing yet, and so can go on
                connection = stack.enter_context(self._attempt(writes))
            yield connection

    @contextmanager
    def _attempt(self, writes: bool) -> Iterator[sqlite3.Connection]:
        try:
            inode = self._inode()
            try:
                with ExitStack() as stack:
                    self._peek()
                    if writes:
                        stack.enter_context(self._lock())
                        inode = self._inode()
                    connection = self._begin(stack, writes)
                    yield connection
                    connection.commit()
            except (OSError, sqlite3.Error, _DamageError) as error:
                if not _is_damage(error) and inode in (None, self._inode()):
                    raise
                raise self._put_aside(inode, error) from None
        except (OSError, sqlite3.OperationalError) as error:
            reason = getattr(error, "strerror", None) or error
            action = "written" if writes else "read"
            raise HomeError(f"The home folder {self.home} cannot be {action}: {reason}.") from error

    def _begin(self, stack: ExitStack, writes: bool) -> sqlite3.Connection:
        if not self.path.exists():
            if not writes:
                return _empty(stack)
            make_private(self.path.parent)
            os.close(os.open(self.path, os.O_CREAT, 0o600))  # SQLite gives its journal the same mode
            for folder in (self.path.parent, self.home):
                sync_folder(folder)
        connection = stack.enter_context(self._connect("mode=rw"))
        connection.executescript(PRAGMAS)
        connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
        version = self._known_version(connection)
        if version == len(MIGRATIONS):
            return connection
        if not version and (self.files.exists() or connection.execute("SELECT 1 FROM sqlite_schema").fetchone()):
            raise _DamageError("it is empty, or another program's")
        connection.rollback()
        if writes:
            _migrate(connection, version)
        elif version:
            with self.writing():
                pass
        else:
            return _empty(stack)
        return self._begin(stack, writes)

    def _peek(self) -> None:
        """Refuse a newer one, or what is no database, unopened: opening may apply a journal or a log, and delete it."""
        has_journal, has_log = (Path(f"{self.path}-{suffix}").exists() for suffix in ("journal", "wal"))
        for how in ("mode=ro&immutable=1", "mode=ro")[: 1 + has_log]:
            try:
                with self._connect(how) as connection:
                    connection.execute("PRAGMA writable_schema = ON")  # so that one which is cut short still tells
                    self._known_version(connection)
            except sqlite3.Error as error:  # any other may come of a write that is under way
                if getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_NOTADB and not has_journal:
                    raise

    def _known_version(self, connection: sqlite3.Connection) -> int:
        version: int = connection.execute("PRAGMA user_version").fetchone()[0]
        if version > len(MIGRATIONS):
            raise NewerHomeError(
                f"{self.path} is from a newer Triptych (its version is {version}, and this one reads up to "
                f"{len(MIGRATIONS)}), so it is left as it is. Upgrade Triptych, or name another folder with --home."
            )
        if version < 0:
            raise _DamageError(f"its version is {version}")
        return version

    def _put_aside(self, inode: int | None, error: Exception) -> DamagedHomeError:
        """One rename takes the database, its journal and its files together."""
        with self._lock():
            if is_first := inode is not None and self._inode() == inode:  # else another process has done it
                stamp = datetime.now(UTC).strftime("%Y%m%d-%H%M%S-%f")
                self.path.parent.rename(self.home / f"{STORE}-damaged-{stamp}")
        place = [self.home, *self.set_aside()][-1]
        message = f"The database was damaged. It is kept with its files in {place}, and a new one is begun."
        if is_first:
            logger.warning("%s (%s)", message, error)
        return DamagedHomeError(message)

    def _connect(self, how: str) -> closing[sqlite3.Connection]:
        return closing(sqlite3.connect(f"{self.path.as_uri()}?{how}", WAIT_SECONDS, isolation_level=None, uri=True))

    @contextmanager
    def _lock(self) -> Iterator[None]:
        """Beside SQLite's own, since it must also hold while the database is made or moved."""
        make_private(self.home)
        with FileLock(self.home / f"{STORE}.lock", mode=0o600).acquire(WAIT_SECONDS, poll_interval=0.005):
            yield

    def _inode(self) -> int | None:
        with suppress(FileNotFoundError):
            return self.path.stat().st_ino
        return None


def to_json(value: object) -> str:
    """Half of a surrogate pair, which a browser's text may hold and UTF-8 cannot, becomes its JSON escape."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), allow_nan=False)
    return text.encode(errors="backslashreplace").decode()


def from_json(text: str) -> Any:
    """Call it inside the transaction: SQLite has no checksums, so this is where damage within a row shows."""
    try:
        return json.loads(text)
    except (ValueError, TypeError):
        raise _DamageError("a record is not JSON") from None


class _DamageError(Exception):
    """What SQLite itself does not raise."""


def _is_damage(error: Exception) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    is_garbled = str(error).startswith(("Could not decode to UTF-8", "unsupported file format"))
    return isinstance(error, _DamageError) or code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB) or is_garbled


def _empty(stack: ExitStack) -> sqlite3.Connection:
    connection = stack.enter_context(closing(sqlite3.connect(":memory:", isolation_level=None)))
    _migrate(connection, 0)
    connection.execute("UPDATE identity SET id = ''")
    return connection


def _migrate(connection: sqlite3.Connection, version: int) -> None:
    steps = ";".join(MIGRATIONS[version:])
    connection.executescript(f"BEGIN IMMEDIATE; {steps}; PRAGMA user_version = {len(MIGRATIONS)}; COMMIT")
