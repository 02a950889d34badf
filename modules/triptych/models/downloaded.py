"""What the Hub's cache holds on this machine, as a person thinks of it: models, each with a size. Imports little."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import DeleteCacheStrategy, constants

from triptych.errors import TriptychError
from triptych.models.gguf import naming
from triptych.models.kinds import kind_in

WEIGHTS = (".safetensors", ".bin")


@dataclass(frozen=True)
class Download:
    name: str
    kind: str  # empty for a model that is not served, or whose weights are not there
    repository: Path
    files: tuple[Path, ...] = ()  # of one model or voice among others. If none, it is the whole repository

    @property
    def nbytes(self) -> int:
        """That deleting it frees."""
        return sum(path.stat().st_size for path in {*self._own_contents(), *self._quantized()} if path.is_file())

    def delete(self) -> None:
        """Links are removed and not followed, but for those to the cache's own blobs."""
        is_whole = not (self.files or self.repository.is_symlink())
        links = frozenset(self._quantized()) | frozenset(self.files or ([] if is_whole else [self.repository]))
        repos, blobs = frozenset([self.repository] if is_whole else []), frozenset(self._own_blobs())
        # It also frees what lies in the store that repositories share, once none of them needs it.
        DeleteCacheStrategy(0, blobs, frozenset(), repos, frozenset(), links, self.repository.parent).execute()
        if left := next(filter(os.path.lexists, (*repos, *blobs)), None):
            raise TriptychError(f"{self.name} could not be deleted. Check the permissions of {left}.")

    def _own_blobs(self) -> set[Path]:
        """Those of `files` that no other file of the repository has."""
        others = {_blob_of(path) for path in self.repository.glob("snapshots/**/*") if path not in self.files}
        return {blob for blob in map(_blob_of, self.files) if blob.parent == self.repository / "blobs"} - others

    def _own_contents(self) -> set[Path]:
        if self.repository.is_symlink() and not self.files:
            return set()
        paths = {*self.files, *self._own_blobs()} if self.files else set(self.repository.rglob("*"))
        store = self.repository.parent / "blobs"
        stored = {blob for path in paths if (blob := _blob_of(path)).is_relative_to(store)}
        elsewhere = (_blob_of(path) for path in self.repository.parent.glob("*--*/blobs/*") if path not in paths)
        return {path for path in paths if not path.is_symlink()} | (stored and stored.difference(elsewhere))

    def _quantized(self) -> list[Path]:
        places = {*map(quantized_place, self.files or self.repository.glob("snapshots/*/*"))}
        return [copy for place in places for copy in place.parent.glob(f"{place.name}.*")]


def _blob_of(path: Path) -> Path:
    """One step along a link. Without links, as on Windows, a file is its own."""
    return Path(os.path.normpath(path.parent / path.readlink())) if path.is_symlink() else path


def downloads() -> Iterator[Download]:
    cache = Path(os.path.abspath(os.path.expanduser(constants.HF_HUB_CACHE)))
    for repository in sorted(cache.glob("models--*"), key=lambda path: path.name.lower()):
        name = repository.name.removeprefix("models--").replace("--", "/")
        snapshots = sorted(repository.glob("snapshots/*"), key=lambda path: -path.stat().st_mtime)
        files = [
            (each, path.relative_to(each).as_posix())
            for each in snapshots
            for path in each.rglob("*")
            if path.is_file()
        ]
        parts = {
            (f"{name}:{tag}", "language"): naming.parts_of(first)
            for tag, first in naming.models_among(dict.fromkeys(file for _, file in files)).items()
        }
        for voice in (file for _, file in files if file.endswith(".onnx.json")):
            parts[Path(voice).name.removesuffix(".onnx.json"), "speech"] = [voice, voice.removesuffix(".json")]
        for (part, kind), own in parts.items():
            yield Download(part, kind, repository, tuple(each / file for each, file in files if file in own))
        weighted = [each for each, file in files if file.endswith(WEIGHTS)]
        if weighted or not parts:
            is_adapter = weighted and (weighted[0] / "adapter_config.json").exists()
            kind = "adapter" if is_adapter else (weighted and kind_in(weighted[0])) or ""
            named_apart = {file for own in parts.values() for file in own}
            rest = tuple(each / file for each, file in files if file not in named_apart) if parts else ()
            yield Download(name, kind, repository, rest)


def quantized_place(first_file: Path) -> Path:
    """Where the quantized copies of a model's weights are kept, each with its precision as a suffix."""
    is_one_of_several = first_file.suffix != ".safetensors"  # a folder may hold many GGUF models
    place = hashlib.sha256(bytes(first_file.parent.resolve() / (first_file.name * is_one_of_several))).hexdigest()[:32]
    return Path(constants.HF_ASSETS_CACHE).expanduser() / "triptych" / place


def in_units(nbytes: int) -> str:
    return f"{nbytes / 1e9:.1f} GB" if nbytes >= 1e9 else f"{max(1, nbytes / 1e6):.0f} MB" if nbytes else "-"
