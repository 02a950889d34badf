"""What deleting for good leaves to do once its rows are gone, and the tidying that time calls for."""

from triptych.home import files, search, tables
from triptych.home.cache_claims import CacheClaims
from triptych.home.database import Database
from triptych.home.folder import KV_CACHE
from triptych.home.records import Change, now

DAY_MS = 86_400_000
DAYS_IN_THE_BIN = 7
UNNAMED_FILE_MS = 3_600_000  # a new file may be on its way into a message


def finish(database: Database) -> None:
    """The deleting transaction noted what is to go, so after a kill the next call does it."""
    with database.writing() as connection:
        files.erase_released(connection, database.files)
        if conversations := [each for (each,) in connection.execute("SELECT id FROM to_erase")]:
            CacheClaims(database.home / KV_CACHE).forget(conversations)
            search.compact(connection)
            connection.execute("DELETE FROM to_erase")


def tidy(database: Database) -> None:
    """Empty the bin of what has expired, and clear up after processes that were killed."""
    if not database.path.exists():
        return
    with database.writing() as connection:
        expired = connection.execute(
            "SELECT id FROM conversations WHERE deleted < ?", [now() - DAYS_IN_THE_BIN * DAY_MS]
        )
        tables.apply(connection, [Change("conversations", each, None) for (each,) in expired.fetchall()])
        old = connection.execute("SELECT id FROM files WHERE created < ?", [now() - UNNAMED_FILE_MS])
        files.release(connection, [each for (each,) in old])
        for (each,) in connection.execute("SELECT id FROM conversations WHERE NOT is_indexed").fetchall():
            tables.reindex(connection, each)
    finish(database)
    with database.writing() as connection:
        files.erase(connection, database.files, [path.name for path in database.files.glob("*")])
