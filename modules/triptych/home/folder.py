"""Where the home folder is, and what lies where in it. Nothing is created until something is written."""

from pathlib import Path

import platformdirs

OWNER_TOKEN = "owner-token"
KV_CACHE = "kv-cache"


def default_home() -> Path:
    return platformdirs.user_data_path("triptych")


def make_private(folder: Path) -> None:
    """Create it, and any missing parent, for this user alone. One that exists is the user's own, and stays as it is."""
    if not folder.parent.exists():
        make_private(folder.parent)
    folder.mkdir(0o700, exist_ok=True)
