"""The servers that this user has running."""

import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import platformdirs
import psutil

from triptych.home.owner import owner_token


def state_folder() -> Path:
    return platformdirs.user_state_path("triptych")


def owner_token_for(url: str) -> str | None:
    """Only for a server that this user runs: any other could use it."""
    home = running_servers().get(url)
    return owner_token(home) if home else None


@contextmanager
def noted_as_running(url: str, home: Path) -> Iterator[None]:
    with ExitStack() as stack:
        with suppress(OSError):  # the app serves as well without
            note = state_folder() / "running" / f"{os.getpid()}-{secrets.token_hex(4)}"
            note.parent.mkdir(0o700, parents=True, exist_ok=True)
            note.write_bytes(os.fsencode(f"{psutil.Process().create_time()} {url} {home}"))
            stack.callback(note.unlink, missing_ok=True)
        yield


def running_servers() -> dict[str, Path]:
    """Each URL's home folder. The note of one that was killed is removed: another program may have its port by now."""
    homes = {}
    for note in sorted((state_folder() / "running").glob("*-*")):
        with suppress(OSError, ValueError):
            began, _, place = os.fsdecode(note.read_bytes()).partition(" ")
            url, _, home = place.partition(" ")
            with suppress(psutil.Error):
                if abs(psutil.Process(int(note.name.partition("-")[0])).create_time() - float(began)) < 2:
                    homes[url] = Path(home)
                    continue
            note.unlink()
    return homes
