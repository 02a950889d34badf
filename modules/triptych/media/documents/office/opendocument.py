"""OpenDocument's text and slides, and what its spreadsheets share with them."""

from typing import Any

from lxml import etree

from triptych.media.documents import markup
from triptych.media.documents.office.blocks import Writer, parsed
from triptych.media.documents.office.slides import NOTES, in_slides
from triptych.media.documents.office.word import in_pages
from triptych.media.documents.package import Package, attribute, beside, new, replace
from triptych.media.documents.reading import Bounds, Contents, EncryptedError

TEXT, DRAW, TABLE, PRESENTATION = (
    f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}" for name in ("text", "drawing", "table", "presentation")
)


def read_opendocument(data: bytes, bounds: Bounds) -> Contents:
    package = Package(data, bounds)
    content, styles = opened(package)
    if slides := content.findall(f".//{DRAW}page"):
        bounds.check_pages(len(slides), "slide")
        for slide in slides:
            _show_slide(slide, styles.of(slide).get("visibility") == "hidden")
        return in_slides(Writer(parsed(package.repacked(), "odp")).markdown())
    laid_out = _mark_pages(content, styles)
    _add_margins(package, content)
    return in_pages(Writer(parsed(package.repacked(), "odt")).markdown(), laid_out, bounds)


class Styles:
    def __init__(self, package: Package) -> None:
        parts = package.matching(r"styles\.xml") + package.matching(r"content\.xml")
        self._styles = {attribute(style, "name"): style for part in parts for style in part.iter("{*}style")}
        self._inherited: dict[str, dict[str, str]] = {}

    def of(self, element: Any) -> dict[str, str]:
        return self._named(attribute(element, "style-name"))

    def _named(self, name: str) -> dict[str, str]:
        if name not in self._inherited:
            self._inherited[name] = {}  # which ends a circle
            if (style := self._styles.get(name)) is not None:
                own = {etree.QName(key).localname: value for each in style for key, value in each.attrib.items()}
                self._inherited[name] = self._named(attribute(style, "parent-style-name")) | own
        return self._inherited[name]


def opened(package: Package) -> tuple[Any, Styles]:
    """Its content, with no hidden text, and with marks for scripts and for what is not read."""
    manifests = package.matching(r"META-INF/manifest\.xml")
    if any(each.find(".//{*}encryption-data") is not None for each in manifests):
        raise EncryptedError
    content, styles = package.xml("content.xml"), Styles(package)
    for each in list(content.iter(f"{TEXT}span", f"{TEXT}p", f"{TEXT}h", f"{TEXT}section", f"{TEXT}hidden-text")):
        look = styles.of(each)
        if "none" in (look.get("display"), attribute(each, "display")) or attribute(each, "is-hidden") == "true":
            _set_text(each, markup.unread("hidden text") * bool("".join(each.itertext()).strip()))
        elif (lift := look.get("text-position", "0").split()[0].rstrip("%")) != "0" and not len(each):
            each.text = (markup.lowered if lift.startswith(("sub", "-")) else markup.raised)(each.text or "")
    for each in content.iter(f"{TEXT}ruby-text"):
        each.text = f"({each.text or ''})"
    for each in list(content.iter("{*}annotation")):
        _set_text(each, markup.unread("comment"))
    controls = {attribute(each, "id"): each for form in content.iter("{*}forms") for each in form.iter()}
    for each in list(content.iter(f"{DRAW}control")):
        _set_text(each, _filled_in(controls.get(attribute(each, "control"))))
    for frame in list(content.iter(f"{DRAW}frame")):
        _show_frame(frame, package)
    return content, styles


def _set_text(element: Any, text: str) -> None:
    """In a form that may stand where the element does."""
    is_inline = next(element.iterancestors(f"{TEXT}p", f"{TEXT}h"), None) is not None
    element.clear(keep_tail=True)
    element.tag, element.text = f"{TEXT}span" if is_inline else f"{TEXT}p", text


def _filled_in(control: Any) -> str:
    if control is None:
        return ""
    if control.tag.endswith(("checkbox", "radio")):
        is_ticked = attribute(control, "current-state") == "checked" or attribute(control, "current-selected") == "true"
        return f"{markup.TICKED if is_ticked else markup.UNTICKED} {attribute(control, 'label')} "
    chosen = [attribute(each, "label") for each in control if attribute(each, "current-selected") == "true"]
    return (
        f" {attribute(control, 'current-value') or attribute(control, 'label') or ', '.join(chosen) or markup.BLANK} "
    )


def _show_frame(frame: Any, package: Package) -> None:
    kinds = {etree.QName(child).localname for child in frame}
    if kinds & {"text-box", "table"}:
        return
    if "object" in kinds:
        name = beside("", attribute(frame.find(f"{DRAW}object"), "href") + "/content.xml")
        inner = package.xml(name) if name in package.names else frame
        if next(inner.iter("{*}math"), None) is not None:
            return
        if (figures := inner.find(f".//{{*}}chart/{TABLE}table")) is not None:
            frame[:] = [new(frame, "text-box", *inner.iterfind(f".//{{*}}title/{TEXT}p"), figures)]
            return
    if kinds & {"object", "object-ole", "plugin", "image"}:
        _set_text(frame, markup.unread("embedded object" if kinds & {"object", "object-ole", "plugin"} else "picture"))


def _show_slide(slide: Any, is_hidden: bool) -> None:
    if is_hidden:
        slide[:] = [_frame(markup.PAGE_MARK + markup.unread("hidden slide"), "title")]
        return
    for each in slide.xpath("*[local-name()='p'] | .//*[local-name()='g']/*[local-name()='p']"):
        replace(each, _frame(each.text or ""))
    slide.insert(0, _frame(markup.PAGE_MARK, "title"))  # since titles are read first
    for notes in slide.iter(f"{PRESENTATION}notes"):
        for frame in notes.findall(f"{DRAW}frame"):
            if attribute(frame, "class") in ("page-number", "header", "footer", "date-time"):
                replace(frame)
        if "".join(notes.itertext()).strip():
            notes.insert(0, _frame(NOTES))


def _frame(text: str, role: str = "") -> Any:
    frame = etree.Element(f"{DRAW}frame", {f"{PRESENTATION}class": role})
    etree.SubElement(etree.SubElement(frame, f"{DRAW}text-box"), f"{TEXT}p").text = text
    return frame


def _mark_pages(content: Any, styles: Styles) -> bool:
    """Whether its editor noted where pages fell. It notes only those that no break asked for."""
    soft = list(content.iter(f"{TEXT}soft-page-break"))
    for each in soft:
        if each.getparent().tag.startswith(TABLE):
            for paragraph in each.xpath("(following-sibling::*[1]//*[local-name()='p'])[1]"):
                paragraph.text = markup.PAGE_MARK + (paragraph.text or "")
        else:
            _set_text(each, markup.PAGE_MARK)
    for each in list(content.iter(f"{TEXT}p", f"{TEXT}h"))[1:]:
        if styles.of(each).get("break-before") == "page" or styles.of(each).get("master-page-name"):
            each.text = markup.PAGE_MARK + (each.text or "")
    return bool(soft)


def _add_margins(package: Package, content: Any) -> None:
    """Headers and footers are read once, and not on every page."""
    body, seen = content.find("{*}body/{*}text"), set()
    for margin in (
        each for part in package.matching(r"styles\.xml") for each in list(part.iter("{*}header", "{*}footer"))
    ):
        words = "".join(margin.itertext())
        if any(map(str.isalpha, words)) and words not in seen and attribute(margin, "display") != "false":
            seen.add(words)
            at = 0 if margin.tag.endswith("header") else len(body)
            body[at:at] = list(margin)
