"""Runs in a process of its own: reads one file from stdin, and writes what `contents.py` asked for to stdout."""

import base64
import io
import json
import re
import sys
import zipfile
from collections import deque
from contextlib import suppress
from typing import Any

PAGE_MARK = "\ue000"
FULLEST_PAGE = 6000  # characters
A_STAMP = 100  # characters, such as a scanner's name on a page that is otherwise a picture
SCAN_EDGE = 1536
LONGEST_REPEAT, MOST_REPEATS = 100, 500_000  # of cells that span rows; the first in characters
# What a superscript holds when it is a power, and not "th" or a footnote's [1].
POWER = re.compile(r"((?:[\d+\u2212/.()-]|(?<![a-zA-Z])[a-zA-Z](?![a-zA-Z])){1,12})(\s*)")
# Those that markdownify would run together with their neighbours.
BLOCKS = ["address", "aside", "details", "fieldset", "figure", "footer", "form", "header", "legend", "main", "nav"]
BLOCKS += ["option", "summary", "title"]


class UnreadableError(Exception):
    """Its words follow the file's name."""


class OversizedError(UnreadableError):
    pass


def read_pdf(data: bytes, max_pages: int, max_bytes: int) -> dict[str, Any]:
    pdf = _open_pdf(data)
    if len(pdf) > max_pages:
        raise OversizedError(f"has {len(pdf):,} pages; the limit is {max_pages:,}")
    pages, scans, size = [], [], 0
    for index in range(len(pdf)):
        if pdf.formenv:
            pdf[index].flatten()  # or what was filled in would be no part of the text
        page = pdf[index]
        text = page.get_textpage().get_text_range().replace("\r\n", "\n").replace("\ufffe", "").strip()
        size = _within(size + len(text), max_bytes)
        if _is_scan(page, text):
            scans.append(index)
        pages.append(text if _is_legible(text) else "")
        page.close()
    return {"pages": pages, "paged": True, "scans": scans}


def draw_pdf(data: bytes, indexes: list[int]) -> list[str]:
    pdf, pictures = _open_pdf(data), []
    for index in indexes:
        page, output = pdf[index], io.BytesIO()
        page.render(scale=SCAN_EDGE / max(page.get_size())).to_pil().convert("RGB").save(output, "JPEG", quality=90)
        pictures.append(base64.b64encode(output.getvalue()).decode())
    return pictures


def read_word(data: bytes, max_pages: int, max_bytes: int) -> dict[str, Any]:
    import mammoth

    bare, laid_out = io.BytesIO(), False
    with zipfile.ZipFile(io.BytesIO(data)) as given, zipfile.ZipFile(bare, "w") as markup:
        parts = [each for each in given.infolist() if each.filename.endswith((".xml", ".rels"))]
        _within(sum(each.file_size for each in parts), max_bytes)
        for part in parts:
            xml = given.read(part)
            if re.fullmatch(r"word/document\d*\.xml", part.filename):
                # The format has no pages, but Word notes where they last fell.
                laid_out = b"<w:lastRenderedPageBreak" in xml
                mark = rb"<w:lastRenderedPageBreak\s*/>" if laid_out else rb'<w:br w:type="page"\s*/>'
                xml = re.sub(mark, f"<w:t>{PAGE_MARK}</w:t>".encode(), xml)
            markup.writestr(part.filename, xml)
    text = _as_markdown(mammoth.convert_to_html(bare, convert_image=lambda _: []).value)
    # A table's row that is split has a mark in each cell. A break that opens a line belongs before its markup.
    text = re.sub(rf"(?m)^(\|.*|[#*\d. -]*){PAGE_MARK}", lambda at: PAGE_MARK + at[0].replace(PAGE_MARK, ""), text)
    pages = [page.strip() for page in text.split(PAGE_MARK)]
    if len(pages) > max_pages:
        raise OversizedError(f"has {len(pages):,} pages; the limit is {max_pages:,}")
    paged = laid_out or max(map(len, pages)) <= FULLEST_PAGE
    return {"pages": pages if paged else ["\n\n".join(pages)], "paged": paged}


def read_html(data: bytes, max_pages: int, max_bytes: int) -> dict[str, Any]:
    _within(len(data), max_bytes)
    return {"pages": [_as_markdown(data)], "paged": False}


def _as_markdown(html: str | bytes) -> str:
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    page = BeautifulSoup(html, "lxml")
    for tag in page.find_all(BLOCKS):
        if tag.parent and tag.parent.name in ("table", "tbody", "tr"):
            tag.unwrap()
        else:
            tag.name = "div"
    for tag in page.find_all("sup"):
        if found := POWER.fullmatch(tag.get_text()):
            power, space = found.groups()
            tag.replace_with(f"^{power}{space}" if power.lstrip("-\u2212").isalnum() else f"^({power}){space}")
    if sum(_span(cell, "rowspan") for cell in page.find_all(rowspan=True)) > MOST_REPEATS:
        raise OversizedError(f"has cells that span over {MOST_REPEATS:,} rows in all")
    for table in page.find_all("table"):
        _square(page, table)
    plainly: dict[str, Any] = {"escape_asterisks": False, "escape_underscores": False, "table_infer_header": True}
    return MarkdownConverter(heading_style="ATX", strip=["a", "img"], **plainly).convert_soup(page).strip()


def _square(page: Any, table: Any) -> None:
    """Markdown has no cell that spans rows, so it is repeated in each. Else the cells beside it would shift."""
    rows = [row for row in table.find_all("tr") if row.find_parent("table") is table]
    repeats: list[dict[int, Any]] = [{} for _ in rows]
    for index, (row, from_above) in enumerate(zip(rows, repeats, strict=True)):
        own, column = deque(cell.extract() for cell in row.find_all(["td", "th"], recursive=False)), 0
        while own or from_above:
            if column in from_above:
                cell = from_above.pop(column)
            elif own:
                _escape_bars(cell := own.popleft())
                if spanned := repeats[index + 1 : index + _span(cell, "rowspan")]:
                    words = cell.get_text(" ").replace(PAGE_MARK, "")[:LONGEST_REPEAT]
                    for below in spanned:
                        below[column] = page.new_tag("td", string=words, colspan=str(_span(cell, "colspan")))
            elif min(from_above) < column:  # a wide cell has covered its place
                cell = from_above.pop(min(from_above))
            else:
                cell = page.new_tag("td")
            row.append(cell)
            column += _span(cell, "colspan")


def _escape_bars(cell: Any) -> None:
    for text in cell.find_all(string=True):
        if "|" in text and not text.PREFIX:  # which a comment has
            text.replace_with(text.replace("|", r"\|"))


def _span(cell: Any, name: str) -> int:
    return int(given) if re.fullmatch("[1-9][0-9]{0,3}", given := cell.get(name, "")) else 1


def _open_pdf(data: bytes) -> Any:
    import pypdfium2 as pdfium

    try:
        pdf = pdfium.PdfDocument(data)
    except pdfium.PdfiumError as error:
        if error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY):
            raise UnreadableError("is encrypted. Save a copy with no password") from None
        raise
    pdf.init_forms()
    return pdf


def _is_scan(page: Any, text: str) -> bool:
    from pypdfium2.raw import FPDF_PAGEOBJ_IMAGE

    if not _is_legible(text):
        return True
    if len(text) > A_STAMP:
        return False
    objects = list(page.get_objects())
    bounds = [each.get_bounds() for each in objects if each.type == FPDF_PAGEOBJ_IMAGE]
    covered = sum((right - left) * (top - bottom) for left, bottom, right, top in bounds)
    if text:
        return covered > page.get_width() * page.get_height() / 2
    return bool(bounds) or len(objects) > 20  # letters can be drawn as outlines


def _is_legible(text: str) -> bool:
    """A font with no table of its characters gives control codes."""
    return sum(not (each.isprintable() or each.isspace()) for each in text[:1000]) <= 0.3 * len(text[:1000])


def _within(size: int, max_bytes: int) -> int:
    if size > max_bytes:
        raise OversizedError(f"unpacks to over the limit of {max_bytes / 1e6:g} MB")
    return size


def main() -> None:
    task, memory, arguments = json.loads(sys.argv[1])
    data = sys.stdin.buffer.read()
    with suppress(ImportError, ValueError):  # Windows has no such limit, and macOS may refuse it
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (memory + len(data), memory + len(data)))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sys.setrecursionlimit(20_000)  # tags that are never closed nest
    tasks: dict[str, Any] = {"pdf": read_pdf, "word": read_word, "html": read_html, "draw": draw_pdf}
    try:
        reply = {"result": tasks[task](data, *arguments)}
    except UnreadableError as error:
        reply = {"problem": str(error), "oversized": isinstance(error, OversizedError)}
    except (MemoryError, ImportError):
        raise
    except Exception as error:  # each library has its own ways to fail
        reply = {"problem": f"is damaged: {str(error).rstrip('.')[:200]}", "oversized": False}
    json.dump(reply, sys.stdout)


if __name__ == "__main__":
    main()
