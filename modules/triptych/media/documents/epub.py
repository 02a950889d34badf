"""An e-book's chapters, in its reading order."""

import re
from urllib.parse import unquote

from triptych.media.documents import markup
from triptych.media.documents.html import as_markdown, decoded
from triptych.media.documents.package import Package, beside
from triptych.media.documents.reading import Bounds, Contents, UnreadableError

EMPTY_ELEMENT = re.compile(r"<(?!br\b)([\w:]+)((?:\s[^<>]*)?)/>")  # which HTML's parser would leave open
STYLESHEET = re.compile(r"""<link\b[^<>]*?href=["']([^"']+\.css)""")


def read_epub(data: bytes, bounds: Bounds) -> Contents:
    package = Package(data, bounds)
    index = package.xml("META-INF/container.xml").find(".//{*}rootfile").get("full-path")
    book = package.xml(index)
    items = {item.get("id"): item for item in book.iter("{*}item")}
    spine = [items[each.get("idref")] for each in book.iter("{*}itemref")]
    bounds.check_pages(len(spine), "chapter")
    locked = [each for part in package.matching("META-INF/encryption.xml") for each in part.iter("{*}CipherReference")]
    chapters = []
    for item in spine:
        name = beside(index, item.get("href"))
        if any(unquote(each.get("URI", "")) == name for each in locked):
            raise UnreadableError("is encrypted, with DRM")
        is_text = "html" in item.get("media-type", "html")
        chapters.append(_chapter(package, name) if is_text else markup.unread("picture"))
        bounds.check_size(sum(map(len, chapters)))
    return markup.finished(chapters, "chapter")


def _chapter(package: Package, name: str) -> str:
    html = decoded(package.read(name))
    sheets = [beside(name, link) for link in STYLESHEET.findall(html)]
    css = "".join(package.read(each).decode(errors="replace") for each in sheets if each in package.names)
    html = re.sub(r"(?s)<title>.*?</title>", "", html, count=1)  # mostly the book's, in every chapter
    return as_markdown(EMPTY_ELEMENT.sub(r"<\1\2></\1>", html), css)
