"""Finds a model's files, whole, in a folder, in the local cache or on the Hub. Imports no torch."""

import functools
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, Protocol

import huggingface_hub as hf
from huggingface_hub.errors import CachedRepoTreeNotFoundError

from triptych.errors import ModelLoadError
from triptych.models import download, hub_cache
from triptych.models.damage import find_damage
from triptych.models.gguf import naming
from triptych.models.hub_calls import explaining_failures
from triptych.models.names import Source

DESCRIBING = (".json", ".jinja", ".txt", ".model", ".tiktoken")
PART_FOLDER = re.compile(
    r"((query|document)_)?\d+_\w+|additional_chat_templates"
)  # the first: sentence-transformers' modules
# What loading reads. A folder may hold anything else, such as logs, in any state.
READ = re.compile(
    r"((adapter|generation|preprocessor|processor|tokenizer)_)?config\.json|chat_template\.(json|jinja)"
    r"|(tokenizer|special_tokens_map|added_tokens|modules)\.json"
)
READ_WITHOUT_TOKENIZER_JSON = re.compile(r"vocab\.(json|txt)|merges\.txt|tekken\.json|.*\.(model|tiktoken)")
LEFT_BY_TRAINING = re.compile(r"trainer_state\.json|\w+_results\.json")
WEIGHT_FORMATS = (("model", "safetensors"), ("pytorch_model", "bin"))  # the better first
INDEXES = [f"{stem}.{suffix}.index.json" for stem, suffix in WEIGHT_FORMATS]
SHARD = re.compile(r"-\d+-of-\d+\.\w+$")


class Loading(Protocol):
    """Whoever waits for a model to load."""

    def report(self, state: Any, detail: str = "") -> None: ...

    def admit(self, nbytes: int, smaller: Mapping[str, int] | None = None) -> None:
        """Make room for weights of this size, or raise. `smaller` has their size under other choices, to advise."""


class ModelFiles:
    """The files of a folder or a repository, each fetched and checked only when it is required."""

    def __init__(self, source: Source, folder: Path, sizes: dict[str, int]) -> None:
        self.source, self.folder, self._sizes = source, folder, sizes
        self.weight_files: list[str] = []  # relative to `folder`

    @property
    def weight_bytes(self) -> int:
        return sum(self._sizes.get(name, 0) for name in self.weight_files)

    def fetch_weights(self, loading: Loading) -> Path:
        """The folder, once every one of `weight_files` is there and whole."""
        self._require(self.weight_files, loading)
        loading.report("loading")
        return self.folder

    def fetch(self, name: str) -> Path:
        """A file that most models have no need of."""
        self._require([name])
        return self.folder / name

    def download_weights(self, count: download.Count) -> None:
        """With no load to follow. `count` is told only of the bytes that were not there yet."""
        self._require(self.weight_files, count=count)

    def _require(self, names: list[str], loading: Loading | None = None, count: download.Count | None = None) -> None:
        damaged = {name: damage for name in names if (damage := self._damage_to(name, self.folder / name))}
        if self.source.is_path:
            for name, damage in damaged.items():
                raise self._unusable(name, damage)
        elif damaged:
            total = sum(self._sizes.get(name, 0) for name in damaged)
            checks = {name: functools.partial(self._damage_to, name) for name in damaged}
            progress = download.Progress(loading.report if loading else None, total, count)
            download.fetch_files(self.source.repository, self.folder, checks, progress)

    def _damage_to(self, name: str, path: Path) -> str | None:
        return find_damage(path, self._sizes.get(name, 0))

    def _unusable(self, name: str, damage: str) -> ModelLoadError:
        return ModelLoadError(f"{self.source.name} could not be loaded: {name} {damage}.")


class Checkpoint(ModelFiles):
    """A model as transformers saves it. Making one fetches only small files, so that the weights can be refused."""

    def __init__(self, source: Source, with_code: bool = False) -> None:
        if source.is_gguf:
            raise ModelLoadError(f"{source.name} cannot be used here: only a chat model may be a single file or GGUF.")
        folder = Path(source.name).expanduser()
        super().__init__(source, *((folder, sizes_in(folder)) if source.is_path else list_hub_files(source)))
        own = [name for name in self._sizes if "/" not in name or PART_FOLDER.fullmatch(name.split("/")[0])]
        self.weight_files = self._find_weights(own)
        describing = [name for name in own if name.endswith(DESCRIBING + ((".py",) if with_code else ()))]
        describing = [name for name in describing if with_code or not self._is_needless(name)]
        self._require(
            [name for name in describing if name not in INDEXES and (self._is_read(name) or not source.is_path)]
        )

    def read_json(self, name: str) -> Any:
        """The file's contents, or None where there is no such file."""
        try:
            return json.loads((self.folder / name).read_text("utf-8-sig"))
        except FileNotFoundError:
            return None
        except ValueError as error:
            raise ModelLoadError(f"{name} of {self.source.name} is not valid JSON: {error}.") from None

    @property
    def is_quantized(self) -> bool:
        return "quantization_config" in (self.read_json("config.json") or {})

    def _find_weights(self, own: list[str]) -> list[str]:
        for stem, suffix in WEIGHT_FORMATS:
            single, index = f"{stem}.{suffix}", f"{stem}.{suffix}.index.json"
            found = [name for name in own if re.search(rf"(^|/)(adapter_model|{stem})[^/]*\.{suffix}$", name)]
            main = [name for name in found if re.match(rf"{stem}[^/]*$", name)]
            others = [name for name in found if name not in main]
            if index in own:
                shards = self._shards_in(index)
                # Saving a model as one file can leave the index of an earlier save behind.
                if single not in own or all(name in self._sizes for name in shards):
                    return shards + others
            if single in own:
                return [single, *others]
            if any(SHARD.search(name) for name in main):
                raise self._unusable(index, "is missing")
            if found:
                return found
        if models := naming.models_among(self._sizes):
            choices = models.values() if self.source.is_path else models
            names = ", ".join(f"{self.source.name}{'/' if self.source.is_path else ':'}{each}" for each in choices)
            raise ModelLoadError(f"{self.source.name} holds GGUF files. For a chat model, name one: {names}")
        raise ModelLoadError(f"{self.source.name} has no weights that transformers reads. Name the original model.")

    def _shards_in(self, index: str) -> list[str]:
        self._require([index])
        match self.read_json(index):
            case {"weight_map": dict(files)} if files and all(map(_is_inside, files.values())):
                return sorted(set(files.values()))
        raise self._unusable(index, "has no weight_map that names files of its own folder")

    def _damage_to(self, name: str, path: Path) -> str | None:
        size = self._sizes.get(name, 0)
        if not self._is_read(name) and path.is_file() and path.stat().st_size >= size:
            return None
        return find_damage(path, size)

    def _is_needless(self, name: str) -> bool:
        """Those that run to tens of megabytes."""
        return bool(LEFT_BY_TRAINING.fullmatch(name)) or (name == "tekken.json" and "tokenizer.json" in self._sizes)

    def _is_read(self, name: str) -> bool:
        base = PurePosixPath(name).name
        if "tokenizer.json" not in self._sizes and READ_WITHOUT_TOKENIZER_JSON.fullmatch(base):
            return True
        return bool(READ.fullmatch(base)) or name in INDEXES or not name.endswith((*DESCRIBING, ".py"))


def cached_models() -> Iterator[tuple[str, Path]]:
    """The id and folder of each model in the local cache that has weights."""
    for repo in sorted(Path(hf.constants.HF_HUB_CACHE).glob("models--*")):
        with suppress(OSError, ValueError):
            folder = repo / "snapshots" / (repo / "refs" / "main").read_text().strip()
            if has_weights(folder):
                yield repo.name.removeprefix("models--").replace("--", "/"), folder


def cached_gguf_files() -> Iterator[tuple[str, Path]]:
    """The name and first file of each GGUF model in the local cache."""
    for repo in sorted(Path(hf.constants.HF_HUB_CACHE).glob("models--*")):
        name = repo.name.removeprefix("models--").replace("--", "/")
        if folder := hub_cache.snapshot_folder(name, None):
            for tag, first in naming.models_among(sizes_in(folder)).items():
                if all((folder / part).exists() for part in naming.parts_of(first)):
                    yield f"{name}:{tag}", folder / first


def list_hub_files(source: Source) -> tuple[Path, dict[str, int]]:
    """From the cache where it knows the repository, so that a cached model never waits for the network."""
    hub_cache.remove_orphaned_downloads()
    tag, source = source.tag, Source(source.repository)
    repo, _, revision = source.name.partition("@")

    def listed() -> tuple[Path, dict[str, int]]:
        if not (folder := source.location()):
            raise CachedRepoTreeNotFoundError(f"nothing can be saved in {hub_cache.cache_folder()}")
        return folder, {file.path: file.size for file in hf.get_cached_repo_tree(repo, revision=folder.name)}

    def asked(of_revision: str | None) -> tuple[Path, dict[str, int]]:
        download.fetch_listing(repo, of_revision)
        with suppress(CachedRepoTreeNotFoundError):
            return listed()
        return download.list_branch(repo, revision or None)

    with explaining_failures(source.name):
        with suppress(CachedRepoTreeNotFoundError):
            return listed()
        folder = source.location()
        # Cached by a program that keeps no listing.
        if folder and (naming.matching(tag, sizes_in(folder)) if tag else has_weights(folder)):
            with suppress(Exception):
                return asked(folder.name)
            return folder, sizes_in(folder)
        return asked(revision or None)


def _is_inside(name: object) -> bool:
    return isinstance(name, str) and not Path(name).anchor and ".." not in Path(name).parts


def has_weights(folder: Path) -> bool:
    return any(folder.glob("*.safetensors")) or any(folder.glob("*_model*.bin"))


def sizes_in(folder: Path) -> dict[str, int]:
    """A dangling link is listed too, so that it can be named."""
    files = [path for pattern in ("*", "*/*") for path in folder.glob(pattern) if not path.is_dir()]
    return {path.relative_to(folder).as_posix(): path.stat().st_size if path.exists() else 0 for path in files}
