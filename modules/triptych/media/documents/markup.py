"""The Markdown that every format becomes.

Readers leave marks in the text where a page ends, a script is raised or something was not read, and `finished`
resolves them. The marks are private-use characters, which pass through any library as letters do.
"""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from triptych.media.documents.reading import Contents, OversizedError, Unit, tally

PAGE_MARK, RAISED, LOWERED, LEVEL = map(chr, range(0x10FFF0, 0x10FFF4))
UNREAD_THINGS = ("picture", "hidden text", "embedded object", "comment", "chart", "recording", "video", "hidden slide")
UNREAD_THING = re.compile("[\U0010ff00-\U0010ff07]")  # a mark for each of those
SCRIPT = re.compile(f"([{RAISED}{LOWERED}])([^{RAISED}{LOWERED}{LEVEL}]*){LEVEL}")
SPLIT_SCRIPT = re.compile(f"([{RAISED}{LOWERED}])[^{LEVEL}]*(?:{LEVEL}\\1[^{LEVEL}]*)+")
ANY_MARK = re.compile("[\U0010ff00-\U0010fff3]")
ORDINAL = re.compile("st|nd|rd|th|er|re|e|ème|[oa]")
TABLE_HEAD = re.compile(r"^\|.*\n\| --- .*\n?", re.MULTILINE)
TICKED, UNTICKED, BLANK = "[x]", "[ ]", "[blank]"
LONGEST_REPEAT, MOST_REPEATS = 100, 500_000  # of merged cells; the first in characters


class Cell(NamedTuple):
    text: str
    row: int
    column: int
    rows: int = 1
    columns: int = 1


def raised(text: str) -> str:
    return RAISED + text + LEVEL


def lowered(text: str) -> str:
    return LOWERED + text + LEVEL


def unread(thing: str) -> str:
    return chr(0x10FF00 + UNREAD_THINGS.index(thing))


def without_marks(text: str) -> str:
    return ANY_MARK.sub("", text)


def grid(cells: Sequence[Cell], longest_repeat: int | None = LONGEST_REPEAT) -> list[list[str]]:
    """A merged cell is repeated wherever it applies, unless it is a title with its row to itself."""
    if sum(cell.rows * cell.columns - 1 for cell in cells) > MOST_REPEATS:
        raise OversizedError(f"has merged cells that cover over {MOST_REPEATS:,} places in all")
    height = max((cell.row + cell.rows for cell in cells), default=0)
    width = max((cell.column + cell.columns for cell in cells), default=0)
    rows, filled = [[""] * width for _ in range(height)], [0] * height
    for cell in cells:
        for row in range(cell.row, cell.row + cell.rows):
            filled[row] += bool(cell.text)
    for text, top, left, tall, wide in cells:
        if tall * wide > 1:
            repeat = UNREAD_THING.sub("", with_scripts(text)).replace(PAGE_MARK, "")
            repeat = repeat[:longest_repeat] + "…" if longest_repeat and len(repeat) > longest_repeat else repeat
            for row in range(top, top + tall):
                count = wide if filled[row] > 1 else 1
                rows[row][left : left + count] = [repeat] * count
        rows[top][left] = text
    return rows


def table(rows: Iterable[Sequence[str]]) -> str:
    """Of rows of one length. Rows and columns that are empty throughout are left out."""
    filled = [row for row in rows if any(row)]
    columns = [column for column in zip(*filled, strict=True) if any(column)]
    written = [list(map(_on_one_line, row)) for row in zip(*columns, strict=True)]
    written[1:1] = [["---"] * len(columns)] if written else []
    return "\n".join(f"| {' | '.join(row)} |" for row in written)


def _on_one_line(cell: str) -> str:
    """A table within it becomes its rows, between semicolons."""
    if "\n| --- " in cell:
        rows = re.sub(r"(?m)^\| --- .*\n?", "", cell)
        cell = re.sub(r"(?m)^\| (.*) \|$", lambda row: row[1].replace(" | ", ", ") + ";", rows)
    return " ".join(cell.split()).replace("|", r"\|")


def with_scripts(text: str) -> str:
    """10^6 and 2^(n+1), but 4th and H2O, which cannot be misread."""

    def written(found: re.Match[str]) -> str:
        script, (start, end) = found[2].strip(), found.span()
        before, after = found.string[start - 1 : start], found.string[end : end + 1]
        if found[1] == LOWERED:
            is_plain = not (before.isdigit() and script[:1].isdigit())
        else:
            is_ordinal = before.isdigit() and ORDINAL.fullmatch(script)
            is_plain = bool(is_ordinal) or script.startswith(("[", "(")) or not any(map(str.isalnum, script))
        if is_plain or len(script) > 30:
            return found[2]
        space = found[2][len(found[2].rstrip()) :]
        is_bare = script.lstrip("-\u2212").isalnum() and bool(space or not after.isalnum())
        return ("^" if found[1] == RAISED else "_") + (script if is_bare else f"({script})") + space

    return SCRIPT.sub(written, SPLIT_SCRIPT.sub(lambda found: found[0].replace(LEVEL + found[1], ""), text))


def split_pages(text: str) -> list[str]:
    """At its marks. A table that goes on has its header again."""
    # A table's row that is split has a mark in each cell. A break that opens a line belongs before its markup.
    text = re.sub(rf"(?m)^(\|.*|[#*\d. -]*){PAGE_MARK}", lambda at: PAGE_MARK + at[0].replace(PAGE_MARK, ""), text)
    pages, head = [], ""
    for page in text.split(PAGE_MARK):
        goes_on = page.startswith("|") and not TABLE_HEAD.match(page)
        pages.append(UNREAD_THING.sub("", head) + page if goes_on else page)
        head = [head, *TABLE_HEAD.findall(page)][-1]
    return pages


def finished(pages: Sequence[str], unit: Unit = "") -> Contents:
    things = [
        (UNREAD_THINGS[ord(code) - 0x10FF00], number)
        for number, page in enumerate(pages, 1)
        for code in UNREAD_THING.findall(page)
    ]
    texts = [without_marks(with_scripts(page)) for page in pages]
    contents = Contents([re.sub(r"\n\s*\n", "\n\n", text).strip() for text in texts], unit)
    contents.unread = tally(things, unit if contents.paged and len(pages) > 1 else "")
    return contents
