"""What tells one version of our own code from another, for things that are kept on disk."""

import functools
import hashlib
from pathlib import Path


@functools.cache
def digest_of_code(folder: Path) -> str:
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(folder.rglob("*.py"))))).hexdigest()
