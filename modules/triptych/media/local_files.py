"""Files as callers hand them over, and get them back."""

import json
import secrets
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from triptych.errors import InvalidRequestError

# Windows' own, for Western and Central European languages, Cyrillic, Greek, Japanese, Chinese and Korean.
CODE_PAGES = ["cp1252", "cp1250", "cp1251", "cp1253", "cp932", "gb18030", "cp949"]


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
    """With lines that end in a line feed. Raises UnicodeDecodeError for what is not text."""
    return _decoded(data).replace("\r\n", "\n").replace("\r", "\n")


def _decoded(data: bytes) -> str:
    """Valid Unicode is never left to a guess: charset-normalizer takes some short UTF-8 for Korean."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        from charset_normalizer import from_bytes

        # A code page seldom opens with several well-formed UTF-8 sequences.
        is_damaged_utf8 = error.start - len(data[: error.start].decode(errors="replace")) >= 4
        if b"\0" in data or is_damaged_utf8 or not (matches := from_bytes(data, cp_isolation=CODE_PAGES)):
            raise
    # Its own first choice reads most Spanish and Portuguese as Central European.
    return str(next((each for each in matches if "cp1252" in each.could_be_from_charset), matches.best()))
