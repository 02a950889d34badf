"""Files as callers hand them over, and get them back."""

import json
import secrets
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from triptych.errors import InvalidRequestError


def contents_of(source: Any, what: str) -> Any:
    """The bytes of a path or an open file. Anything else comes back as it is."""
    if not isinstance(source, str | Path):
        return source.read() if hasattr(source, "read") else source
    try:
        return Path(source).expanduser().read_bytes()
    except OSError as error:
        raise InvalidRequestError(f"Cannot read the {what} {str(source)[:200]}: {error.strerror}.") from None


def save_whole(path: Path, data: bytes, mode: int = 0o666) -> None:
    """A full disk or a kill leaves the file as it was. `mode` is for a new one."""
    if path.exists() and not path.is_file():  # such as a pipe
        path.write_bytes(data)
        return
    target = path.resolve()
    partial = target.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        partial.touch(mode)
        with suppress(OSError):  # it is new, or on a disk that has no modes
            shutil.copymode(target, partial)
        partial.write_bytes(data)
        partial.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with suppress(OSError):
            partial.unlink()


def as_text(data: bytes) -> str:
    """Unicode or Windows-1252, with line feeds. Given more encodings to try, it misreads short and Spanish texts."""
    from charset_normalizer import from_bytes

    encodings = ["utf-8", json.detect_encoding(data), "cp1252"]
    if not (matches := from_bytes(data, cp_isolation=encodings, preemptive_behaviour=False)):
        raise UnicodeDecodeError("utf-8", b"", 0, 0, "it is neither Unicode nor Windows-1252")
    text = min(matches, key=lambda match: match.encoding == "cp1252")  # its own ranking misreads many UTF-8 files
    return str(text).replace("\r\n", "\n").replace("\r", "\n")
