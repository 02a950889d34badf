"""Work that runs on a thread of its own, out of Ctrl-C's reach, and how such work ends with the process."""

import ctypes
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any, TypeVar

POLL_SECONDS = 0.05
STOP_SECONDS = 30
Result = TypeVar("Result")

stopping = threading.Event()
_native: set[threading.Thread] = set()
# Registers weakref's exit hook before ours, so that it runs later and clears up after an import that we stopped.
weakref.finalize(sys, int)


def start_daemon(work: Callable[[], Result], name: str, native: bool = False) -> Future[Result]:
    """An executor's threads would hold up the exit. `native` work runs C++, and is ended by `stop_native_work`."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)
        finally:
            _native.discard(thread)

    thread = threading.Thread(target=run, name=name, daemon=True)
    if native:
        _native.add(thread)
    thread.start()
    return future


def outcome(future: Future[Result]) -> Result:
    """Waits in short steps, between which the waiting thread can be stopped."""
    while not future.done():
        wait([future], POLL_SECONDS)
    return future.result()


def wait_awake(has_come: Callable[[float | None], object]) -> None:
    """`has_come` takes a timeout. A Ctrl-C that the system hands to another thread does not wake the main one."""
    while not has_come(POLL_SECONDS if threading.current_thread() is threading.main_thread() else None):
        pass


def stop_native_work() -> None:
    """Python ends a daemon thread where it stands, and inside C++ that aborts the process. So unwind them first."""
    if not _native:
        return
    stopping.set()
    report = sys.unraisablehook
    sys.unraisablehook = lambda fault: None if fault.exc_type is SystemExit else report(fault)
    deadline = time.monotonic() + STOP_SECONDS
    while (threads := [each for each in _native.copy() if each.is_alive()]) and time.monotonic() < deadline:
        for thread in threads:
            if not _is_importing_torch(sys._current_frames().get(thread.ident or 0)):
                # Again and again, since a callback from C swallows it. A thread would print any other type.
                ident = ctypes.c_ulong(thread.ident or 0)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, ctypes.py_object(SystemExit))
        threads[0].join(POLL_SECONDS)
    if getattr(sys, "last_type", None) is KeyboardInterrupt and not hasattr(sys, "ps1"):
        # Python 3.11 forgets to end by SIGINT, which is what stops a shell's loop, if any thread has since run exec().
        with suppress(ValueError):
            ctypes.c_int.in_dll(ctypes.pythonapi, "_Py_UnhandledKeyboardInterrupt").value = 1


def _is_importing_torch(innermost: Any) -> bool:
    """Its C++ start-up calls back into Python, and aborts on any exception from there."""
    frames = traceback.walk_stack(innermost) if innermost else ()
    return any(frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") == "torch" for frame, _ in frames)
