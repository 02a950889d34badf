"""Shows on stderr what a Python call has long been waiting for, a download above all."""

import re
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from triptych.console import is_watched
from triptych.rendering.terminal import printable
from triptych.streams.stream import PYTHON, Stream

PAUSE_SECONDS = 1.0
NUMBERS = re.compile(r"\b\d[\d,.]*")

_waiting: dict[Stream, float] = {}  # since when, the oldest first
_lock = threading.Lock()
_display: threading.Thread | None = None  # one for all calls, which share one line
_width, _logged = 0, ""


@contextmanager
def waiting_stream() -> Iterator[Stream]:
    """A Python caller's stream, which ends if the call raises or is interrupted."""
    global _display
    stream = Stream(PYTHON)
    with _lock:
        _waiting[stream] = time.monotonic()
        if not (_display and _display.is_alive()):
            _display = threading.Thread(target=_show, name="triptych-progress", daemon=True)
            _display.start()
    try:
        yield stream
    except BaseException as error:
        stream.fail(error) if isinstance(error, Exception) else stream.cancel()
        raise
    finally:
        with _lock:
            del _waiting[stream]
            _draw("")


def _show() -> None:
    global _display
    while True:
        time.sleep(PAUSE_SECONDS)
        with _lock:
            if not _waiting:
                _display = None
                return
            slow = (stream for stream, since in _waiting.items() if time.monotonic() - since >= PAUSE_SECONDS)
            _draw(printable(next(filter(None, (stream.progress() for stream in slow)), "")))


def _draw(line: str) -> None:
    global _width, _logged
    if not is_watched():  # a log gets a line for each stage, and no redrawing
        if line and NUMBERS.sub("", line) != NUMBERS.sub("", _logged):
            print(line, file=sys.stderr, flush=True)
        _logged = line
    elif line or _width:
        print(f"\r{line:{_width}}" + ("" if line else "\r"), end="", file=sys.stderr, flush=True)
        _width = max(_width, len(line)) if line else 0
