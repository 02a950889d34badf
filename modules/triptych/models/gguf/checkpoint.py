"""Finds a model's GGUF files, on disk or on the Hub. Imports no torch."""

from pathlib import Path

from triptych.errors import ModelNotFoundError
from triptych.models import hub
from triptych.models.gguf import naming
from triptych.models.hub import ModelFiles
from triptych.models.names import Source


class GgufCheckpoint(ModelFiles):
    """Making one fetches no file."""

    def __init__(self, source: Source) -> None:
        if source.is_path:
            path = Path(source.name).expanduser()
            folder, names = path.parent, naming.parts_of(path.name)
            sizes = {name: (folder / name).stat().st_size for name in names if (folder / name).exists()}
        else:
            folder, sizes = hub.list_hub_files(source)
            names = naming.parts_of(_choose(source, sizes))
        super().__init__(source, folder, sizes)
        self.weight_files = names

    @property
    def paths(self) -> list[Path]:
        return [self.folder / name for name in self.weight_files]

    @property
    def others(self) -> dict[str, int]:
        """The size of each other model in its repository, by its tag."""
        models = naming.models_among(self._sizes)
        parts = {tag: naming.parts_of(first) for tag, first in models.items() if first not in self.weight_files}
        return {tag: sum(self._sizes.get(name, 0) for name in names) for tag, names in parts.items()}


def first_file(source: Source) -> Path | None:
    """The one with the metadata, if it is on this machine."""
    if source.is_path:
        return GgufCheckpoint(source).paths[0]
    folder = Source(source.repository).location()
    found = naming.matching(source.tag, hub.sizes_in(folder)) if folder else []
    return folder / found[0] if folder and found else None


def _choose(source: Source, files: dict[str, int]) -> str:
    found = naming.matching(source.tag, files)
    if len(found) == 1:
        return found[0]
    if found:
        fault = f"has several {source.tag} files. After the colon, name one of: {', '.join(found)}"
    elif tags := ", ".join(naming.models_among(files)):
        fault = f"has no {source.tag} file. It has: {tags}"
    else:
        fault = f"has no GGUF files. Name it without ':{source.tag}'"
    raise ModelNotFoundError(f"{source.repository} {fault}.", param="model")
