"""Makes downloads through Xet stoppable.

Xet prints what a progress callback raises, and goes on. Only ending its session closes the connections, and the Hub's
client has one session for the whole process. So our calls are given sessions of their own.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from huggingface_hub.utils import _xet

_current: ContextVar[Any] = ContextVar("xet_session", default=_xet._GLOBAL_XET_HOLDER)


class XetSession:
    """For downloads that end together. Its threads last only while some call is using it."""

    def __init__(self) -> None:
        self._holder = _xet.XetSessionHolder()
        self._calls: set[XetCall] = set()
        self._lock = threading.Lock()

    @contextmanager
    def serving(self, call: "XetCall") -> Iterator[None]:
        """On the thread that is about to call the client."""
        with self._lock:
            self._calls.add(call)
        call.holder = self._holder
        _current.set(call)
        try:
            yield
        finally:
            with self._lock:
                self._calls.remove(call)
                if not self._calls:
                    self._holder.sigint_abort()


class XetCall:
    """What the client finds in place of its own holder of a session."""

    holder: Any = None
    is_used = False  # False for a download over plain HTTP

    def get(self) -> Any:
        self.is_used = True
        return self.holder.get()

    def sigint_abort(self) -> None:
        """From any thread. The call then raises, and the client removes its partial file."""
        self.holder.sigint_abort()


class _ByThread:
    def __getattr__(self, name: str) -> Any:
        return getattr(_current.get(), name)


_xet._GLOBAL_XET_HOLDER = _ByThread()  # type: ignore[assignment]
