"""The page's records (ui/static/scripts/types.d.ts): what each must have, and how two writers' changes combine."""

import math
import re
import secrets
import sys
import time
from dataclasses import dataclass
from typing import Any

from triptych.errors import InvalidRequestError
from triptych.home.database import Json
from triptych.home.messages import text_of

ID = re.compile(r"[!-~]{1,200}")
NUMBER = (int, float)
DEEPEST = 256
# Only the fields that the server reads. Any others are kept as they come.
REQUIRED: dict[str, dict[str, Any]] = {
    "conversations": {"panel": str, "updated": NUMBER},
    "turns": {"conversation": str, "parent": str, "created": NUMBER, "message": dict},
    "tokens": {"conversation": str},
    "transcripts": {},
    "files": {},
}
OPTIONAL: dict[str, Any] = {
    **dict.fromkeys(("name", "title", "opening", "system", "model"), str),
    **dict.fromkeys(("chosen", "undone", "settings", "details"), dict),
    "deleted": NUMBER,
    "files": list,
}
MERGED_BY_KEY = ("chosen", "undone", "settings")


@dataclass(frozen=True)
class Change:
    table: str
    id: str
    record: Json | None  # None removes it, for good
    base: Json | None = None  # the record that the writer started from. Only what differs from it is written

    def __post_init__(self) -> None:
        if not (isinstance(self.table, str) and self.table in REQUIRED):
            raise InvalidRequestError(f"A change's table must be one of {', '.join(REQUIRED)}.")
        require_id(self.id)
        if not (isinstance(self.record, dict | None) and isinstance(self.base, dict | None)):
            raise InvalidRequestError("A change's record and base must be objects.")
        if self.record is not None:
            self._check(self.record)

    def applied_to(self, stored: Json | None) -> Json:
        assert self.record is not None
        if stored is None:
            return self.record
        if self.table == "turns" and _is_overtaken(self.record, stored):
            return stored
        if self.base is None:
            return stored if self.table == "conversations" else self.record
        merged = _merged(stored, self.base, self.record, MERGED_BY_KEY)
        if self.table == "conversations":
            merged["updated"] = max(stored["updated"], self.record["updated"])
        return merged

    def _check(self, record: Json) -> None:
        if self.table == "files":
            raise InvalidRequestError("A file is sent by itself; a change can only remove one.")
        if record.get("id") != self.id:
            raise InvalidRequestError("A record's id must be that of its change.")
        for field, kind in ({name: OPTIONAL[name] for name in OPTIONAL.keys() & record} | REQUIRED[self.table]).items():
            value = record.get(field)
            if not isinstance(value, kind) or (kind is NUMBER and not abs(record[field]) <= sys.float_info.max):
                raise InvalidRequestError(f"A record of {self.table} has no valid '{field}'.")
        _require_plain(record)
        for field in REQUIRED[self.table].keys() & {"conversation", "panel"}:
            require_id(record[field])


def _require_plain(record: Json) -> None:
    """Or it could be stored, and then spoil every reply that holds it."""
    level: list[Any] = [record]
    for _ in range(DEEPEST):
        if any(isinstance(each, float) and not math.isfinite(each) for each in level):
            raise InvalidRequestError("A record holds a number that JSON does not have.")
        nested = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        if not (level := [child for children in nested for child in children]):
            return
    raise InvalidRequestError(f"A record is nested more than {DEEPEST} levels deep.")


def require_id(given: object) -> None:
    if not (isinstance(given, str) and ID.fullmatch(given)):
        raise InvalidRequestError("An id must be 1 to 200 ASCII characters, with no spaces.")


def files_of(turn: Json) -> list[str]:
    """An imported message may say `stored:` before anything."""
    return [each for each in turn.get("files", ()) if isinstance(each, str) and ID.fullmatch(each)]


def new_id() -> str:
    return secrets.token_hex(16)


def now() -> int:
    """In milliseconds, as the page counts."""
    return time.time_ns() // 10**6


def _is_overtaken(turn: Json, stored: Json) -> bool:
    """A save of a growing answer that waited so long that the finished one came first."""
    if not turn.get("isUnfinished") or stored.get("isUnfinished"):
        return False
    start, whole = (
        str(each["message"].get("reasoning_content") or "") + text_of(each["message"]) for each in (turn, stored)
    )
    return start != whole and whole.startswith(start)


def _merged(stored: Json, base: Json, record: Json, by_key: tuple[str, ...] = ()) -> Json:
    merged = dict(stored)
    for key in (*record, *base):
        if key in by_key and (key in record or key in stored):
            old = base[key] if isinstance(base.get(key), dict) else {}
            merged[key] = _merged(stored.get(key, {}), old, record.get(key, {}))
        elif key not in record:
            merged.pop(key, None)
        elif key not in base or record[key] != base[key]:
            merged[key] = record[key]
    return merged
