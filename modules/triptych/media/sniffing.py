"""Tells what an attached file is. Its content decides, and its name only among kinds of text."""

import io
import re
import zipfile
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Literal

from triptych.errors import InvalidRequestError
from triptych.media import audio, images, video
from triptych.media.local_files import as_text
from triptych.types import Document

OFFICE_CONTAINER = b"\xd0\xcf\x11\xe0"
OPENS_AS_HTML = re.compile(rb"(\xef\xbb\xbf)?\s*(<(!--|\?xml).*?>\s*)?<(!doctype html|html)", re.IGNORECASE | re.DOTALL)
NEVER_TEXT = (
    ".pdf",
    ".docx",
    ".png",
    ".jpg",
    ".jpeg",
    ".webp",
    ".gif",
    ".heic",
    ".mp3",
    ".wav",
    ".m4a",
    ".mp4",
    ".mov",
)
READABLE = "PDF, Word (.docx), HTML, text, code, CSV, pictures, recordings and videos"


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
        return Document(data, name, _word_or_refused(data, name), note)
    if data.startswith(OFFICE_CONTAINER) and "EncryptedPackage".encode("utf-16-le") in data:
        raise InvalidRequestError(f"{name} is encrypted. Save a copy with no password.")
    if data.startswith((OFFICE_CONTAINER, rb"{\rtf")):
        raise InvalidRequestError(f"{name} is in an older Office format. Save it as .docx, CSV or PDF.")
    if suffix in (".html", ".htm", ".xhtml") or (suffix in ("", ".doc") and OPENS_AS_HTML.match(data[:1024])):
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


def _word_or_refused(data: bytes, name: str) -> Literal["word"]:
    """The archive is not opened here: a list of a million names would take a gigabyte."""
    if not zipfile.is_zipfile(io.BytesIO(data)):
        raise InvalidRequestError(f"{name} is damaged: it is cut short, or no whole archive.")
    if b"word/document" not in data:
        raise InvalidRequestError(f"{name} is an archive, a spreadsheet or slides. Save it as PDF, .docx or CSV.")
    return "word"
