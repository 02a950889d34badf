"""A document's text, a page at a time.

Packed formats are read by another process, with bounded time and memory. A small file can unpack to gigabytes inside
a library that cannot be interrupted, and Python parsers would take the interpreter from the generator thread.
"""

import base64
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from triptych.errors import GenerationError, InvalidRequestError, TooLargeError
from triptych.media.documents.reading import Contents
from triptych.media.local_files import as_text
from triptych.settings import Limits
from triptych.types import Document, Picture

LONGEST_SECONDS = 120
MOST_MEMORY = 10**9
MORE_MEMORY = {"ocr": 10**9, "cells": 2 * 10**9}  # for a model, and for a batch's input, which is the owner's own
OCR_THREADS = 4
_readers = threading.Semaphore(2)

Check = Callable[[], None]  # raises once the work is no longer wanted


def read_document(document: Document, limits: Limits, check: Check) -> Contents:
    if document.format in ("text", "table"):
        if len(document.data) > limits.max_document_mb * 1e6:
            raise TooLargeError(f"{document.name} is over the limit of {limits.max_document_mb:g} MB of text.")
        contents = Contents([as_text(document.data).rstrip()])
    else:
        contents = Contents(**_extract(document, document.format, limits, check))
    if not (contents.scans or any(contents.pages)):
        besides = f" Not read: {', '.join(contents.unread)}." if contents.unread else ""
        raise InvalidRequestError(f"{document.name} has no text in it.{besides}")
    return contents


def read_sheet(document: Document, sheet: str | None, limits: Limits) -> tuple[list[list[str]], list[str]]:
    """Its rows as they are shown, and what was not read of the workbook."""
    rows, unread = _extract(document, "cells", limits, lambda: None, sheet)
    return rows, unread


def recognise_pages(document: Document, indexes: list[int], limits: Limits, check: Check) -> list[str | None]:
    """By OCR. None for a page with writing that it cannot make out."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return _extract(document, "ocr", limits, check, indexes, min(OCR_THREADS, cores))


def draw_pages(document: Document, indexes: list[int], limits: Limits, check: Check) -> list[Picture]:
    return [Picture(base64.b64decode(each), "high") for each in _extract(document, "draw", limits, check, indexes)]


def _extract(document: Document, task: str, limits: Limits, check: Check, *arguments: Any) -> Any:
    memory = MOST_MEMORY + MORE_MEMORY.get(task, 0)
    bounds = limits.max_pages, int(limits.max_document_mb * 1e6), limits.max_images
    while not _readers.acquire(timeout=0.1):
        check()
    try:
        output, complaint = _run(document, json.dumps([task, memory, bounds, arguments]), check)
    finally:
        _readers.release()
    if re.search(rb"^(ModuleNotFound|Import)Error", complaint, re.MULTILINE):
        raise GenerationError(f"{document.name} cannot be read: {complaint.decode(errors='replace').splitlines()[-1]}.")
    try:
        reply = json.loads(output)
    except ValueError:
        raise TooLargeError(
            f"{document.name} is damaged, or unpacks to over the limit of {memory / 1e6:,.0f} MB of memory."
            + " Save a large table as CSV." * (document.format == "workbook")
        ) from None
    if "problem" in reply:
        raise (TooLargeError if reply["oversized"] else InvalidRequestError)(f"{document.name} {reply['problem']}.")
    return reply["result"]


def _run(document: Document, task: str, check: Check) -> tuple[bytes, bytes]:
    command = [sys.executable, "-P", "-m", "triptych.media.documents.extraction", task]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([*filter(None, sys.path), str(Path(__file__).parents[3])]),  # this same copy
        "OPENBLAS_NUM_THREADS": "1",  # numpy sets memory aside for each core
        "OPENCV_FOR_THREADS_NUM": "1",
    }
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
