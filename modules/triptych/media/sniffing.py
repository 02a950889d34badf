"""Tells what an attached file is. Its content decides, and its name only among kinds of text."""

import io
import re
import zipfile
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any, Literal

from triptych.errors import InvalidRequestError
from triptych.media import audio, images, video
from triptych.media.local_files import as_text
from triptych.types import Document

OFFICE_CONTAINER = b"\xd0\xcf\x11\xe0"
OLD_WORKBOOK = "Workbook\0".encode("utf-16-le")  # the name of its stream
OPENS_AS_HTML = re.compile(rb"(\xef\xbb\xbf)?\s*(<(!--|\?xml).*?>\s*)?<(!doctype html|html)", re.IGNORECASE | re.DOTALL)
NEVER_TEXT: tuple[str, ...] = (".pdf", ".docx", ".xlsx", ".pptx", ".odt", ".ods", ".odp", ".epub")
NEVER_TEXT += (".png", ".jpg", ".jpeg", ".webp", ".gif", ".heic", ".mp3", ".wav", ".m4a", ".mp4", ".mov")
PACKED_FORMATS = {
    b"word/document": "word",
    b"ppt/presentation": "slides",
    b"xl/workbook": "workbook",
    b"META-INF/container.xml": "epub",
    b"content.xml": "opendocument",
}
OFFICE_SUFFIXES = {".docx": "word", ".pptx": "slides", ".xlsx": "workbook"}
READABLE = "PDF, Word, Excel, PowerPoint, OpenDocument, EPUB, HTML, text, code, CSV, pictures, recordings and videos"


def medium_of(data: bytes) -> Literal["picture", "video", "recording"] | None:
    """For a file that is no document."""
    if images.is_picture(data):
        return "picture"
    return "video" if video.has_frames(data) else "recording" if audio.has_sound(data) else None


def as_document(data: bytes, name: str, note: str = "") -> Document | None:
    """None for what may be a picture, a video or a recording."""
    suffix = PurePosixPath(name).suffix.lower()
    if not data:
        raise InvalidRequestError(f"{name} is empty.")
    if data[:1024].lstrip().startswith(b"%PDF-") or (suffix == ".pdf" and b"%PDF-" in data[:1024]):
        return Document(data, name, "pdf", note)
    if data.startswith(b"PK\3\4"):
        return Document(data, name, _packed_format(data, name), note)
    if data.startswith(OFFICE_CONTAINER) and "EncryptedPackage".encode("utf-16-le") in data:
        raise InvalidRequestError(f"{name} is encrypted. Save a copy with no password.")
    if data.startswith(OFFICE_CONTAINER) and suffix not in (".doc", ".ppt") and OLD_WORKBOOK in data:
        return Document(data, name, "workbook", note)
    if data.startswith((OFFICE_CONTAINER, rb"{\rtf")):
        raise InvalidRequestError(f"{name} is in an older Office format. Save it as .docx, .xlsx, .pptx or PDF.")
    if suffix in (".html", ".htm", ".xhtml") or (suffix in ("", ".doc", ".xls") and OPENS_AS_HTML.match(data[:1024])):
        return Document(data, name, "html", note)
    with suppress(UnicodeDecodeError):
        if "\0" not in as_text(data):
            if suffix in NEVER_TEXT:
                raise InvalidRequestError(f"{name} is damaged: it holds only text, as a failed download does.")
            return Document(data, name, "table" if suffix in (".csv", ".tsv") else "text", note)
    return None


def unknown_file(name: str) -> InvalidRequestError:
    return InvalidRequestError(
        f"{name} is damaged, or of another kind than {READABLE}. If it is text, save it as UTF-8."
    )


def _packed_format(data: bytes, name: str) -> Any:
    """The archive is not opened here: a list of a million names would take a gigabyte."""
    if not zipfile.is_zipfile(io.BytesIO(data)):
        raise InvalidRequestError(f"{name} is damaged: it is cut short, or no whole archive.")
    end = data.rfind(b"PK\5\6")
    names = data[end - int.from_bytes(data[end + 12 : end + 16], "little") : end]  # not those of an embedded file
    if found := next((kind for part, kind in PACKED_FORMATS.items() if part in names), None):
        is_sheets = b"opendocument.spreadsheet" in data[:200] or name.lower().endswith(".ods")
        return "workbook" if found == "opendocument" and is_sheets else found
    if b"_rels/.rels" in names and (found := OFFICE_SUFFIXES.get(PurePosixPath(name).suffix.lower())):
        return found  # whose parts have unusual names
    raise InvalidRequestError(f"{name} is an archive. Unpack it, and send the files that it holds.")
