"""What the Hub's cache holds on this machine, as a person thinks of it: models, each with a size. Imports little."""

import hashlib
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import constants

from triptych.models.gguf import naming
from triptych.models.kinds import kind_in

WEIGHTS = (".safetensors", ".bin")


@dataclass(frozen=True)
class Download:
    name: str
    kind: str  # empty for a model that is not served, or whose weights are not there
    repository: Path
    files: tuple[Path, ...] = ()  # of one GGUF model or voice among others. If none, it is the whole repository

    @property
    def nbytes(self) -> int:
        return sum(path.stat().st_size for path in {*self._contents(), *self._quantized()} if path.exists())

    def delete(self) -> None:
        shared = {path.resolve() for path in self.repository.glob("snapshots/**/*") if path not in self.files}
        for path in {*self._quantized(), *(self._contents() - shared if self.files else ()), *self.files}:
            path.unlink(missing_ok=True)
        if not self.files:
            shutil.rmtree(self.repository)

    def _contents(self) -> set[Path]:
        return {path.resolve() for path in self.files or self.repository.rglob("*") if path.is_file()}

    def _quantized(self) -> list[Path]:
        places = {*map(quantized_place, self.files or self.repository.glob("snapshots/*/*"))}
        return [copy for place in places for copy in place.parent.glob(f"{place.name}.*")]


def downloads() -> Iterator[Download]:
    for repository in sorted(
        Path(constants.HF_HUB_CACHE).expanduser().glob("models--*"), key=lambda path: path.name.lower()
    ):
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
            yield Download(name, "adapter" if is_adapter else (weighted and kind_in(weighted[0])) or "", repository)


def quantized_place(first_file: Path) -> Path:
    """Where the quantized copies of a model's weights are kept, each with its precision as a suffix."""
    is_one_of_several = first_file.suffix != ".safetensors"  # a folder may hold many GGUF models
    place = hashlib.sha256(bytes(first_file.parent.resolve() / (first_file.name * is_one_of_several))).hexdigest()[:32]
    return Path(constants.HF_ASSETS_CACHE).expanduser() / "triptych" / place
