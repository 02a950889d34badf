"""Packed weights kept on disk, so that a slow quantization is done once. Any fault here costs only time."""

import hashlib
import logging
import os
import shutil
import zlib
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import torch
from filelock import FileLock

from triptych.models.downloaded import quantized_place

logger = logging.getLogger(__name__)

SPARE_DISK_BYTES = 10**9
PART_BYTES, READERS = 1 << 25, 4
DIGEST_BYTES = 32
HEADER_BYTES = 2 * DIGEST_BYTES + 4


class DiskCopy:
    """One file a model: a digest of what decides its contents, the proof they passed, a checksum, the weights."""

    def __init__(self, files: Sequence[Path], precision: str, layout: str) -> None:
        states = [(str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in files]
        self.path = quantized_place(files[0]).with_suffix(f".{precision}")
        self._digest = hashlib.sha256(f"{states} {layout}".encode()).digest()
        self.passed_proof = b""

    def read_into(self, memory: torch.Tensor) -> bool:
        def read_part(start: int) -> int:
            with self.path.open("rb") as file:
                file.seek(HEADER_BYTES + start)
                part = memory[start : start + PART_BYTES]
                on_host = part if part.is_cpu else torch.empty_like(part, device="cpu")
                checksum = zlib.crc32(on_host[: file.readinto(on_host.numpy().data)].numpy().data)
                part.copy_(on_host)
                return checksum

        with suppress(OSError), self.path.open("rb") as file, ThreadPoolExecutor(READERS) as readers:
            digest, proof, checksum = file.read(DIGEST_BYTES), file.read(DIGEST_BYTES), file.read(4)
            if digest == self._digest and checksum == _checksum(readers.map(read_part, _starts(memory))):
                self.passed_proof = proof
                return True
        return False

    def note_proof(self, proof: bytes) -> None:
        with suppress(OSError), self.path.open("r+b") as file:
            if file.read(DIGEST_BYTES) == self._digest:
                file.seek(DIGEST_BYTES)
                file.write(proof)

    def write(self, memory: torch.Tensor) -> None:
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
                        file.seek(HEADER_BYTES)
                        sums = []
                        for part in memory.split(PART_BYTES):
                            file.write(data := part.cpu().numpy().data)
                            sums.append(zlib.crc32(data))
                        file.seek(0)
                        file.write(self._digest + bytes(DIGEST_BYTES) + _checksum(sums))
                    os.replace(partial, self.path)
                finally:
                    partial.unlink(missing_ok=True)
        except OSError as error:
            logger.warning("The quantized weights are not kept in %s (%s).", self.path.parent, error)


def _starts(memory: torch.Tensor) -> range:
    return range(0, len(memory), PART_BYTES)


def _checksum(sums_of_parts: Iterable[int]) -> bytes:
    return zlib.crc32(b"".join(each.to_bytes(4) for each in sums_of_parts)).to_bytes(4)
