"""The zip archive that an Office file, an OpenDocument file or an e-book is."""

import io
import posixpath
import re
import zipfile
from typing import Any
from urllib.parse import unquote

from lxml import etree

from triptych.media.documents.reading import Bounds

MARKUP = re.compile(r".*\.(xml|rels|vml)|xl/(?!embeddings|printerSettings|vba).*\.bin|mimetype", re.IGNORECASE)
PARSER = etree.XMLParser(resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True)


class Package:
    """Only what is read is unpacked, and it counts against the limit before that."""

    def __init__(self, data: bytes, bounds: Bounds) -> None:
        self._archive, self._bounds = zipfile.ZipFile(io.BytesIO(data)), bounds
        self.names = dict.fromkeys(self._archive.namelist())
        self._counted = {name for name in self.names if MARKUP.fullmatch(name)}
        self._size = sum(self._archive.getinfo(name).file_size for name in self._counted)
        self._trees: dict[str, Any] = {}
        bounds.check_size(self._size)

    def read(self, name: str) -> bytes:
        if name not in self.names:
            raise ValueError(f"its part {name} is missing")
        size = self._archive.getinfo(name).file_size
        if name not in self._counted:
            self._counted.add(name)
            self._size += size
            self._bounds.check_size(self._size)
        with self._archive.open(name) as part:
            return part.read(size)

    def xml(self, name: str) -> Any:
        """Changes to it go into `repacked`."""
        if name not in self._trees:
            self._trees[name] = etree.fromstring(self.read(name), PARSER)
        return self._trees[name]

    def matching(self, pattern: str) -> list[Any]:
        return [self.xml(name) for name in self.names if re.fullmatch(pattern, name)]

    def related(self, name: str, kind: str = "") -> dict[str, str]:
        """The parts that a part refers to, by id. Files and addresses outside the archive are never among them."""
        folder, file = posixpath.split(name)
        links = posixpath.join(folder, "_rels", f"{file}.rels")
        return {
            link.get("Id"): beside(name, link.get("Target", ""))
            for link in (self.xml(links) if links in self.names else ())
            if link.get("TargetMode") != "External" and link.get("Type", "").endswith(kind)
        }

    @property
    def main(self) -> str:
        """The name of an Office file's main part."""
        return next(iter(self.related("", "/officeDocument").values()), "_rels/.rels")

    def repacked(self) -> bytes:
        """Its markup alone, with no pictures."""
        output = io.BytesIO()
        with zipfile.ZipFile(output, "w") as archive:
            for name in filter(MARKUP.fullmatch, self.names):
                is_parsed = name in self._trees
                archive.writestr(
                    name, etree.tostring(self._trees[name], encoding="utf-8") if is_parsed else self.read(name)
                )
        self._trees.clear()  # to make room for the reader's own
        return output.getvalue()


def beside(name: str, link: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(name), unquote(link))).lstrip("/")


def attribute(element: Any, name: str, default: str = "") -> str:
    """In any namespace, since strict and transitional files have different ones."""
    found = () if element is None else element.attrib.items()
    return next((value for key, value in found if key.rpartition("}")[2] == name), default)


def new(like: Any, name: str, *children: Any, text: str | None = None) -> Any:
    """An element in the namespace of another."""
    element = etree.Element(etree.QName(etree.QName(like).namespace, name))
    element.text = text
    element.extend(children)
    return element


def replace(old: Any, *elements: Any) -> None:
    if (parent := old.getparent()) is not None:
        for element in elements:
            old.addprevious(element)
        parent.remove(old)
