"""Finds a model's files, whole, in a folder, in the local cache or on the Hub. Imports no torch."""

import functools
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, Protocol

import huggingface_hub as hf
from huggingface_hub.errors import CachedRepoTreeNotFoundError

from triptych.errors import ModelLoadError, ModelNotFoundError
from triptych.models import download, hub_cache
from triptych.models.damage import find_damage
from triptych.models.hub_calls import explaining_failures

HUB_NAME = re.compile(r"(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}(@\w[\w./-]{0,200})?", re.ASCII)
DESCRIBING = (".json", ".jinja", ".txt", ".model", ".tiktoken")
PART_FOLDER = re.compile(r"\d+_\w+|additional_chat_templates")  # the first: sentence-transformers' modules
# What loading reads. A folder may hold anything else, such as logs, in any state.
READ = re.compile(
    r"((adapter|generation|preprocessor|processor|tokenizer)_)?config\.json|chat_template\.(json|jinja)"
    r"|(tokenizer|special_tokens_map|added_tokens|modules)\.json"
)
READ_WITHOUT_TOKENIZER_JSON = re.compile(r"vocab\.(json|txt)|merges\.txt|tekken\.json|.*\.(model|tiktoken)")
WEIGHT_FORMATS = (("model", "safetensors"), ("pytorch_model", "bin"))  # the better first
INDEXES = [f"{stem}.{suffix}.index.json" for stem, suffix in WEIGHT_FORMATS]
SHARD = re.compile(r"-\d+-of-\d+\.\w+$")


class Loading(Protocol):
    """Whoever waits for a model to load."""

    def report(self, state: Any, detail: str = "") -> None: ...

    def admit(self, nbytes: int) -> None:
        """Make room for weights of this size, or raise."""


@dataclass(frozen=True)
class Source:
    """A Hub `id` or `id@revision`, or a folder. Only flags and Python callers may name a folder."""

    name: str
    is_folder: bool = False

    @classmethod
    def of(cls, name: str, trusted: bool) -> "Source":
        with suppress(OSError, ValueError, RuntimeError):
            if trusted and Path(name).expanduser().exists():
                return cls(name, is_folder=True)
        if not HUB_NAME.fullmatch(name) or ".." in name:
            what, hint = ("a folder or a Hub id", "") if trusted else ("a Hub id", ", nor 'default'")
            raise ModelNotFoundError(f"The model {name[:200]!r} does not exist: it is not {what}{hint}.", param="model")
        return cls(name)

    def location(self) -> Path | None:
        """The one folder that every spelling of this source leads to; None for a Hub model that was never listed."""
        if self.is_folder:
            return Path(os.path.realpath(Path(self.name).expanduser()))
        repo, _, revision = self.name.partition("@")
        return hub_cache.snapshot_folder(repo, revision)


class Checkpoint:
    """A model's files. Making one fetches only the small ones, so that the weights can still be refused."""

    def __init__(self, source: Source, with_code: bool = False) -> None:
        self.source = source
        if source.is_folder:
            self.folder = Path(source.name).expanduser()
            self._sizes = _sizes_in(self.folder)
        else:
            hub_cache.remove_orphaned_downloads()
            self.folder, self._sizes = _list_hub_files(source)
        own = [name for name in self._sizes if "/" not in name or PART_FOLDER.fullmatch(name.split("/")[0])]
        self.weight_files = self._find_weights(own)  # relative to `folder`
        self.weight_bytes = sum(self._sizes.get(name, 0) for name in self.weight_files)
        describing = [name for name in own if name.endswith(DESCRIBING + ((".py",) if with_code else ()))]
        self._require(
            [name for name in describing if name not in INDEXES and (self._is_read(name) or not source.is_folder)]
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

    def fetch_weights(self, loading: Loading) -> Path:
        """The folder, once every one of `weight_files` is there and whole."""
        self._require(self.weight_files, loading)
        loading.report("loading")
        return self.folder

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
        raise ModelLoadError(f"{self.source.name} has no weights that transformers reads. Name the original model.")

    def _shards_in(self, index: str) -> list[str]:
        self._require([index])
        match self.read_json(index):
            case {"weight_map": dict(files)} if files and all(map(_is_inside, files.values())):
                return sorted(set(files.values()))
        raise self._unusable(index, "has no weight_map that names files of its own folder")

    def _require(self, names: list[str], loading: Loading | None = None) -> None:
        damaged = {name: damage for name in names if (damage := self._damage_to(name, self.folder / name))}
        if self.source.is_folder:
            for name, damage in damaged.items():
                raise self._unusable(name, damage)
        elif damaged:
            total = sum(self._sizes.get(name, 0) for name in damaged)
            checks = {name: functools.partial(self._damage_to, name) for name in damaged}
            progress = download.Progress(loading.report if loading else None, total)
            download.fetch_files(self.source.name, self.folder, checks, progress)

    def _damage_to(self, name: str, path: Path) -> str | None:
        size = self._sizes.get(name, 0)
        if not self._is_read(name) and path.is_file() and path.stat().st_size >= size:
            return None
        return find_damage(path, size)

    def _is_read(self, name: str) -> bool:
        base = PurePosixPath(name).name
        if "tokenizer.json" not in self._sizes and READ_WITHOUT_TOKENIZER_JSON.fullmatch(base):
            return True
        return bool(READ.fullmatch(base)) or name in INDEXES or not name.endswith((*DESCRIBING, ".py"))

    def _unusable(self, name: str, damage: str) -> ModelLoadError:
        return ModelLoadError(f"{self.source.name} could not be loaded: {name} {damage}.")


def cached_models() -> Iterator[tuple[str, dict[str, Any], Path]]:
    """The id, config and folder of each model in the local cache that has weights."""
    for repo in sorted(Path(hf.constants.HF_HUB_CACHE).glob("models--*")):
        with suppress(OSError, ValueError):
            folder = repo / "snapshots" / (repo / "refs" / "main").read_text().strip()
            if _has_weights(folder):
                name = repo.name.removeprefix("models--").replace("--", "/")
                yield name, json.loads((folder / "config.json").read_text("utf-8")), folder


def _list_hub_files(source: Source) -> tuple[Path, dict[str, int]]:
    """From the cache where it knows the repository, so that a cached model never waits for the network."""
    repo, _, revision = source.name.partition("@")

    def listed() -> tuple[Path, dict[str, int]]:
        if not (folder := source.location()):
            raise CachedRepoTreeNotFoundError(f"nothing can be saved in {hub_cache.cache_folder()}")
        return folder, {file.path: file.size for file in hf.get_cached_repo_tree(repo, revision=folder.name)}

    with explaining_failures(source.name):
        with suppress(CachedRepoTreeNotFoundError):
            return listed()
        if (folder := source.location()) and _has_weights(folder):  # cached by a program that keeps no listing
            with suppress(Exception):
                download.fetch_listing(repo, folder.name)
                return listed()
            return folder, _sizes_in(folder)
        download.fetch_listing(repo, revision or None)
        return listed()


def _is_inside(name: object) -> bool:
    return isinstance(name, str) and not Path(name).anchor and ".." not in Path(name).parts


def _has_weights(folder: Path) -> bool:
    return any(folder.glob("*.safetensors")) or any(folder.glob("*_model*.bin"))


def _sizes_in(folder: Path) -> dict[str, int]:
    """A dangling link is listed too, so that it can be named."""
    files = [path for pattern in ("*", "*/*") for path in folder.glob(pattern) if not path.is_dir()]
    return {path.relative_to(folder).as_posix(): path.stat().st_size if path.exists() else 0 for path in files}
