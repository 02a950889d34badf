"""PowerPoint's .pptx, with its speaker's notes."""

from collections.abc import Iterator
from typing import Any

from lxml import etree

from triptych.media.documents import markup
from triptych.media.documents.office.blocks import Writer, parsed
from triptych.media.documents.package import Package, attribute, replace
from triptych.media.documents.reading import Bounds, Contents

NOTES = "Speaker's notes:"
MARGINS = ("sldImg", "sldNum", "hdr", "ftr", "dt")
UNREAD = {"pic": "picture", "oleObj": "embedded object", "videoFile": "video", "audioFile": "recording"}
TEXT_BOX = """<sp xmlns="http://schemas.openxmlformats.org/presentationml/2006/main"><txBody>
<p xmlns="http://schemas.openxmlformats.org/drawingml/2006/main"><pPr><buNone/></pPr><r><t/></r></p></txBody></sp>"""


def read_slides(data: bytes, bounds: Bounds) -> Contents:
    package = Package(data, bounds)
    parts, slides = package.related(package.main), package.xml(package.main).findall("{*}sldIdLst/{*}sldId")
    bounds.check_pages(len(slides), "slide")
    for slide in slides:
        [link] = (value for key, value in slide.attrib.items() if key.endswith("}id"))
        _show(package, parts[link])
    return in_slides(Writer(parsed(package.repacked(), "pptx")).markdown())


def in_slides(text: str) -> Contents:
    """Of text with a page mark before each slide."""
    return markup.finished(text.split(markup.PAGE_MARK)[1:], "slide")


def _show(package: Package, name: str) -> None:
    slide = package.xml(name)
    shapes = slide.find("{*}cSld/{*}spTree")
    notes = [package.xml(each) for each in package.related(name, "/notesSlide").values()]
    if slide.get("show") in ("0", "false"):
        for part in (slide, *notes):
            part.find("{*}cSld/{*}spTree").clear()
        shapes.append(_text_box(markup.PAGE_MARK + markup.unread("hidden slide")))
        return
    comments = (package.xml(each) for each in package.related(name, "/comments").values())
    things = [*_unread(shapes), *("comment" for part in comments for _ in part)]
    shapes[:] = sorted(shapes, key=lambda shape: _role(shape) not in ("title", "ctrTitle"))
    shapes.insert(0, _text_box(markup.PAGE_MARK + "".join(map(markup.unread, things))))
    for part in notes:
        if any(_role(shape) not in MARGINS and _has_words(shape) for shape in part.iter("{*}sp")):
            part.find("{*}cSld/{*}spTree").insert(0, _text_box(NOTES))
    for look in (each for part in (slide, *notes) for each in part.iter("{*}rPr")):
        if (lift := float(look.get("baseline", "0").rstrip("%"))) and (text := look.getnext()) is not None:
            text.text = (markup.raised if lift > 0 else markup.lowered)(text.text or "")


def _unread(shapes: Any) -> Iterator[str]:
    """Takes out those that are hidden."""
    for properties in list(shapes.iter("{*}cNvPr")):
        if properties.get("hidden") in ("1", "true"):
            replace(shape := properties.getparent().getparent())
            yield from ["hidden text"] * _has_words(shape)
    for each in shapes.iter(*(f"{{*}}{name}" for name in UNREAD)):
        is_a_preview = each.find(".//{*}videoFile") is not None or each.find(".//{*}audioFile") is not None
        if not is_a_preview and next(each.iterancestors("{*}Fallback", "{*}oleObj"), None) is None:
            yield UNREAD[etree.QName(each).localname]


def _role(shape: Any) -> str:
    return attribute(shape.find("{*}nvSpPr/{*}nvPr/{*}ph"), "type")


def _has_words(shape: Any) -> bool:
    return any((text.text or "").strip() for text in shape.iter("{*}t"))


def _text_box(text: str) -> Any:
    box = etree.fromstring(TEXT_BOX)
    box.find(".//{*}t").text = text
    return box
