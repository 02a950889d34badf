"""A preset's files: taken in when it is saved, and opened for each request."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

from triptych.errors import InvalidRequestError
from triptych.home.presets import Preset, PresetFile, SavedPresets
from triptych.media import fetch
from triptych.media.local_files import contents_of
from triptych.requests.attachments import AttachedFile, AttachmentReader
from triptych.settings import Settings
from triptych.streams.stream import Stream
from triptych.types import Document, MessagePart

NewFile = Path | str | tuple[str, bytes]  # a path, a URL, or a name and its contents


def take_in(
    files: Iterable[NewFile], settings: Settings, read: Callable[[Document, Stream], object], stream: Stream
) -> tuple[PresetFile, ...]:
    """A path stays one, so that edits count. Any other file is copied, once all are known to be readable."""
    reader, checked = AttachmentReader(settings, stream), []
    for file in files:
        name, data = _contents(file, settings)
        if isinstance(part := _as_part(name, data, reader), Document):
            read(part, stream)
        is_lasting = isinstance(file, Path) and file.expanduser().is_file() and file.parts[1:2] != ("dev",)
        checked.append((name, data, os.path.abspath(os.path.expanduser(str(file))) if is_lasting else ""))
    saved = SavedPresets(settings.home)
    return tuple(PresetFile(name, path) if path else saved.keep_file(name, data) for name, data, path in checked)


def read_files(preset: Preset, settings: Settings, stream: Stream) -> list[bytes]:
    """As they are now. One that is gone is an error, since an answer without it would be invented."""
    saved, contents = SavedPresets(settings.home), []
    for file in preset.files:
        try:
            contents.append(saved.read_file(file))
        except OSError as error:
            where = file.path if file.path and stream.caller.owner else file.name
            message = f"The preset {preset.name} cannot read its file {where}: {error.strerror}."
            advice = " Put it back, or change the preset." * stream.caller.owner
            raise InvalidRequestError(message + advice, param="model") from None
    return contents


def open_files(preset: Preset, settings: Settings, stream: Stream) -> tuple[MessagePart, ...]:
    reader, contents = AttachmentReader(settings, stream), read_files(preset, settings, stream)
    stream.footprint.hold(sum(map(len, contents)))
    return tuple(_as_part(file.name, data, reader) for file, data in zip(preset.files, contents, strict=True))


def _contents(file: NewFile, settings: Settings) -> tuple[str, bytes]:
    if isinstance(file, Path):
        return file.name, contents_of(file, "file")
    if isinstance(file, str):
        name = PurePosixPath(unquote(urlsplit(file).path)).name or "document"
        return name, fetch.read_url(file, int(settings.max_json_mb * 1e6))
    return file


def _as_part(name: str, data: bytes, reader: AttachmentReader) -> MessagePart:
    try:
        part = reader.open_one(AttachedFile("", data, name), "files")
    except InvalidRequestError as error:  # no field of the request is at fault
        problem = str(error).removeprefix("'files': ")
        raise type(error)(problem if name in problem else f"{name}: {problem}", param="model") from None
    return replace(part, shared=True) if isinstance(part, Document) else part
