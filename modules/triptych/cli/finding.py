"""Which saved conversation a command line means."""

import re
from collections.abc import Sequence

from triptych.errors import InvalidRequestError, NotFoundError
from triptych.home.database import Json
from triptych.home.history import History
from triptych.home.messages import title_of

LISTED_ID = 8  # characters
SHORTEST_ID = 4  # where it could also be a word
LOOKS_LIKE_AN_ID = re.compile(rf"(?=.*\d)(?=.*[a-f])[0-9a-f]{{{LISTED_ID},32}}")
TITLES = ("name", "title", "opening")
MOST_NAMED = 5  # in an error


def to_continue(history: History, name: str | None, words: Sequence[str]) -> tuple[Json, Sequence[str]]:
    """The conversation of that name, else the one that a word names, else the last; and the words of the prompt."""
    if name is not None:
        return only(name, with_id(history, name) or with_title(history, name)), words
    for at in (0, len(words) - 1) if words else ():  # -c stands before the prompt, or after it
        word, rest = words[at], [*words[:at], *words[at + 1 :]]
        is_apart = len(words) == 2 and " " in "".join(words)  # quoted by itself, beside a prompt
        if not rest or is_apart or at == 0:
            found = with_id(history, word) if len(word) >= (SHORTEST_ID if is_apart else LISTED_ID) else []
            if found or LOOKS_LIKE_AN_ID.fullmatch(word):
                return only(word, found), rest
        # Alone, the opening of a conversation is that question asked again.
        titled = with_title(history, word) if is_apart or not rest else []
        if found := [each for each in titled if rest or _folded(each.get("opening", "")) != _folded(word)]:
            return only(word, found), rest
    if not (newest := history.summaries(limit=1)):
        raise NotFoundError("There is no conversation to go on from yet.")
    return newest[0], words


def with_id(history: History, start: str) -> list[Json]:
    return history.read("conversations", history.ids_from(start))


def with_id_even_in_the_bin(history: History, start: str) -> list[Json]:
    with history.database.reading() as connection:
        ids = connection.execute("SELECT id FROM conversations WHERE id >= ?1 AND id < ?1 || char(127)", [start])
        found = [each for (each,) in ids]
    return history.read("conversations", found)


def with_title(history: History, title: str) -> list[Json]:
    """The whole of it, in any case."""
    wanted, sql = _folded(title), "SELECT id, " + ", ".join(f"json_extract(json, '$.{each}')" for each in TITLES)
    with history.database.reading() as connection:
        connection.text_factory = lambda data: data.decode(errors="replace")  # a browser's half of a surrogate pair
        rows = connection.execute(f"{sql} FROM conversations WHERE deleted IS NULL").fetchall()
    ids = [own for own, *titles in rows if wanted and wanted in map(_folded, titles)]
    return history.read("conversations", ids)


def only(name: str, found: list[Json]) -> Json:
    if not found:
        raise NotFoundError(f"No conversation has the id or title {name!r}. `triptych history` lists them.")
    if len(found) > 1:
        newest = sorted(found, key=lambda each: -each["updated"])[:MOST_NAMED]
        listed = "".join(f"\n  {each['id']}  {' '.join(title_of(each).split())}" for each in newest)
        raise InvalidRequestError(f"{name!r} fits {len(found)} conversations. Name one by its id:{listed}")
    return found[0]


def _folded(title: str | None) -> str:
    return " ".join((title or "").casefold().split())
