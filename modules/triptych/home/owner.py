"""The token by which a server knows its owner."""

import logging
import secrets
from pathlib import Path

from filelock import FileLock

from triptych.home.folder import OWNER_TOKEN, make_private

logger = logging.getLogger(__name__)

SHORTEST_TOKEN = 32


def owner_token(home: Path) -> str:
    """The same at every start, unless there is nowhere to keep it."""
    path, token = home / OWNER_TOKEN, secrets.token_hex(24)
    try:
        if kept := _read(path):  # before any lock, which a read-only folder would refuse
            return kept
        make_private(home)
        with FileLock(path.with_suffix(".lock"), mode=0o600):
            if kept := _read(path):
                return kept
            path.touch(0o600)
            path.write_text(token)
    except OSError as error:
        logger.warning("The owner's token cannot be kept (%s), so it ends with this process. See --home.", error)
    return token


def _read(path: Path) -> str | None:
    token = path.read_text("ascii", "replace").strip() if path.exists() else ""
    return token if len(token) >= SHORTEST_TOKEN and token.isalnum() else None
