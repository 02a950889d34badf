"""The token by which a server knows its owner."""

import secrets
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from triptych.home.folder import OWNER_TOKEN, make_private

SHORTEST_TOKEN = 32


def owner_token(home: Path) -> str:
    """The same at every start, unless there is nowhere to keep it."""
    path, token = home / OWNER_TOKEN, secrets.token_hex(24)
    with suppress(OSError):
        if kept := _read(path):  # before any lock, which a read-only folder would refuse
            return kept
        make_private(home)
        with FileLock(path.with_suffix(".lock"), mode=0o600):
            if kept := _read(path):
                return kept
            path.touch(0o600)
            path.write_text(token)
    return token


def _read(path: Path) -> str | None:
    token = path.read_text("ascii", "replace").strip() if path.exists() else ""
    return token if len(token) >= SHORTEST_TOKEN and token.isalnum() else None
