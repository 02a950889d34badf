"""Puts runs into lines, and lines into the order in which they are read."""

from collections.abc import Iterable, Sequence
from statistics import median

from triptych.media.documents.pdf.runs import RIGHT_TO_LEFT, Run

Line = list[Run]  # from left to right
PROSE_LINES, PROSE_EMS = 3, 12  # the least that a column of prose has
NEAR = 6  # runs, such as the other lines of a table's cell


def in_lines(runs: Sequence[Run]) -> list[Line]:
    """Level runs share a line, whenever they were drawn, unless they belong to different columns of prose.

    A page with such columns is read in the order in which it was drawn, and any other from top to bottom.
    """
    prose = _prose(runs)
    columns = [block for block in prose if any(_is_beside(run, block) for run in runs)]
    in_prose = {id(run) for block in columns for run in block}
    spans = [_span(block) for block in columns]
    lines: list[Line] = []
    latest: dict[int, int] = {}  # the index of the run that a line got last
    by_height: dict[int, list[Line]] = {}

    def may_join(index: int, run: Run, line: Line) -> bool:
        other = min(line, key=lambda each: abs(each.middle - run.middle))
        if not run.is_level_with(other) or (not run.is_field and any(map(run.overlaps, line))):
            return False
        if index - latest[id(line)] <= NEAR and not {id(run), id(other)} <= in_prose:
            return True
        return all(span.overlaps(run) == span.overlaps(other) for span in spans) or (
            run.is_field and min(abs(run.left - other.right), abs(other.left - run.right)) < 3 * run.size
        )

    for index, run in enumerate(runs):
        height = round(run.base / 10)
        level = [line for at in range(height - 1, height + 2) for line in by_height.get(at, ())]
        if fitting := [line for line in level if may_join(index, run, line)]:
            line = min(fitting, key=lambda line: min(abs(each.base - run.base) for each in line))
            line.append(run)
        else:
            by_height.setdefault(height, []).append(line := [run])
            insert(lines, line) if run.is_field else lines.append(line)
        latest[id(line)] = index
    for line in lines:
        line.sort(key=lambda run: run.left)
    return lines if columns else sorted(lines, key=lambda line: (line[0].base, line[0].left))


def insert(lines: list[Line], line: Line) -> None:
    """Under the nearest line above it."""
    above = [at for at, each in enumerate(lines) if each[0].base < line[0].base]
    over = [at for at in above if any(map(line[0].overlaps, lines[at]))] or above
    nearest = max(over, key=lambda at: lines[at][0].base, default=-1)
    while nearest + 1 in above and lines[nearest + 1][0].base >= lines[nearest][0].base:
        nearest += 1
    lines.insert(nearest + 1, line)


def text_of(line: Iterable[Run]) -> str:
    texts = [run.text for run in line]
    return " ".join(reversed(texts) if runs_leftwards("".join(texts)) else texts)


def runs_leftwards(text: str) -> bool:
    letters = len(RIGHT_TO_LEFT.findall(text))
    return letters > 0 and 2 * letters > sum(map(str.isalpha, text))


def follows(above: Run, run: Run) -> bool:
    """As the next line of a paragraph does."""
    return 0.5 * run.size < run.base - above.base < 1.7 * max(run.size, above.size) and run.overlaps(above)


def _prose(runs: Sequence[Run]) -> list[list[Run]]:
    blocks: list[list[Run]] = []
    for run in runs:
        if blocks and follows(blocks[-1][-1], run):
            blocks[-1].append(run)
        elif not run.is_field:
            blocks.append([run])
    return [
        block
        for block in blocks
        if len(block) >= PROSE_LINES and median((run.right - run.left) / run.size for run in block) >= PROSE_EMS
    ]


def _span(block: list[Run]) -> Run:
    return Run("", min(run.left for run in block), max(run.right for run in block), block[0].base, block[0].size)


def _is_beside(run: Run, block: list[Run]) -> bool:
    is_level = block[0].base - run.size < run.base < block[-1].base + run.size
    return is_level and not run.is_field and not any(map(run.overlaps, block))
