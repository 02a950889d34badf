"""A document's text, a page at a time.

Packed formats are read by another process, with bounded time and memory. A small file can unpack to gigabytes inside
a library that cannot be interrupted, and Python parsers would take the interpreter from the generator thread.
"""

import base64
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from triptych.errors import GenerationError, InvalidRequestError, TooLargeError
from triptych.media.local_files import as_text
from triptych.settings import Limits
from triptych.types import Document, Picture

LONGEST_SECONDS = 120
MOST_MEMORY = 10**9
_readers = threading.Semaphore(2)

Check = Callable[[], None]  # raises once the work is no longer wanted


@dataclass
class Contents:
    pages: list[str]
    paged: bool  # if not, there is one
    scans: list[int] = field(default_factory=list)  # the indexes of those that only a picture can tell


def read_document(document: Document, limits: Limits, check: Check) -> Contents:
    max_bytes = int(limits.max_document_mb * 1e6)
    if document.format in ("text", "table"):
        if len(document.data) > max_bytes:
            raise TooLargeError(f"{document.name} is over the limit of {limits.max_document_mb:g} MB of text.")
        contents = Contents([as_text(document.data).rstrip()], paged=False)
    else:
        contents = Contents(**_extract(document, document.format, [limits.max_pages, max_bytes], check))
    if not (contents.scans or any(contents.pages)):
        raise InvalidRequestError(f"{document.name} has no text in it.")
    if len(contents.scans) > limits.max_images:
        raise TooLargeError(
            f"{document.name} has {len(contents.scans)} scanned pages; the limit is {limits.max_images} (--max-images)."
        )
    return contents


def draw_pages(document: Document, indexes: list[int], check: Check) -> list[Picture]:
    return [Picture(base64.b64decode(each), "high") for each in _extract(document, "draw", [indexes], check)]


def _extract(document: Document, task: str, arguments: list[Any], check: Check) -> Any:
    while not _readers.acquire(timeout=0.1):
        check()
    try:
        output, complaint = _run(document, json.dumps([task, MOST_MEMORY, arguments]), check)
    finally:
        _readers.release()
    if b"ModuleNotFoundError" in complaint:
        raise GenerationError(f"{document.name} cannot be read: {complaint.decode(errors='replace').splitlines()[-1]}.")
    try:
        reply = json.loads(output)
    except ValueError:
        raise TooLargeError(
            f"{document.name} is damaged, or unpacks to over the limit of {MOST_MEMORY / 1e6:,.0f} MB of memory."
        ) from None
    if "problem" in reply:
        raise (TooLargeError if reply["oversized"] else InvalidRequestError)(f"{document.name} {reply['problem']}.")
    return reply["result"]


def _run(document: Document, task: str, check: Check) -> tuple[bytes, bytes]:
    command = [sys.executable, "-P", str(Path(__file__).with_name("extraction.py")), task]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # numpy sets memory aside for each core
    deadline = time.monotonic() + LONGEST_SECONDS
    with tempfile.TemporaryFile() as given:
        given.write(document.data)
        given.seek(0)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(command, stdin=given, env=environment, start_new_session=True, **pipes) as process:  # type: ignore[call-overload]
            try:
                while time.monotonic() < deadline:
                    with suppress(subprocess.TimeoutExpired):
                        return process.communicate(timeout=0.1)
                    check()
            finally:
                process.kill()
    raise TooLargeError(f"{document.name} takes over the limit of {LONGEST_SECONDS} seconds to read.")
