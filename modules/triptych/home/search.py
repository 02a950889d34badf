"""Search for words, or parts of words, in any script and any order.

Each conversation has one row of its distinct words, folded. FTS5 indexes that row's trigrams, which narrows a search to
a few rows; `instr` then tells whether the words are really there.
"""

import sqlite3
import unicodedata
from bisect import bisect_right

from triptych.errors import InvalidRequestError
from triptych.home.database import Json
from triptych.home.messages import children_by_parent, chosen_path, file_names, text_of

MOST_WORDS = 64
MOST_TRIGRAMS = 48  # more would narrow nothing
MOST_SHORT_WORDS = 3  # that narrow a search, since each is a look through the index
BEFORE_A_MATCH, EXCERPT = 16, 128  # characters


def words_of(query: str) -> list[str]:
    words = sorted(set(_folded(query).split()), key=len, reverse=True)
    if len(words) > MOST_WORDS:
        raise InvalidRequestError(f"A search takes at most {MOST_WORDS} words.")
    return words


def distinct_words(summary: Json, turns: list[Json]) -> str:
    return " ".join(dict.fromkeys(_folded(" ".join([_titles(summary), *map(_text, turns)])).split()))


def index(connection: sqlite3.Connection, number: int, summary: Json, turns: list[Json]) -> None:
    words = distinct_words(summary, turns) + "  "  # so that the last letters begin trigrams too
    if not connection.execute("SELECT 1 FROM words WHERE number = ? AND words = ?", (number, words)).fetchone():
        unindex(connection, number)
        connection.execute("INSERT INTO words VALUES (?, ?)", (number, words))
        connection.execute("INSERT INTO word_index (rowid, words) VALUES (?, ?)", (number, words))
    connection.execute("UPDATE conversations SET is_indexed = 1 WHERE number = ?", [number])


def unindex(connection: sqlite3.Connection, number: int) -> None:
    """The index still holds its trigrams, marked as deleted, until `compact`."""
    connection.execute(
        "INSERT INTO word_index (word_index, rowid, words) SELECT 'delete', number, words FROM words WHERE number = ?",
        [number],
    )
    connection.execute("DELETE FROM words WHERE number = ?", [number])


def compact(connection: sqlite3.Connection) -> None:
    connection.execute("INSERT INTO word_index (word_index) VALUES ('optimize')")


def condition(connection: sqlite3.Connection, words: list[str]) -> tuple[str, list[str]]:
    """SQL that is true of the conversations that may match, and its values."""
    tests = " AND ".join(["instr(words, ?)"] * len(words))
    sql = f"EXISTS (SELECT 1 FROM words WHERE words.number = conversations.number AND {tests})"
    trigrams = dict.fromkeys(word[at : at + 3] for word in words for at in range(len(word) - 2))
    needs = [[each] for each in trigrams][:MOST_TRIGRAMS]  # one of each list
    needs += filter(None, (_trigrams_from(connection, word) for word in words[-MOST_SHORT_WORDS:] if len(word) < 3))
    if not needs:
        return f"(NOT is_indexed OR {sql})", words
    query = " AND ".join(f"({' OR '.join(map(_quoted, any_of))})" for any_of in needs)
    return f"(NOT is_indexed OR (+number IN (SELECT rowid FROM word_index(?)) AND {sql}))", [query, *words]


def _trigrams_from(connection: sqlite3.Connection, start: str) -> list[str]:
    """Empty if there are many: the word is then common, and reading the rows soon finds it."""
    connection.execute("CREATE VIRTUAL TABLE IF NOT EXISTS temp.trigrams USING fts5vocab (main, word_index, row)")
    sql = "SELECT term FROM trigrams WHERE term >= ?1 AND term <= ?1 || char(0x10FFFF, 0x10FFFF) LIMIT ?2"
    found = [term for (term,) in connection.execute(sql, (start, MOST_TRIGRAMS))]
    return [] if len(found) == MOST_TRIGRAMS else found or [start.ljust(3)]


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


def match(summary: Json, turns: list[Json], words: list[str]) -> Json | None:
    """`Match` in the page's script, if one line of versions has all the words: the chosen line, or else the newest."""
    children, titles = children_by_parent(turns), _folded(_titles(summary))
    lacking = {"": {word for word in words if word not in titles}}  # by each turn, with those before it
    found, best = {}, {"": (0, "")}  # the turn of each line that has the most
    reached = list(children[""])
    for turn in reached:
        own, parent, text = turn["id"], turn["parent"], _folded(_text(turn))
        found[own] = {word for word in words if word in text}
        lacking[own] = lacking[parent] - found[own]
        best[own] = max(best[parent], (len(found[own]), own), key=lambda each: each[0])
        reached += children[own]
    last = chosen = ["", *(turn["id"] for turn in chosen_path(summary, turns))][-1]
    if lacking[chosen]:
        completing = [turn for turn in reached if not lacking[turn["id"]] and lacking[turn["parent"]]]
        if not completing:
            return None
        last = max(completing, key=lambda turn: turn["created"])["id"]
    shown = best[last][1]
    excerpt = next((_excerpt(_text(turn), found[shown]) for turn in reached if turn["id"] == shown), "")
    return {"turn": shown, "hidden": "" if last == chosen else last, "excerpt": excerpt}


def _excerpt(text: str, words: set[str]) -> str:
    text = " ".join(text.split())
    folded = _folded(text)
    at = min(max(0, folded.find(word)) for word in words)
    if len(folded) != len(text):
        at = bisect_right(range(1, len(text)), at, key=lambda end: len(_folded(text[:end])))
    start = max(0, at - BEFORE_A_MATCH)
    return ("…" if start else "") + text[start : start + EXCERPT]


def _folded(text: str) -> str:
    """SQLite takes no half of a surrogate pair, and its text ends at a NUL."""
    return unicodedata.normalize("NFKC", text).casefold().encode(errors="replace").decode().replace("\0", " ")


def _titles(summary: Json) -> str:
    return f"{summary.get('name', '')} {summary.get('title', '')}"


def _text(turn: Json) -> str:
    return " ".join([text_of(turn["message"]), *file_names(turn["message"])]).strip()
