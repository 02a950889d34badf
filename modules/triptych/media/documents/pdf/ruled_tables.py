"""Tables whose cells are drawn."""

import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from triptych.media.documents import markup
from triptych.media.documents.pdf.lines import Line, in_lines, runs_leftwards, text_of
from triptych.media.documents.pdf.runs import Rule, Run

SLACK = 3.0  # points by which lines may miss each other
MOST_RULES, MOST_LINES_IN_A_CELL = 600, 30
FIGURE = re.compile(r"[^\w\s]{0,3} ?\d[\d.,:/ -]*[^\w\s]{0,2}")
Place = tuple[int, int]


def merged(rules: Iterable[Rule]) -> list[Rule]:
    """Lines are often drawn a cell at a time, and twice."""
    by_place: dict[float, list[Rule]] = defaultdict(list)
    at = float("-inf")
    for rule in sorted(rules):
        at = at if rule.at - at <= SLACK else rule.at
        by_place[at].append(rule)
    whole: list[Rule] = []
    for at, own in by_place.items():
        for _, start, end in sorted(own, key=lambda rule: rule.start):
            if whole and whole[-1].at == at and start <= whole[-1].end + SLACK:
                whole[-1] = Rule(at, whole[-1].start, max(end, whole[-1].end))
            else:
                whole.append(Rule(at, start, end))
    return whole if len(whole) <= MOST_RULES else []


def take_tables(runs: list[Run], across: Sequence[Rule], down: Sequence[Rule]) -> list[Run]:
    """The runs, with those of each table replaced by one that holds its Markdown and has no size."""
    for grid in sorted(_grids(across, down), key=lambda grid: grid.xs[-1] - grid.xs[0]):
        inside = [run for run in runs if grid.place(run)]
        if inside and all(run.size for run in inside) and (rows := grid.rows(inside)):
            table = Run(as_table(rows), grid.xs[0], grid.xs[-1], grid.ys[0], 0)
            runs = [table if run is inside[0] else run for run in runs if run is inside[0] or not grid.place(run)]
    return runs


def as_table(rows: list[list[str]]) -> str:
    is_mirrored = runs_leftwards("".join(map("".join, rows)))
    return markup.table([row[::-1] for row in rows] if is_mirrored else rows)


def _grids(across: Sequence[Rule], down: Sequence[Rule]) -> Iterator["Grid"]:
    groups: list[tuple[set[Rule], list[Rule]]] = []
    for wall in down:
        floors, walls = {each for each in across if _covers(each, wall.at) and _covers(wall, each.at)}, [wall]
        for group in [group for group in groups if group[0] & floors]:
            groups.remove(group)
            floors, walls = floors | group[0], walls + group[1]
        groups.append((floors, walls))
    return (Grid(list(floors), walls) for floors, walls in groups if floors and len(floors) + len(walls) > 2)


def _covers(rule: Rule, point: float) -> bool:
    return rule.start - SLACK <= point <= rule.end + SLACK


class Grid:
    def __init__(self, across: list[Rule], down: list[Rule]) -> None:
        self.xs, self.ys = _edges(down, across), _edges(across, down)
        self._walls, self._floors = _drawn(down, self.xs, self.ys), _drawn(across, self.ys, self.xs)

    def place(self, run: Run) -> Place | None:
        row, column = bisect(self.ys, run.base - 0.3 * run.size) - 1, bisect(self.xs, run.middle) - 1
        return (row, column) if 0 <= row < len(self.ys) - 1 and 0 <= column < len(self.xs) - 1 else None

    def rows(self, runs: list[Run]) -> list[list[str]]:
        """It has none if it is a chart or a frame, or if its lines leave columns unparted."""
        held: dict[Place | None, list[Run]] = defaultdict(list)
        for run in runs:
            held[self.place(run)].append(run)
        cells = [(cell, in_lines(own)) for cell, own in self._cells(held) if own]
        rows, columns = {cell.row for cell, _ in cells}, {cell.column for cell, _ in cells}
        if len(columns) < 2 or len(cells) < 3 or 5 * len(cells) < len(rows) * len(columns):
            return []
        lines = [line for _, own in cells for line in own]
        if 4 * sum(sum(bool(FIGURE.fullmatch(run.text)) for run in line) > 1 for line in lines) > len(rows):
            return []
        cells = list(_with_unruled_rows(cells))
        if len({cell.row for cell, _ in cells}) < 2 or any(len(own) > MOST_LINES_IN_A_CELL for _, own in cells):
            return []
        return markup.grid([cell._replace(text=_cell_text(own)) for cell, own in cells])

    def _cells(self, held: dict[Place | None, list[Run]]) -> Iterator[tuple[markup.Cell, list[Run]]]:
        """Places with no line between them are one cell, unless each has words of its own."""
        height, width, taken = len(self.ys) - 1, len(self.xs) - 1, set[Place]()
        for top, left in ((row, column) for row in range(height) for column in range(width)):
            if (top, left) in taken:
                continue
            right, bottom = left + 1, top + 1
            while right < width and (right, top) not in self._walls and (top, right) not in taken:
                right += 1
            if any(len({self.place(run) for run in line}) > 1 for line in in_lines(_within(held, top, 1, left, right))):
                taken.update((top, column) for column in range(left, right))
                yield from ((markup.Cell("", top, column), held[top, column]) for column in range(left, right))
                continue
            while bottom < height and not any((bottom, column) in self._floors for column in range(left, right)):
                bottom += 1
            filled = [own for row in range(top, bottom) if (own := _within(held, row, 1, left, right))]
            if len(filled) > 1 and not all(_goes_on(above, below) for above, below in pairwise(filled)):
                bottom = top + 1
            taken.update((row, column) for row in range(top, bottom) for column in range(left, right))
            yield markup.Cell("", top, left, bottom - top, right - left), _within(held, top, bottom - top, left, right)


def _within(held: dict[Place | None, list[Run]], top: int, rows: int, left: int, right: int) -> list[Run]:
    return [run for row in range(top, top + rows) for column in range(left, right) for run in held[row, column]]


def _goes_on(above: list[Run], below: list[Run]) -> bool:
    """As the lines of one merged cell do."""
    return below[0].base - above[-1].base < 1.45 * below[0].size and not FIGURE.fullmatch(above[-1].text)


def _edges(rules: list[Rule], others: list[Rule]) -> list[float]:
    """A table need have no outer lines."""
    edges = sorted({rule.at for rule in rules})
    start, end = min(rule.start for rule in others), max(rule.end for rule in others)
    return [start] * (start < edges[0] - SLACK) + edges + [end] * (end > edges[-1] + SLACK)


def _drawn(rules: list[Rule], edges: list[float], others: list[float]) -> set[Place]:
    """Each edge's index, with that of each cell along it where it is drawn."""
    middles = [(start + end) / 2 for start, end in pairwise(others)]
    return {
        (edges.index(rule.at), along)
        for rule in rules
        for along in range(bisect(middles, rule.start), bisect(middles, rule.end))
    }


def _with_unruled_rows(cells: list[tuple[markup.Cell, list[Line]]]) -> Iterator[tuple[markup.Cell, list[Line]]]:
    """A statement has lines between its columns and none between its entries, which a column of figures tells."""
    by_row = defaultdict(list)
    for cell, lines in cells:
        by_row[cell.row].append((cell, lines))
    added = 0
    for _, own in sorted(by_row.items()):
        figures = [lines for _, lines in own if all(FIGURE.fullmatch(text_of(line)) for line in lines)]
        heads = in_lines([line[0] for lines in figures for line in lines])
        is_stacked = sum(len(lines) > 1 for _, lines in own) > 1 and any(len(lines) > 1 for lines in figures)
        starts = [head[0].base - 0.5 * head[0].size for head in heads[1:]] if is_stacked else []
        for cell, lines in own:
            parts = defaultdict(list)
            for line in lines:
                parts[bisect(starts, line[0].base)].append(line)
            yield from ((cell._replace(row=cell.row + added + at), part) for at, part in parts.items())
        added += len(starts)


def _cell_text(lines: list[Line]) -> str:
    return re.sub(r"(?<=\w-)\n", "", "\n".join(map(text_of, lines)))
