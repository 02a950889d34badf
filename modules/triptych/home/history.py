"""The owner's conversations and transcripts, for the page and the terminal alike. Any call may raise `HomeError`."""

import sqlite3
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from triptych.errors import NotFoundError
from triptych.home import erasing, search, tables
from triptych.home.database import Database, Json, from_json, to_json
from triptych.home.files import Files, ids_in
from triptych.home.messages import chosen_path, opening_of
from triptych.home.records import ID, Change, new_id, now

PAGE = 50
CHANGES_AT_ONCE = 500


class History:
    """It holds no state, so make one wherever it is needed. Reading creates nothing."""

    def __init__(self, home: Path) -> None:
        self.database = Database(home)
        self.files = Files(self.database)

    def summaries(
        self,
        words: str = "",
        *,
        panel: str | None = None,
        deleted: bool | None = False,
        after: tuple[float, str] | None = None,
        limit: int = PAGE,
    ) -> list[Json]:
        """The newest first, from `after`: the `updated` and `id` of the page before's last.

        `deleted` gives the bin, and None both. With `words`, only those that have them all, each with its `match`.
        """
        wanted = search.words_of(words)
        tests: list[tuple[str, Iterable[Any]]] = [("1", ())]
        if deleted is not None:
            tests.append(("deleted IS NOT NULL" if deleted else "deleted IS NULL", ()))
        if panel:
            tests.append(("panel = ?", [panel]))
        if after:
            tests.append(("(updated, id) < (?, ?)", after))
        found: list[Json] = []
        with self.database.reading() as connection:
            if wanted:
                tests.append(search.condition(connection, wanted))
            where = " AND ".join(test for test, _ in tests)
            sql = f"SELECT json FROM conversations WHERE {where} ORDER BY updated DESC, id DESC"
            for (text,) in connection.execute(sql, [value for _, values in tests for value in values]):
                summary = from_json(text)
                if not wanted:
                    found.append(summary)
                elif match := search.match(summary, tables.of_conversation(connection, "turns", summary["id"]), wanted):
                    found.append(summary | {"match": match})
                if len(found) >= limit:
                    break
        return found

    def ids_with(self, words: str) -> list[str]:
        """Of all that have every word somewhere, in any version. It reads no turns, and so takes no limit."""
        if not (wanted := search.words_of(words)):
            return []
        with self.database.reading() as connection:
            test, values = search.condition(connection, wanted)
            sql = f"SELECT json_array(id, is_indexed) AS json FROM conversations WHERE {test} ORDER BY updated DESC"
            rows = tables.all_at_once(connection, sql, values)
            return [own for own, is_indexed in rows if is_indexed or _has_all(connection, own, wanted)]

    def ids_from(self, start: str) -> list[str]:
        """Of those outside the bin whose id starts so."""
        sql = "SELECT id FROM conversations WHERE id >= ?1 AND id < ?1 || char(127) AND deleted IS NULL"
        with self.database.reading() as connection:
            return [each for (each,) in connection.execute(sql, [start])] if ID.fullmatch(start) else []

    def get(self, table: str, record_id: str) -> Json | None:
        """`table` is conversations, turns, tokens or transcripts."""
        with self.database.reading() as connection:
            return tables.get(connection, table, record_id) if ID.fullmatch(record_id) else None

    def of_conversation(self, table: str, conversation: str) -> list[Json]:
        """Its turns or its tokens, of all versions."""
        with self.database.reading() as connection:
            return tables.of_conversation(connection, table, conversation)

    def path(self, conversation: str) -> list[Json]:
        """The turns that are shown."""
        with self.database.reading() as connection:
            summary = _summary(connection, conversation)
            return chosen_path(summary, tables.of_conversation(connection, "turns", conversation))

    def read(self, table: str, ids: Iterable[str] | None = None, column: str = "id") -> list[Json]:
        """Many records at once, by "id" or "conversation", or the whole table."""
        sql = f"SELECT json FROM {table}"
        with self.database.reading() as connection:
            if ids is None:
                return tables.all_at_once(connection, sql, [])
            sql += f" WHERE {column} IN (SELECT value FROM json_each(?))"
            return tables.all_at_once(connection, sql, [to_json([*ids])])

    def changes(self, since: int | None) -> Json:
        """The records that any process wrote after that revision, as they now are. None gives only the revision."""
        with self.database.reading() as connection:
            sql = "SELECT revision, kind, id FROM changes WHERE revision > ? ORDER BY revision LIMIT ?"
            rows = connection.execute(sql, (since, CHANGES_AT_ONCE)).fetchall()
            has_more = len(rows) == CHANGES_AT_ONCE
            return {
                "database": connection.execute("SELECT id FROM identity").fetchone()[0],
                "revision": rows[-1][0] if has_more else tables.revision(connection),
                "more": has_more,
                "changes": [
                    {"revision": revision, "table": table, "id": own, "record": tables.get(connection, table, own)}
                    for revision, table, own in rows
                ],
            }

    def write(self, changes: Iterable[Change]) -> Json:
        """All or none. `gone` names those that were dropped, since they had been deleted for good.

        A deletion raises too if its rows are gone but its traces are not. It can be repeated.
        """
        changes = list(changes)
        with self.database.writing() as connection:
            gone = tables.apply(connection, changes)
            written = [each.id for each in changes if each.table == "conversations"]
            summaries = [summary for each in written if (summary := tables.get(connection, "conversations", each))]
            outcome = {"revision": tables.revision(connection), "gone": gone, "conversations": summaries}
            has_leftovers = connection.execute("SELECT 1 FROM to_erase").fetchone()
        if has_leftovers and (
            gone or any(each.record is None and each.table not in ("turns", "tokens") for each in changes)
        ):
            erasing.finish(self.database)
        return outcome

    def add_turn(self, summary: Json, parent: str, message: Json, **more: Any) -> Json:
        """Save a turn and show it, and the conversation too if it is new. `more` are its other fields, as `details`."""
        conversation = summary["id"]
        turn = {"id": new_id(), "conversation": conversation, "parent": parent, "details": {}, **more}
        turn = self._with_files_stored(turn | {"message": message})
        with self.database.writing() as connection:
            before = tables.get(connection, "conversations", conversation) or summary
            versions = [
                each for each in tables.of_conversation(connection, "turns", conversation) if each["parent"] == parent
            ]
            turn["created"] = max([now(), *(each["created"] + 1 for each in versions)])
            chosen = {fork: shown for fork, shown in before.get("chosen", {}).items() if fork != parent}
            opening = (not parent and opening_of(message)) or before.get("opening", "")
            after = before | {"chosen": chosen, "updated": now(), "opening": opening}
            after.pop("deleted", None)  # or the bin's expiry would take what was just said
            changes = [Change("conversations", conversation, after, before), Change("turns", turn["id"], turn)]
            if tables.apply(connection, changes):
                raise _deleted()
        return turn

    def revise_turn(self, turn: Json, **fields: Any) -> Json:
        revised = self._with_files_stored(turn | fields)
        if self.write([Change("turns", turn["id"], revised, turn)])["gone"]:
            raise _deleted()
        return revised

    def update(self, conversation: str, **fields: Any) -> Json:
        """Set these fields of a summary, and no others. None removes one."""
        with self.database.writing() as connection:
            before = _summary(connection, conversation)
            after = {name: value for name, value in (before | fields).items() if value is not None}
            tables.apply(connection, [Change("conversations", conversation, after, before)])
        return after

    def destroy(self, conversation: str) -> None:
        """For good."""
        self.write([Change("conversations", conversation, None)])

    def _with_files_stored(self, turn: Json) -> Json:
        turn = turn | {"message": self.files.storing(turn["message"])}
        return turn | {
            "files": ids_in([turn["message"].get("content"), {"recording": turn["details"].get("recording")}])
        }


def new_summary(panel: str = "chat", **fields: Any) -> Json:
    """It is saved with its first turn."""
    return {
        "id": new_id(),
        "panel": panel,
        "name": "",
        "opening": "",
        "updated": 0,
        "system": "",
        "chosen": {},
    } | fields


def _summary(connection: sqlite3.Connection, conversation: str) -> Json:
    if summary := tables.get(connection, "conversations", conversation):
        return summary
    raise _deleted()


def _has_all(connection: sqlite3.Connection, conversation: str, words: list[str]) -> bool:
    own = search.distinct_words(
        _summary(connection, conversation), tables.of_conversation(connection, "turns", conversation)
    )
    return all(word in own for word in words)


def _deleted() -> NotFoundError:
    return NotFoundError("That conversation does not exist, or has been deleted for good.")
