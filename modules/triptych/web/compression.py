"""Unpacks a compressed body a little at a time, since a kilobyte of it can stand for a gigabyte."""

import asyncio
import re
import sys
import zlib
from collections.abc import AsyncIterator, Callable
from typing import Any

from triptych.errors import InvalidRequestError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

PIECE = 256 * 1024  # bytes unpacked at once, on the event loop
MOST_FRAMES = 4096  # an empty one takes time and counts for nothing
# Some HTTP libraries put the character set in this header.
NO_COMPRESSION = re.compile(r"|identity|utf-?8|iso-8859-1|us-ascii")
DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "gzip": lambda: zlib.decompressobj(16 + zlib.MAX_WBITS),
    "deflate": zlib.decompressobj,
    "zstd": zstd.ZstdDecompressor,
}


class UnknownEncodingError(InvalidRequestError):
    status = 415


def unpacked(chunks: AsyncIterator[bytes], content_encoding: str) -> AsyncIterator[bytes]:
    if NO_COMPRESSION.fullmatch(encoding := content_encoding.strip().lower()):
        return chunks
    if encoding not in DECOMPRESSORS:
        raise UnknownEncodingError(
            f"Content-Encoding must be one of {', '.join(DECOMPRESSORS)}, not {encoding[:60]!r}."
        )
    return _pieces(chunks, encoding)


async def _pieces(chunks: AsyncIterator[bytes], encoding: str) -> AsyncIterator[bytes]:
    frame, frames = DECOMPRESSORS[encoding](), 1
    async for chunk in chunks:
        more_held = False
        while chunk or more_held:
            if frame.eof:
                frame, frames = DECOMPRESSORS[encoding](), frames + 1
                if frames > MOST_FRAMES:
                    raise InvalidRequestError(f"The body has more than {MOST_FRAMES} frames of {encoding}.")
            try:
                piece = frame.decompress(chunk, PIECE)
            except (zlib.error, zstd.ZstdError) as error:
                raise InvalidRequestError(f"The body is not valid {encoding}: {error}.") from None
            # zlib hands back the input that it has not used yet; zstd keeps it.
            chunk = frame.unused_data if frame.eof else getattr(frame, "unconsumed_tail", b"")
            more_held = len(piece) == PIECE and not frame.eof
            yield piece
            await asyncio.sleep(0)
    if not frame.eof:
        raise InvalidRequestError(f"The body is not valid {encoding}: it is cut short.")
