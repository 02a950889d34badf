"""A PDF's pages as Markdown, and which of them are scans."""

import base64
import io
from dataclasses import dataclass, replace
from typing import Any

import pypdfium2 as pdfium

from triptych.media.documents import markup
from triptych.media.documents.pdf import objects, prose, ruled_tables
from triptych.media.documents.pdf.aligned_tables import with_tables
from triptych.media.documents.pdf.lines import in_lines, insert, text_of
from triptych.media.documents.pdf.objects import Box, Drawing, Frame
from triptych.media.documents.pdf.runs import Run, joined
from triptych.media.documents.reading import Bounds, Contents, EncryptedError, OversizedError, UnreadableError, counted

A_STAMP, A_HEADER = 100, 400  # characters, such as a scanner's name or a court's line on a page that is a picture
MARGIN = 0.12  # of a picture's height, where those are
SMALLEST_PICTURE = 0.01  # of the page; smaller ones are icons
SHOWN_EDGE = 1536  # pixels
MANY_SHAPES = 20  # letters can be drawn as outlines


@dataclass
class Page:
    lines: list[Run]
    pictures: int
    is_scan: bool


def read_pdf(data: bytes, bounds: Bounds) -> Contents:
    pdf = open_pdf(data)
    bounds.check_pages(len(pdf))
    pages, size = [], 0
    for index in range(len(pdf)):
        pages.append(_read(page := pdf[index], pdf.formenv))
        page.close()
        bounds.check_size(size := size + sum(len(line.text) for line in pages[-1].lines))
    if pdf.get_formtype() == pdfium.raw.FORMTYPE_XFA_FULL and len(pdf) == 1 and size < 2000:
        raise UnreadableError("is an XFA form, which only Adobe Reader shows. Print it to PDF there")
    scans = [index for index, page in enumerate(pages) if page.is_scan]
    if len(scans) > bounds.scans:  # pages that have words of their own can be read without their pictures
        scans = [index for index in scans if sum(len(line.text) for line in pages[index].lines) <= A_STAMP]
    if len(scans) > bounds.scans:
        raise OversizedError(f"has {len(scans)} scanned pages; the limit is {bounds.scans} (--max-images)")
    texts = prose.as_markdown([page.lines for page in pages])
    for index in set(range(len(pages))) - set(scans):
        texts[index] += markup.unread("picture") * pages[index].pictures
    contents = replace(markup.finished(texts, "page"), scans=scans)
    contents.unread += [counted(count, "attached file") for count in [pdf.count_attachments()] if count]
    return contents


def draw_pages(data: bytes, bounds: Bounds, indexes: list[int]) -> list[str]:
    """For a vision model, as JPEG in base64."""
    pdf, pictures = open_pdf(data), []
    for index in indexes:
        drawn(pdf[index], SHOWN_EDGE).save(output := io.BytesIO(), "JPEG", quality=90)
        pictures.append(base64.b64encode(output.getvalue()).decode())
    return pictures


def drawn(page: Any, edge: int, **options: bool) -> Any:
    return page.render(scale=edge / max(page.get_size()), **options).to_pil().convert("RGB")


def open_pdf(data: bytes) -> Any:
    try:
        pdf = pdfium.PdfDocument(data)
    except pdfium.PdfiumError as error:
        if error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY):
            raise EncryptedError from None
        raise
    pdf.init_forms()
    return pdf


def is_legible(page: Any) -> bool:
    """A font with no table of its characters gives control codes."""
    text = page.get_textpage().get_text_range()[:1000]
    return sum(not (each.isprintable() or each.isspace()) for each in text) <= 0.3 * len(text)


def laid_out(runs: list[Run]) -> list[Run]:
    """Lines and tables, in reading order. Runs with no size are whole blocks, and stand apart."""
    lines = in_lines([run for run in runs if run.size])
    for block in (run for run in runs if not run.size):
        insert(lines, [block])
    return list(with_tables(lines))


def _read(page: Any, form: Any) -> Page:
    angle, by_angle = _upright_pieces(page) if (legible := is_legible(page)) else (0, {})
    pieces, frame = by_angle.pop(angle, []), Frame(angle)
    drawing = objects.drawing_of(page, frame)
    across, down = ruled_tables.merged(drawing.across), ruled_tables.merged(drawing.down)
    runs = joined(pieces, down)
    notes = list(objects.annotations(page, form and form.raw, frame, with_names=not runs))
    filled = runs + sorted((note for note in notes if note.size), key=lambda note: note.base)
    lines = laid_out(ruled_tables.take_tables(filled, across, down) + [note for note in notes if not note.size])
    for others in by_angle.values():  # such as a watermark, or a note up the margin
        lines.append(Run("\n".join(map(text_of, in_lines(joined(others, [])))), 0, 0, 0, 0))
    for line in lines:  # pdfium gives a character past U+FFFF as two
        line.text = line.text.encode("utf-16", "surrogatepass").decode("utf-16", "ignore")
    sheet = frame.box(*page.get_bbox())
    pictures = [box for box in drawing.pictures if box.area > SMALLEST_PICTURE * sheet.area]
    is_scan = not legible or _is_scan(page, runs, drawing, sheet)
    is_backdrop = (box.area > 0.8 * sheet.area and sum(len(run.text) for run in runs) > A_HEADER for box in pictures)
    return Page(lines, len(pictures) - sum(is_backdrop), is_scan)


def _upright_pieces(page: Any) -> tuple[int, dict[int, list[Run]]]:
    """With the angle of most of them. pdfium gets their order right only if it is turned to that angle."""
    shown = page.get_rotation()
    by_angle = objects.pieces_by_angle(page)
    angle = max(by_angle, key=lambda each: sum(len(piece.text) for piece in by_angle[each]), default=shown)
    if angle != shown and angle % 90 == 0:
        page.set_rotation(angle)
        by_angle = objects.pieces_by_angle(page)
    return angle, by_angle


def _is_scan(page: Any, runs: list[Run], drawing: Drawing, sheet: Box) -> bool:
    if not runs:
        return bool(drawing.pictures) or drawing.shapes > MANY_SHAPES
    covered, typed = sum(box.area for box in drawing.pictures) / sheet.area, sum(len(run.text) for run in runs)
    if covered < (0.1 if typed <= A_HEADER else 0.4):
        return False
    middles = [_without_margins(box) for box in drawing.pictures]
    typed_over = sum(len(run.text) for run in runs if any(box.holds(run) for box in middles))
    return typed_over <= A_STAMP and _looks_like_paper(page, covered)


def _without_margins(box: Box) -> Box:
    margin = MARGIN * (box.bottom - box.top)
    return box._replace(top=box.top + margin, bottom=box.bottom - margin)


def _looks_like_paper(page: Any, covered: float) -> bool:
    """A photograph has far more that is dark."""
    shades = drawn(page, 200).convert("L").histogram()
    return sum(shades[:140]) / sum(shades) < 0.3 * min(covered, 1)
