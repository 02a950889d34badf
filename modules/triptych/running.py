"""The servers that this user has running, and the token by which they know their owner."""

import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import platformdirs
import psutil
from filelock import FileLock

SHORTEST_TOKEN = 32


def state_folder() -> Path:
    return platformdirs.user_state_path("triptych")


def owner_token() -> str:
    """The same at every start, unless there is nowhere to keep it."""
    path, token = state_folder() / "owner-token", secrets.token_hex(24)
    with suppress(OSError):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock"), mode=0o600):
            path.touch(0o600)
            if len(kept := path.read_text("ascii", "replace").strip()) >= SHORTEST_TOKEN and kept.isalnum():
                return kept
            path.write_text(token)
    return token


def owner_token_for(url: str) -> str | None:
    """Only for a server that this user runs: any other could use it."""
    return owner_token() if url in running_servers() else None


@contextmanager
def noted_as_running(url: str) -> Iterator[None]:
    with ExitStack() as stack:
        with suppress(OSError):  # the app serves as well without
            note = state_folder() / "running" / f"{os.getpid()}-{secrets.token_hex(4)}"
            note.parent.mkdir(0o700, parents=True, exist_ok=True)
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
