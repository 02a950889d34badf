"""Runs in a process of its own: reads one file from stdin, and writes what `contents.py` asked for to stdout."""

import json
import sys
from contextlib import redirect_stdout, suppress
from dataclasses import asdict
from pkgutil import resolve_name

from triptych.media.documents.reading import Bounds, Contents, OversizedError, UnreadableError

# By name, so that a file waits only for the imports of its own format.
TASKS = {
    "pdf": "pdf.pages:read_pdf",
    "draw": "pdf.pages:draw_pages",
    "ocr": "pdf.scans:recognise_pages",
    "word": "office.word:read_word",
    "slides": "office.slides:read_slides",
    "opendocument": "office.opendocument:read_opendocument",
    "workbook": "office.workbooks:read_workbook",
    "cells": "office.workbooks:read_cells",
    "html": "html:read_html",
    "epub": "epub:read_epub",
}


def main() -> None:
    task, memory, bounds, arguments = json.loads(sys.argv[1])
    data = sys.stdin.buffer.read()
    with suppress(ImportError, ValueError):  # Windows has no such limit, and macOS may refuse it
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (memory + len(data), memory + len(data)))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sys.setrecursionlimit(20_000)  # tags that are never closed nest
    try:
        with redirect_stdout(sys.stderr):
            result = resolve_name(f"{__package__}.{TASKS[task]}")(data, Bounds(*bounds), *arguments)
        if isinstance(result, Contents):  # a small file can show one long text many times
            Bounds(*bounds).check_size(sum(map(len, result.pages)))
        reply = {"result": result}
    except UnreadableError as error:
        reply = {"problem": str(error), "oversized": isinstance(error, OversizedError)}
    except (MemoryError, ImportError):
        raise
    except Exception as error:  # each library has its own ways to fail
        reply = {"problem": f"is damaged: {str(error).rstrip('.')[:200]}", "oversized": False}
    sys.stdout.write(json.dumps(reply, default=asdict))


if __name__ == "__main__":
    main()
