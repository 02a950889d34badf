"""Word's .docx."""

import email
import email.policy
from collections.abc import Iterator
from typing import Any

from triptych.media.documents import markup
from triptych.media.documents.office.blocks import WINGDINGS, Writer, parsed
from triptych.media.documents.package import Package, attribute, new, replace
from triptych.media.documents.reading import Bounds, Contents

FULLEST_PAGE = 6000  # characters
OFF = ("0", "false", "off")
# The Symbol font's letters are Greek, and these are its commonest signs.
SYMBOL = str.maketrans(
    "abcdefghiklmnpqrstuwxyzDFGLPQSW\xa3\xb3\xb4\xb8\xb9\xbb\xa5\xae", "αβχδεφγηικλμνπθρστυωξψζΔΦΓΛΠΘΣΩ≤≥\xd7÷≠≈∞→"
)
WINGDINGS_2 = {0x52: "☑", 0x53: "☒", 0x54: "☒", 0x50: "✓", 0x4F: "✗", 0xA3: "☐", 0x2A: "☐"}


def read_word(data: bytes, bounds: Bounds) -> Contents:
    return in_pages(*_as_markdown(data, bounds), bounds)


def in_pages(text: str, laid_out: bool, bounds: Bounds) -> Contents:
    """The format has no pages, but editors note where they last fell. Else its breaks count, if they can be all."""
    pages = markup.split_pages(text)
    bounds.check_pages(len(pages))
    if laid_out or max(map(len, pages)) <= FULLEST_PAGE:
        return markup.finished(pages, "page")
    return markup.finished([text])


def _as_markdown(data: bytes, bounds: Bounds, is_chunk: bool = False) -> tuple[str, bool]:
    package = Package(data, bounds)
    document, styles = package.xml(package.main), _Styles(package)
    laid_out = _mark_pages(document)
    for chunk in list(document.iter("{*}altChunk")):
        name = package.related(package.main).get(attribute(chunk, "id"))
        text = _chunk(package.read(name), name, bounds) if name and not is_chunk else markup.unread("embedded object")
        replace(chunk, *(new(chunk, "p", _run(chunk, block)) for block in text.split("\n\n")))
    _add_margins(package, document)
    notes = [package.xml(name) for name in package.related(package.main, "notes").values()]
    for part in (document, *notes):
        _show_runs(part, styles)
        _show_controls(part)
    return Writer(parsed(package.repacked(), "docx")).markdown(), laid_out


class _Styles:
    def __init__(self, package: Package) -> None:
        parts = map(package.xml, package.related(package.main, "/styles").values())
        self._styles = {attribute(style, "styleId"): style for part in parts for style in part.iter("{*}style")}
        self._inherited: dict[str, dict[str, str]] = {}

    def look(self, run: Any) -> dict[str, str]:
        """Whether it is hidden or raised, by its paragraph's style, its own style and its own properties."""
        paragraph = next(run.iterancestors("{*}p"), run)
        styles = paragraph.find("{*}pPr/{*}pStyle"), run.find("{*}rPr/{*}rStyle")
        outer, inner = (self._of_style(attribute(each, "val")) for each in styles)
        return outer | inner | self._own(run)

    def _of_style(self, name: str) -> dict[str, str]:
        if name not in self._inherited:
            self._inherited[name] = {}  # which ends a circle
            if (style := self._styles.get(name)) is not None:
                self._inherited[name] = self._of_style(attribute(style.find("{*}basedOn"), "val")) | self._own(style)
        return self._inherited[name]

    @staticmethod
    def _own(element: Any) -> dict[str, str]:
        found = (
            each for own in element.iterchildren("{*}rPr") for each in own.iterchildren("{*}vanish", "{*}vertAlign")
        )
        return {each.tag.rpartition("}")[2]: attribute(each, "val", "1") for each in found}


def _mark_pages(document: Any) -> bool:
    rendered = list(document.iter("{*}lastRenderedPageBreak"))
    for each in rendered or [each for each in document.iter("{*}br") if attribute(each, "type") == "page"]:
        replace(each, new(each, "t", text=markup.PAGE_MARK))
    return bool(rendered)


def _add_margins(package: Package, document: Any) -> None:
    """Headers and footers are read once, and not on every page."""
    body, parts, seen = document.find("{*}body"), package.related(package.main), set()
    for reference in list(document.iter("{*}headerReference", "{*}footerReference")):
        if (name := parts.get(attribute(reference, "id"))) not in package.names:
            continue
        words = "".join(text.text or "" for text in package.xml(name).iter("{*}t"))
        if any(map(str.isalpha, words)) and words not in seen:
            seen.add(words)
            at = 0 if reference.tag.endswith("headerReference") else len(body)
            body[at:at] = list(package.xml(name))


def _show_runs(part: Any, styles: _Styles) -> None:
    for each in list(part.iter("{*}sym", "{*}noBreakHyphen")):
        replace(each, new(each, "t", text=_symbol(each) if each.tag.endswith("sym") else "-"))
    for each in list(part.iter("{*}ruby")):
        base, reading = (_words(each.find(name)) for name in ("{*}rubyBase", "{*}rt"))
        replace(each, new(each, "t", text=f"{base}({reading})"))
    for run in list(part.iter(new(part, "r").tag)):
        look = styles.look(run)
        if look.get("vanish", "0") not in OFF:
            pages = markup.PAGE_MARK * _words(run).count(markup.PAGE_MARK)
            run[:] = [*run.iterchildren("{*}fldChar", "{*}instrText"), new(run, "t", text=pages + _if_hidden(run))]
            continue
        if script := {"superscript": markup.raised, "subscript": markup.lowered}.get(look.get("vertAlign", "")):
            for text in run.iterchildren("{*}t"):
                text.text = script(text.text or "")
        run.extend(new(run, "t", text=markup.unread(thing)) for thing in _unread(run))
    for row in part.xpath("//*[local-name()='trPr']/*[local-name()='del']/../.."):
        replace(row)


def _if_hidden(run: Any) -> str:
    return markup.unread("hidden text") if markup.without_marks(_words(run)).strip() else ""


def _unread(run: Any) -> Iterator[str]:
    for child in run.iterchildren("{*}commentReference", "{*}object", "{*}drawing", "{*}pict", "{*}AlternateContent"):
        if child.tag.endswith(("commentReference", "object")):
            yield "comment" if child.tag.endswith("Reference") else "embedded object"
        elif next(child.iter("{*}blip", "{*}imagedata"), None) is not None and child.find(".//{*}txbxContent") is None:
            yield "picture"


def _show_controls(part: Any) -> None:
    for field in list(part.iter("{*}ffData")):
        run = field.getparent().getparent()
        if (box := field.find("{*}checkBox")) is not None:
            state = next((each for each in (box.find("{*}checked"), box.find("{*}default")) if each is not None), None)
            is_ticked = state is not None and attribute(state, "val") not in OFF
            run.addprevious(_run(run, markup.TICKED if is_ticked else markup.UNTICKED))
        elif entries := field.findall("{*}ddList/{*}listEntry"):
            chosen = int(attribute(field.find("{*}ddList/{*}result"), "val", "0"))
            run.addprevious(_run(run, attribute(entries[min(chosen, len(entries) - 1)], "val")))
    for prompt in part.iter("{*}showingPlcHdr"):  # "Click here to enter text" is no answer
        for at, text in enumerate(prompt.getparent().getparent().iter("{*}t")):
            text.text = markup.PAGE_MARK * (text.text or "").count(markup.PAGE_MARK) + markup.BLANK * (not at)


def _symbol(symbol: Any) -> str:
    font, code = attribute(symbol, "font"), int(attribute(symbol, "char", "20"), 16)
    if font == "Symbol":
        return chr(code & 0xFF).translate(SYMBOL)
    if font == "Wingdings 2":
        return WINGDINGS_2.get(code & 0xFF, "•")
    return WINGDINGS.get(code | 0xF000, "•") if font == "Wingdings" else chr(code)


def _chunk(data: bytes, name: str, bounds: Bounds) -> str:
    """A whole file that Word shows as part of this one."""
    from triptych.media.documents.html import as_markdown, decoded

    if data.startswith(b"PK"):
        return _as_markdown(data, bounds, is_chunk=True)[0]
    if data.startswith(rb"{\rtf"):
        return Writer(parsed(data, "rtf")).markdown()
    if name.endswith((".mht", ".mhtml")) or data.lstrip().startswith(b"MIME-Version"):
        body: Any = email.message_from_bytes(data.lstrip(), policy=email.policy.default).get_body(("html", "plain"))
        data = body.get_payload(decode=True)
    return decoded(data) if name.endswith(".txt") else as_markdown(decoded(data))


def _run(like: Any, text: str) -> Any:
    lines = (each for line in text.split("\n") for each in (new(like, "br"), new(like, "t", text=line)))
    return new(like, "r", *list(lines)[1:])


def _words(element: Any) -> str:
    return "" if element is None else "".join(text.text or "" for text in element.iter("{*}t"))
