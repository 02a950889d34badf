"""On ZeroGPU, a model reaches the GPU only if the thread that imported `spaces` builds it, before the launch.

That thread sees a pretended GPU. At the launch its weights go to disk, from where each worker reads them.
"""

from collections.abc import Callable, Hashable
from concurrent.futures import Future
from queue import SimpleQueue

from triptych.backends.base import Backend
from triptych.backends.local.zerogpu import on_gpu
from triptych.concurrency.threads import outcome, start_daemon
from triptych.errors import ModelLoadError

Builds = SimpleQueue[tuple[Callable[[], Backend], Future[Backend]] | None]
_builds: Builds | None = None
_built: dict[Hashable, Backend] = {}


def build_for(loads: Callable[[], object]) -> None:
    """Runs `loads` on another thread, and meanwhile builds on this one the models that it asks for."""
    global _builds
    on_gpu()  # a Space looks for the decorated function when it launches
    _builds = builds = Builds()
    try:
        start_daemon(loads, "triptych-warm-up").add_done_callback(lambda _: builds.put(None))
        for build, future in iter(builds.get, None):
            try:
                future.set_result(build())
            except Exception as error:
                future.set_exception(error)
    finally:
        _builds = None


def built(build: Callable[[], Backend]) -> Backend:
    future: Future[Backend] = Future()
    if _builds is None:
        raise ModelLoadError("On ZeroGPU, only the models that the Space was started with can be used.")
    _builds.put((build, future))
    return outcome(future)


def kept(key: Hashable, open_backend: Callable[[], Backend]) -> Backend:
    """One that was unloaded could not be built again, and takes no memory here."""
    if key not in _built:
        _built[key] = open_backend()
    return _built[key]
