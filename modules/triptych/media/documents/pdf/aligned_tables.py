"""Tables that only the alignment of their words makes."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from triptych.media.documents import markup
from triptych.media.documents.pdf.lines import Line, follows, text_of
from triptych.media.documents.pdf.ruled_tables import FIGURE, as_table
from triptych.media.documents.pdf.runs import Run

BULLET = re.compile(r"\W|o|\(?(\d{1,3}|[a-zA-Z]|[ivx]+)[.)]|\[\w{1,3}\]|\[ \]|\d+(\.\d+)+\.?")
CURRENCY = re.compile(r"[$€£¥]")
TICK_BOXES = (markup.TICKED, markup.UNTICKED)
LONGEST_HEADING = 30  # characters, of one that is repeated over the columns that it spans
WIDEST_ROW_GAP, MOST_LONE_LINES = 4.0, 3  # the first in ems


def with_tables(lines: Sequence[Line]) -> Iterator[Run]:
    """A run for each line, and for each table one that holds its Markdown and has no size."""
    lines, start = [_with_signs_attached(line) for line in lines], 0
    while start < len(lines):
        end = _table_end(lines, start)
        if end - start > 1 and (rows := _rows(lines[start:end])):
            yield replace(lines[start][0], text=as_table(rows), size=0)
        else:
            yield from (replace(line[0], text=text_of(line), right=line[-1].right) for line in lines[start:end])
        start = end


def _with_signs_attached(line: Line) -> Line:
    """Accounts set a currency's sign far from its figure. A tick box goes with the label that follows it."""
    runs: Line = []
    for run in line:
        if runs and CURRENCY.fullmatch(runs[-1].text):
            run = replace(run, text=runs.pop().text + run.text)
        elif runs and runs[-1].text in TICK_BOXES and not run.is_field and run.left - runs[-1].right < 1.5 * run.size:
            box = runs.pop()
            run = replace(run, text=f"{box.text} {run.text}", left=box.left, is_field=True)
        runs.append(run)
    return runs


def _is_row(line: Line) -> bool:
    is_item = len(line) == 2 and BULLET.fullmatch(line[0].text) and line[1].left - line[0].right < 3 * line[1].size
    return len(line) > 1 and not is_item


def _table_end(lines: Sequence[Line], start: int) -> int:
    """Lines with one cell belong to it if they fit a column, and come between its rows or wrap a cell."""
    end, is_a_header = start + 1, _is_row(lines[start]) and not any(run.is_field for run in lines[start])
    for at in range(start + 1, len(lines) if is_a_header else 0):
        line, above, row = lines[at], lines[at - 1], lines[end - 1]
        if not 0 < line[0].base - above[0].base < WIDEST_ROW_GAP * line[0].size:
            break
        if _is_row(line):
            end = at + 1
        elif at - end >= MOST_LONE_LINES or len(line) > 1 or sum(map(line[0].overlaps, row)) > 1:
            break
        elif at == end and line[0].left > lines[start][0].right and any(follows(run, line[0]) for run in row):
            end = at + 1
    return end


def _rows(lines: Sequence[Line]) -> list[list[str]]:
    """There are none if the runs do not stand in columns."""
    full = [line for line in lines if len(line) > 1]
    columns = _columns(full)
    if len(full) < 2 or len(columns) < 2 or 3 * sum(map(len, full)) < len(full) * len(columns):
        return []
    cells: dict[tuple[int, int], markup.Cell] = {}
    row, above, clashes = -1, dict[int, Run](), 0
    for line in lines:
        places = [_columns_of(run, columns) for run in line]
        row += not _wraps(line, places, above)
        for run, (column, count) in zip(line, places, strict=True):
            earlier = cells.get((row, column))
            text = f"{earlier.text} {run.text}" if earlier else run.text
            is_heading = row == 0 and len(text) < LONGEST_HEADING and len(set(places)) == len(line)
            cells[row, column] = markup.Cell(text, row, column, 1, count if is_heading else 1)
        clashes += len(line) - len(set(places))
        above = {column: run for run, (column, _) in zip(line, places, strict=True)}
    shared = sum(sum(column == at for _, column in cells) > 1 for at in range(len(columns)))
    return markup.grid(list(cells.values())) if row and shared > 1 and clashes < len(full) else []


def _columns(lines: Sequence[Line]) -> list[Run]:
    """Where the runs lie, other than those that span several."""
    samples = sorted(lines, key=len, reverse=True)[:12]
    narrow = [run for line in lines for run in line if all(sum(map(run.overlaps, other)) < 2 for other in samples)]
    columns: list[Run] = []
    for run in sorted(narrow, key=lambda run: run.left):
        if columns and run.left < columns[-1].right:
            columns[-1].right = max(columns[-1].right, run.right)
        else:
            columns.append(replace(run))
    # A heading that is set left, over figures that are set right, overlaps none of them.
    for at in range(len(columns) - 1, 0, -1):
        left, right = (
            {row for row, line in enumerate(lines) if any(map(each.overlaps, line))}
            for each in columns[at - 1 : at + 1]
        )
        if left == {0} and 0 not in right:
            columns[at - 1].right = columns.pop(at).right
    return columns


def _columns_of(run: Run, columns: list[Run]) -> tuple[int, int]:
    """The first that it lies in, and how many."""
    own = [at for at, column in enumerate(columns) if run.left < column.right and column.left < run.right]
    nearest = own or [min(range(len(columns)), key=lambda at: abs(columns[at].middle - run.middle))]
    return nearest[0], len(nearest)


def _wraps(line: Line, places: list[tuple[int, int]], above: dict[int, Run]) -> bool:
    """Whether it only holds further lines of the cells above."""
    if not all(column in above and follows(above[column], run) for run, (column, _) in zip(line, places, strict=True)):
        return False
    if any(run.is_field or FIGURE.fullmatch(run.text) for run in line):
        return False
    is_long = all(" " in above[column].text for column, _ in places)
    return is_long and (places[0][0] > 0 or all(run.text[0].islower() for run in line))
