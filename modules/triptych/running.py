"""Notes of the servers that this user has running, by which `triptych models` finds them."""

import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import platformdirs
import psutil


def state_folder() -> Path:
    return platformdirs.user_state_path("triptych")


@contextmanager
def noted_as_running(url: str) -> Iterator[None]:
    with ExitStack() as stack:
        with suppress(OSError):  # the app serves as well without
            note = state_folder() / "running" / f"{os.getpid()}-{secrets.token_hex(4)}"
            note.parent.mkdir(parents=True, exist_ok=True)
            note.write_text(f"{psutil.Process().create_time()} {url}")
            stack.callback(note.unlink, missing_ok=True)
        yield


def running_servers() -> list[str]:
    """Their URLs. The note of one that was killed is removed: another program may have its port by now."""
    urls = []
    for note in sorted((state_folder() / "running").glob("*-*")):
        with suppress(OSError, ValueError):
            began, url = note.read_text().split()
            with suppress(psutil.Error):
                if abs(psutil.Process(int(note.name.partition("-")[0])).create_time() - float(began)) < 2:
                    urls.append(url)
                    continue
            note.unlink()
    return urls
