"""The rows behind the records. All of it runs inside the caller's transaction."""

import sqlite3
from typing import Any

from triptych.errors import InvalidRequestError
from triptych.home import files, search
from triptych.home.database import Json, from_json, to_json
from triptych.home.records import Change, files_of

WHOLES = ("conversations", "transcripts")  # which leave a tombstone, so that no stale writer brings one back


def get(connection: sqlite3.Connection, table: str, record_id: str) -> Json | None:
    row = connection.execute(f"SELECT json FROM {table} WHERE id = ?", [record_id]).fetchone()
    return from_json(row[0]) if row else None


def of_conversation(connection: sqlite3.Connection, table: str, conversation: str) -> list[Json]:
    return all_at_once(connection, f"SELECT json FROM {table} WHERE conversation = ?", [conversation])


def all_at_once(connection: sqlite3.Connection, sql: str, values: list[str]) -> list[Any]:
    """Row by row, each would give up the GIL, and wait for it behind a model that is answering."""
    (joined,) = connection.execute(
        f"SELECT '[' || ifnull(group_concat(json), '') || ']' FROM ({sql})", values
    ).fetchone()
    return list(from_json(joined))


def is_gone(connection: sqlite3.Connection, table: str, record_id: str) -> bool:
    return bool(connection.execute("SELECT 1 FROM tombstones WHERE kind = ? AND id = ?", (table, record_id)).fetchone())


def revision(connection: sqlite3.Connection) -> int:
    return int(connection.execute("SELECT ifnull(max(revision), 0) FROM changes").fetchone()[0])


def apply(connection: sqlite3.Connection, changes: list[Change]) -> list[str]:
    """Returns the ids of the conversations and transcripts that were not written, as they are deleted for good."""
    gone: dict[str, None] = {}
    reworded: dict[str, bool] = {}  # by conversation: whether an answer of it is still growing
    released = []
    for change in changes:
        table, record = change.table, change.record
        if record is None:
            if table == "turns" and (turn := get(connection, table, change.id)):
                reworded.setdefault(turn["conversation"], False)
            released += _remove(connection, table, change.id)
            continue
        whole = (table, change.id) if table in WHOLES else ("conversations", record["conversation"])
        if is_gone(connection, *whole):
            gone[whole[1]] = None
            released += [change.id] if table == "transcripts" else files_of(record)
        elif (stored := get(connection, table, change.id)) != (merged := change.applied_to(stored)):
            _put(connection, table, merged, stored)
            if table in ("conversations", "turns") and _wording(merged) != _wording(stored):
                reworded[whole[1]] = reworded.get(whole[1]) or bool(merged.get("isUnfinished"))
    for conversation, is_growing in reworded.items():
        if is_growing:  # a search reads it whole meanwhile, which costs the stream nothing
            connection.execute("UPDATE conversations SET is_indexed = 0 WHERE id = ? AND is_indexed", [conversation])
        else:
            reindex(connection, conversation)
    files.release(connection, released)
    return list(gone)


def reindex(connection: sqlite3.Connection, conversation: str) -> None:
    if row := connection.execute("SELECT number, json FROM conversations WHERE id = ?", [conversation]).fetchone():
        search.index(connection, row[0], from_json(row[1]), of_conversation(connection, "turns", conversation))


def _wording(record: Json | None) -> object:
    return record and [record.get(field) for field in ("name", "title", "message", "isUnfinished")]


def _put(connection: sqlite3.Connection, table: str, record: Json, stored: Json | None) -> None:
    row = {"id": record["id"], "json": to_json(record)}
    if table == "conversations":
        deleted = float(record.get("deleted", 0)) or None
        row |= {"panel": record["panel"], "updated": float(record["updated"]), "deleted": deleted}
    elif table != "transcripts":
        row["conversation"] = record["conversation"]
        if stored and stored["conversation"] != record["conversation"]:
            raise InvalidRequestError(f"The id {record['id']} belongs to another conversation.")
    names, marks = ", ".join(row), ", ".join("?" * len(row))
    if stored:
        connection.execute(f"UPDATE {table} SET ({names}) = ({marks}) WHERE id = ?", [*row.values(), record["id"]])
    else:
        connection.execute(f"INSERT INTO {table} ({names}) VALUES ({marks})", [*row.values()])
    if table == "turns":  # a use lasts as long as its conversation, so that a removed turn's files go with that too
        uses = [(file, record["conversation"]) for file in files_of(record)]
        connection.executemany("INSERT OR IGNORE INTO file_uses VALUES (?, ?)", uses)
    _note_change(connection, table, record["id"])


def _remove(connection: sqlite3.Connection, table: str, record_id: str) -> list[str]:
    """Returns the files that it may have been the last to name."""
    if table == "files":
        return [record_id]
    named = [record_id] if table == "transcripts" else []
    if table == "conversations":
        named = _empty_conversation(connection, record_id)
    if connection.execute(f"DELETE FROM {table} WHERE id = ?", [record_id]).rowcount:
        _note_change(connection, table, record_id)
    if table in WHOLES:
        connection.execute("INSERT OR IGNORE INTO tombstones VALUES (?, ?)", (table, record_id))
    return named


def _empty_conversation(connection: sqlite3.Connection, conversation: str) -> list[str]:
    key = [conversation]
    named = [file for (file,) in connection.execute("SELECT file FROM file_uses WHERE conversation = ?", key)]
    for (number,) in connection.execute("SELECT number FROM conversations WHERE id = ?", key).fetchall():
        search.unindex(connection, number)
    connection.execute(
        "DELETE FROM changes WHERE kind = 'turns' AND id IN (SELECT id FROM turns WHERE conversation = ?)", key
    )
    for table in ("turns", "tokens", "file_uses"):
        connection.execute(f"DELETE FROM {table} WHERE conversation = ?", key)
    connection.execute("INSERT OR IGNORE INTO to_erase VALUES ('conversation', ?)", key)
    return named


def _note_change(connection: sqlite3.Connection, table: str, record_id: str) -> None:
    if table != "tokens":  # which a page reads only when it shows them
        connection.execute("REPLACE INTO changes (kind, id) VALUES (?, ?)", (table, record_id))
