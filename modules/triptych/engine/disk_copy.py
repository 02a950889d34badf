"""Packed weights kept on disk, so that a slow quantization is done once. Any fault here costs only time."""

import hashlib
import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import torch
from filelock import FileLock

from triptych.engine.tensor_files import TensorFile, read_all, remove_unfinished, require_room
from triptych.models.downloaded import quantized_place

logger = logging.getLogger(__name__)

SHARD_BYTES = 1 << 25  # a GPU's weights pass through this much of the host's memory at a time
ABANDONED_SECONDS = 600  # other models' copies are written in the same folder, under other locks


class DiskCopy:
    """One model's weights in shards, and beside them a note of the proof that they passed."""

    def __init__(self, files: Sequence[Path], precision: str, layout: str) -> None:
        states = [(str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in files]
        self.path = quantized_place(files[0]).with_suffix(f".{precision}")  # how its files' names begin
        self._digest = hashlib.sha256(f"{states} {layout}".encode()).digest()
        self.passed_proof = b""

    def read_into(self, memory: torch.Tensor) -> bool:
        if not all(read_all(self._shards(memory))):
            return False
        with suppress(OSError):
            if (note := self._file("proof").read_bytes()).startswith(self._digest):
                self.passed_proof = note.removeprefix(self._digest)
        return True

    def note_proof(self, proof: bytes) -> None:
        with suppress(OSError):
            self._file("proof").write_bytes(self._digest + proof)

    def write(self, memory: torch.Tensor) -> None:
        folder = self.path.parent
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with FileLock(self._file("lock"), timeout=0):
                self._remove()
                remove_unfinished(folder, ABANDONED_SECONDS)
                require_room(folder, len(memory))
                try:
                    for shard in self._shards(memory):
                        shard.write()
                        shard.path.chmod(folder.stat().st_mode & 0o666)  # users may share the Hub's cache
                except OSError:
                    self._remove()
                    raise
        except OSError as error:
            logger.warning("The quantized weights are not kept in %s (%s).", folder, error)

    def _shards(self, memory: torch.Tensor) -> list[TensorFile]:
        return [
            TensorFile(self._file(f"{index:05}.safetensors"), f"{self._digest.hex()} {index}", [shard])
            for index, shard in enumerate(memory.split(SHARD_BYTES))
        ]

    def _file(self, ending: str) -> Path:
        return self.path.with_name(f"{self.path.name}.{ending}")

    def _remove(self) -> None:
        for path in set(self.path.parent.glob(f"{self.path.name}*")) - {self._file("lock")}:
            path.unlink(missing_ok=True)
