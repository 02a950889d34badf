"""`triptych`: serves the page and the API until it is interrupted."""

import gc
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import NoReturn

from triptych.cli.flags import parse_settings
from triptych.errors import InvalidRequestError, TriptychError

OPEN_FILES = 65536
UNLOADING_SECONDS = 3


def _allow_more_open_files() -> None:
    """Each connection is one, and the usual soft limit is 1,024, or 256 on a Mac."""
    with suppress(ImportError, OSError, ValueError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, OPEN_FILES if hard < 0 else min(hard, OPEN_FILES)), hard))


def _require_temporary_folder() -> None:
    """Gradio and torch look for one as they are imported."""
    try:
        tempfile.gettempdir()
    except FileNotFoundError as error:
        raise InvalidRequestError(f"{error.strerror}: each is full or read-only. Name another in TMPDIR.") from None


def _unload_models() -> None:
    """That writes the rest of their KV caches to disk. A long step is not waited for."""
    from triptych.serving.pool import pool

    unloading = threading.Thread(target=pool.shut_down, name="triptych-unloader", daemon=True)
    unloading.start()
    with suppress(KeyboardInterrupt):
        unloading.join(UNLOADING_SECONDS)


def serve(arguments: list[str], commands: Mapping[str, str]) -> NoReturn:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell starts background jobs with it ignored
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a download may begin before the start is over
    try:
        settings = parse_settings(arguments, commands)
        _require_temporary_folder()
        gc.disable()  # imports make many lasting objects, and collections would walk them again and again
        from triptych.models.allocator import freeze_lasting_objects
        from triptych.server import Server, wait_for_signal

        freeze_lasting_objects()
        gc.enable()
        _allow_more_open_files()
        with Server(settings):
            wait_for_signal()
    except TriptychError as error:
        sys.exit(f"triptych: {error}")
    except KeyboardInterrupt:
        pass
    from triptych.flows.tools.mcp_tools import close_mcp_servers
    from triptych.models.hub_cache import remove_own_downloads

    _unload_models()
    close_mcp_servers()
    remove_own_downloads()
    for worker in multiprocessing.active_children():  # ZeroGPU keeps an idle one, which holds the models
        worker.kill()
    sys.stdout.flush()
    os._exit(0)  # every stream has been ended; a download or a long step need not be waited for
