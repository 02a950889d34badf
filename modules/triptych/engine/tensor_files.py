"""Tensors in safetensors files that are whole and right, or else not used.

A file is written under a temporary name and then renamed. It is not synced: after a power cut, its checksum tells.
"""

import errno
import shutil
import time
import zlib
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

SPARE_DISK_BYTES = 10**9
READERS = 4


@dataclass(frozen=True)
class TensorFile:
    path: Path
    label: str  # a digest of whatever decides the contents
    tensors: Sequence[torch.Tensor]  # on any device, with any strides

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors)

    def write(self) -> None:
        """Only this user can read it. Raises `OSError`."""
        on_host = {str(index): tensor.cpu().contiguous() for index, tensor in enumerate(self.tensors)}
        checksums = [zlib.crc32(_bytes_of(tensor)) for tensor in on_host.values()]
        try:
            save_file(on_host, self.path, self._metadata(checksums))
        except SafetensorError as error:
            raise OSError(str(error)) from error

    def read(self) -> bool:
        """Into `tensors`. If it is missing, stale or damaged, this is False, and they may hold anything."""
        try:
            with safe_open(self.path, "numpy", backend="pread") as header:
                metadata, names = header.metadata() or {}, header.offset_keys()
            if metadata.get("label") != self.label or set(names) != set(map(str, range(len(self.tensors)))):
                return False
            # The library's own reading would copy each tensor once more, and hold the GIL meanwhile.
            with self.path.open("rb") as file, torch.inference_mode():
                file.seek(-self.nbytes, 2)
                checksums = [0] * len(names)
                for index in map(int, names):
                    tensor = self.tensors[index]
                    in_place = tensor.is_cpu and tensor.is_contiguous()
                    on_host = tensor if in_place else torch.empty(tensor.shape, dtype=tensor.dtype)
                    file.readinto(data := _bytes_of(on_host))
                    checksums[index] = zlib.crc32(data)
                    if not in_place:
                        tensor.copy_(on_host)
        except (OSError, SafetensorError):
            return False
        return metadata == self._metadata(checksums)

    def _metadata(self, checksums: list[int]) -> dict[str, str]:
        return {"label": self.label, "crc32": " ".join(f"{checksum:08x}" for checksum in checksums)}


def read_all(files: Iterable[TensorFile]) -> list[bool]:
    with ThreadPoolExecutor(READERS, "triptych-reader") as readers:
        return list(readers.map(TensorFile.read, files))


def require_room(folder: Path, nbytes: int) -> None:
    if shutil.disk_usage(folder).free < nbytes + SPARE_DISK_BYTES:
        raise OSError(errno.ENOSPC, "the disk is nearly full")


def remove_unfinished(folder: Path, older_than: float = 0) -> None:
    """The temporary files of processes that were killed as they wrote, at least so many seconds ago."""
    for path in folder.glob(".tmp*"):
        with suppress(OSError):
            if not older_than or path.stat().st_mtime < time.time() - older_than:
                path.unlink()


def _bytes_of(tensor: torch.Tensor) -> memoryview:
    return tensor.view(-1).view(torch.uint8).numpy().data
