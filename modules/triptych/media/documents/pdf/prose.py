"""A document's lines as Markdown: which are headings, and which hyphens belong to their words."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from triptych.media.documents.pdf.runs import Run

BROKEN_WORD = re.compile(r"(?<![\w-])([\w-]*\w)[-\xad\u2010]\n(\w+)")
WORD = re.compile(r"\w+(?:-\w+)?")
KEEP_THEIR_HYPHEN = {"cross", "half", "ill", "non", "self", "well", "twenty", "thirty", "forty", "fifty"}
HEADING_RATIO, LONGEST_HEADING = 1.15, 120


def as_markdown(pages: Sequence[Sequence[Run]]) -> list[str]:
    sizes: Counter[int] = Counter()
    for line in (line for page in pages for line in page if line.size):
        sizes[round(line.size)] += len(line.text)
    body = max(sizes, key=sizes.__getitem__, default=0)
    most = max(0.15 * sizes.total(), 300)  # characters; a size with more is that of other paragraphs
    larger = sorted(
        (size for size, count in sizes.items() if size >= HEADING_RATIO * body and count < most), reverse=True
    )
    levels = {size: min(level, 3) for level, size in enumerate(larger, 1)}
    texts = ["".join(_written(page, levels)) for page in pages]
    words = {word for text in texts for word in WORD.findall(BROKEN_WORD.sub(" ", text).lower())}
    return [
        BROKEN_WORD.sub(lambda found: _mended(found[1], found[2], words), text).replace("\xad", "") for text in texts
    ]


def _written(lines: Sequence[Run], levels: dict[int, int]) -> Iterator[str]:
    above, level_above = None, 0
    for line in lines:
        is_title = (
            len(line.text) <= LONGEST_HEADING
            and not (line.is_field or line.text.endswith(":"))
            and re.search(r"[^\W\d]{2}", line.text)
        )
        level = levels.get(round(line.size), 0) if is_title else 0
        is_close = above and above.size and 0 <= line.base - above.base < 2.1 * line.size
        if level and level == level_above and is_close and not line.text[0].isdigit():
            yield " "
        else:
            yield ("\n" if is_close and not (level or level_above) else "\n\n") + "#" * level + " " * bool(level)
        yield line.text
        above, level_above = line, level


def _mended(start: str, end: str, words: set[str]) -> str:
    """A hyphen goes only from between letters, and there the document's other words decide."""
    first, second = start.rpartition("-")[2].lower(), end.lower()
    if not (start[-1].isalpha() and end[0].isalpha()) or f"{first}-{second}" in words:
        return f"{start}-{end}"
    if first + second in words:
        return start + end
    is_compound = (
        "-" in start or first in KEEP_THEIR_HYPHEN or (min(len(first), len(second)) > 2 and {first, second} <= words)
    )
    is_plain = (start + end).isalpha() and start[-1].islower() and end.islower() and len(first) > 1
    return start + end if is_plain and not is_compound else f"{start}-{end}"
