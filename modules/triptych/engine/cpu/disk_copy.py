"""Packed weights kept on disk, so that a slow quantization is done once. Any fault here costs only time."""

import hashlib
import logging
import os
import shutil
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from filelock import FileLock
from huggingface_hub import constants

logger = logging.getLogger(__name__)

SPARE_DISK_BYTES = 10**9


class DiskCopy:
    """One file for each model: a digest of all that decides its contents, their checksum, then the panels."""

    def __init__(self, files: Sequence[Path], precision: str, layout: str) -> None:
        states = [(str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in files]
        place = hashlib.sha256(str(files[0].parent.resolve()).encode()).hexdigest()[:32]
        self.path = Path(constants.HF_ASSETS_CACHE).expanduser() / "triptych" / f"{place}.{precision}"
        self._digest = hashlib.sha256(f"{states} {layout}".encode()).digest()

    def read_into(self, memory: np.ndarray) -> bool:
        with suppress(OSError), self.path.open("rb") as file:
            if file.read(len(self._digest)) == self._digest:
                checksum = file.read(4)
                return file.readinto(memory.data) == len(memory) and checksum == _checksum(memory)
        return False

    def write(self, memory: np.ndarray) -> None:
        """The partial file has one name, so a killed process leaves nothing that the next start does not replace."""
        partial = self.path.with_name(f"{self.path.name}.partial")
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(self.path.with_name(f"{self.path.name}.lock"), timeout=0):
                try:
                    for stale in (self.path, partial):
                        stale.unlink(missing_ok=True)
                    if shutil.disk_usage(self.path.parent).free < len(memory) + SPARE_DISK_BYTES:
                        raise OSError("the disk is nearly full")
                    with partial.open("wb") as file:
                        file.write(self._digest + _checksum(memory))
                        file.write(memory.data)
                    os.replace(partial, self.path)
                finally:
                    partial.unlink(missing_ok=True)
        except OSError as error:
            logger.warning("The quantized weights are not kept in %s (%s).", self.path.parent, error)


def _checksum(memory: np.ndarray) -> bytes:
    return zlib.crc32(memory.data).to_bytes(4)
