"""anydoc's blocks as Markdown. Its own writer escapes words, and leaves a merged cell's other places empty."""

import re
from collections.abc import Iterable
from typing import Any

import anydoc

from triptych.media.documents import markup
from triptych.media.documents.reading import EncryptedError, OversizedError

ROMAN = {"m": 1000, "cm": 900, "d": 500, "cd": 400, "c": 100, "xc": 90, "l": 50, "xl": 40, "x": 10, "ix": 9, "v": 5}
ROMAN |= {"iv": 4, "i": 1}
# Symbol fonts have private codes. These are the boxes, ticks and crosses of Wingdings.
WINGDINGS = {0xF0FE: "☑", 0xF0FD: "☒", 0xF078: "☒", 0xF0FC: "✓", 0xF0FB: "✗"} | dict.fromkeys(
    [0xF0A8, 0xF06F, 0xF071], "☐"
)


def parsed(data: bytes, kind: Any) -> Any:
    try:
        return anydoc.to_document(data, kind)
    except anydoc.EncryptedError:
        raise EncryptedError from None
    except anydoc.ResourceLimitError:
        raise OversizedError("holds more cells or markup than can be read. Split it, or save a table as CSV") from None


class Writer:
    def __init__(self, document: Any) -> None:
        self._document = document
        self._notes = {note.id: note for note in document.notes}
        self._numbers: dict[str, int] = {}
        self._due: list[str] = []  # notes go under the paragraph that cites them, and so stay on its page

    def markdown(self) -> str:
        pieces = []
        for block in self._document.blocks:
            pieces.append(self._block(block))
            while self._due:
                note = self._due.pop(0)
                pieces.append(f"[^{self._numbers[note]}]: {self._blocks(self._notes[note].blocks).strip()}")
        return "\n\n".join(pieces).translate(WINGDINGS)

    def cells(self, table: Any) -> list[markup.Cell]:
        return [
            markup.Cell(self._blocks(cell.blocks, "\n").strip(), row, column, cell.row_span, cell.col_span)
            for row, slots in enumerate(table.grid)
            for column, slot in enumerate(slots)
            if (cell := slot.cell)
        ]

    def _blocks(self, blocks: Iterable[Any], between: str = "\n\n") -> str:
        return between.join(filter(None, map(self._block, blocks)))

    def _block(self, block: Any) -> str:
        match block.kind:
            case "heading":
                words = " ".join(self._inlines(block.content).split())
                return f"{'#' * block.level} {words}" if markup.without_marks(words) else words
            case "paragraph":
                return self._inlines(block.content)
            case "list":
                return self._list(block.list)
            case "table":
                cells = self.cells(block.table)
                is_a_strip = len({cell.row for cell in cells}) == 1 or len({cell.column for cell in cells}) == 1
                holds_a_table = any(markup.TABLE_HEAD.search(cell.text) for cell in cells)
                if len(cells) == 1 or (is_a_strip and holds_a_table):  # it is a frame
                    return "\n\n".join(cell.text for cell in cells)
                return markup.table(markup.grid(cells))
            case "block_quote":
                return self._blocks(block.blocks)
            case "math":
                return f"$${block.text}$$"
        return block.text or ""

    def _list(self, listing: Any) -> str:
        lines = []
        for number, item in enumerate(listing.items, listing.start):
            label, text = item.marker_label or _label(listing.marker, number), self._blocks(item.blocks, "\n")
            if heading := re.match(f"#+ |{markup.PAGE_MARK}", text):  # OpenDocument numbers headings by a list
                lines.append(f"\n{heading[0]}{label} {text[heading.end() :]}\n")
            else:
                lines.append(f"{label} " + re.sub(r"\n(?=[^#\n])", "\n  ", text))
        return "\n".join(lines)

    def _inlines(self, inlines: Iterable[Any]) -> str:
        return "".join(map(self._inline, inlines)).replace("~~~~", "")

    def _inline(self, inline: Any) -> str:
        match inline.kind:
            case "text":
                return f"~~{inline.text}~~" if inline.style.strike and inline.text.strip() else inline.text
            case "link":
                return self._inlines(inline.content)
            case "line_break":
                return "\n"
            case "math":
                return f"${inline.text}$"
            case "checkbox":
                return markup.TICKED if inline.checked else markup.UNTICKED
            case "note_ref" if (note := inline.note_id) in self._notes:
                if note not in self._numbers:
                    self._numbers[note] = len(self._numbers) + 1
                    self._due.append(note)
                return f"[^{self._numbers[note]}]"
        return ""


def _label(marker: str, number: int) -> str:
    if marker == "bullet":
        return "-"
    label = str(number)
    if marker.endswith("alpha") and 0 < number < 800:
        label = chr(ord("a") + (number - 1) % 26) * ((number + 25) // 26)
    elif marker.endswith("roman") and 0 < number < 4000:
        label = ""
        for letters, value in ROMAN.items():
            times, number = divmod(number, value)
            label += letters * times
    return f"{label.upper() if marker.startswith('upper') else label}."
