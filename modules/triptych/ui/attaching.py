"""The files of a conversation. The browser keeps them, and its messages name each as `stored:ID`.

The server holds a copy for an hour after its last use, so that old pictures are not sent again.
"""

import mimetypes
import secrets
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from triptych.errors import InvalidRequestError, TooLargeError
from triptych.media import fetch, images, sniffing
from triptych.settings import Limits
from triptych.streams.stream import Stream
from triptych.ui.asking import Json
from triptych.ui.uploads import Files

STORED = "stored:"
HOLD_A_FILE = ("url", "image_url", "video_url", "file_data")


def attach(data: bytes, name: str, keep: Callable[[str, bytes], None], file_id: str, limits: Limits) -> list[Json]:
    """One entry for a file, or for each page of a picture. A picture comes back in a form that any browser shows."""

    def kept(content: bytes, under: str) -> str:
        keep(under, content)
        return under

    medium = "document" if sniffing.as_document(data, name) else sniffing.medium_of(data)
    if not medium:
        raise sniffing.unknown_file(name)
    if medium != "picture":
        return [{"id": kept(data, file_id)}]
    try:
        pages = images.pages(images.as_picture(data, limits.max_image_pixels))
        if len(pages) > limits.max_images:
            raise TooLargeError(f"It has {len(pages)} pages; the limit is {limits.max_images} images.")
        urls = list(map(images.portable_url, pages))
    except InvalidRequestError as error:
        raise type(error)(f"{name}: {error}") from None
    return [{"id": kept(fetch.read_url(url, len(url)), secrets.token_hex(16)), "url": url} for url in urls]


def with_files(messages: Iterable[Mapping[str, Any]], files: Files, stream: Stream, as_text: bool = False) -> list[Any]:
    def opened(key: str, value: Any, name: str = "") -> Any:
        if isinstance(value, list):
            return [opened("", each) for each in value]
        if isinstance(value, Mapping):
            return {own: opened(own, each, str(value.get("filename", ""))) for own, each in value.items()}
        if not (key in HOLD_A_FILE and isinstance(value, str) and value.startswith(STORED)):
            return value
        if not (path := files.find(stream.caller.client, value.removeprefix(STORED))):
            raise InvalidRequestError("An attached file is no longer in this browser. Edit its message to remove it.")
        stream.footprint.hold(3 * path.stat().st_size)
        data = path.read_bytes()
        return data if key == "file_data" and not as_text else fetch.data_url(data, _type_of(data, name))

    return opened("", list(messages))


def _type_of(data: bytes, name: str) -> str:
    guessed = mimetypes.guess_type(name)[0] or "application/octet-stream"
    return guessed if name else "image/png" if data.startswith(b"\x89PNG") else "image/jpeg"
