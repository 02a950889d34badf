"""Finds a model's files: a folder, the local cache, or a download with progress. Imports no torch."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import huggingface_hub as hf
from huggingface_hub import errors as hf_errors
from tqdm import tqdm

from triptych.errors import ModelLoadError, ModelNotFoundError, TriptychError

HUB_NAME = re.compile(r"(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}(@\w[\w./-]{0,200})?", re.ASCII)
DESCRIBING = (".json", ".jinja", ".txt", ".model", ".tiktoken")
PART_FOLDER = re.compile(r"\d+_\w+|additional_chat_templates")  # the first: sentence-transformers' modules
HUB_TIMEOUT = 10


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


class Checkpoint:
    """A model's files. Making one fetches only the small ones, so that the weights can still be refused."""

    def __init__(self, source: Source, with_code: bool = False) -> None:
        self.source = source
        self._repo, _, revision = source.name.partition("@")
        self._revision = revision or None
        if source.is_folder:
            self.folder = Path(source.name).expanduser()
            sizes = _sizes_in(self.folder)
        else:
            sizes = self._list_files()
        own = [name for name in sizes if "/" not in name or PART_FOLDER.fullmatch(name.split("/")[0])]
        weights = [name for name in own if re.search(r"(^|/)(adapter_)?model[^/]*\.safetensors$", name)]
        weights = weights or [name for name in own if re.search(r"(^|/)(pytorch|adapter)_model[^/]*\.bin$", name)]
        if not weights:
            raise ModelLoadError(f"{source.name} has no weights that transformers reads. Name the original model.")
        self._weights = [name for name in weights if ".fp32" not in name]
        self.weight_bytes = sum(sizes[name] for name in self._weights)
        self._download([name for name in own if name.endswith(DESCRIBING + ((".py",) if with_code else ()))])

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
        self._download(self._weights, _progress_bar(loading, self.weight_bytes))
        loading.report("loading")
        return self.folder

    def _list_files(self) -> dict[str, int]:
        """From the cache where it knows the repository, so that a cached model never waits for the network."""
        with suppress(Exception):
            return {file.path: file.size for file in hf.get_cached_repo_tree(self._repo, revision=self._revision)}
        with explaining_failures(self.source.name):
            try:
                commit = hf.model_info(self._repo, revision=self._revision, timeout=HUB_TIMEOUT).sha
                files = hf.list_repo_tree(self._repo, revision=commit, recursive=True)
                return {file.path: file.size for file in files if isinstance(file, hf.RepoFile)}
            except Exception:
                with suppress(OSError):
                    return _sizes_in(
                        Path(hf.snapshot_download(self._repo, revision=self._revision, local_files_only=True))
                    )
                raise

    def _download(self, names: list[str], progress: Any = None) -> None:
        if self.source.is_folder:
            return
        # The weights must be of the same commit as the files fetched before them.
        revision = self.folder.name if hasattr(self, "folder") else self._revision
        arguments: dict[str, Any] = {"revision": revision, "allow_patterns": names}
        with suppress(OSError):
            self.folder = Path(hf.snapshot_download(self._repo, local_files_only=True, **arguments))
            if all((self.folder / name).exists() for name in names):
                return
        with explaining_failures(self.source.name):
            quiet = _progress_bar(None, 0)
            self.folder = Path(hf.snapshot_download(self._repo, tqdm_class=progress or quiet, **arguments))
        if missing := [name for name in names if not (self.folder / name).exists()]:
            raise ModelLoadError(f"{self.source.name} lacks {missing[0]}, and the Hub cannot be reached to get it.")


def fetch_file(repo: str, name: str, loading: Loading) -> Path:
    if isinstance(cached := hf.try_to_load_from_cache(repo, name), str):
        return Path(cached)
    with explaining_failures(f"{repo}/{name}"):
        return Path(hf.hf_hub_download(repo, name, tqdm_class=_progress_bar(loading, 0), etag_timeout=HUB_TIMEOUT))


@contextmanager
def explaining_failures(name: str) -> Iterator[None]:
    try:
        yield
    except TriptychError:
        raise
    except hf_errors.GatedRepoError:
        raise ModelLoadError(
            f"{name} is gated. Accept its terms at https://huggingface.co/{name.partition('@')[0]}, then set "
            "HF_TOKEN to a token of that account."
        ) from None
    except Exception as error:
        response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
        if isinstance(error, hf_errors.HFValidationError) or getattr(response, "status_code", 0) in (401, 403, 404):
            raise ModelNotFoundError(
                f"The model {name!r} was not found on the Hugging Face Hub. Check its name and revision; if it is "
                "private, set HF_TOKEN to a token that can read it.",
                param="model",
            ) from None
        if hf.is_offline_mode():
            message = f"The model {name!r} is not in the local cache. Unset HF_HUB_OFFLINE to download it."
            raise ModelNotFoundError(message, param="model") from None
        raise ModelLoadError(
            f"{name} could not be downloaded ({str(error).partition(chr(10))[0]}). Check the connection to "
            "huggingface.co and the free disk space, or name a local folder."
        ) from None


def cached_models() -> Iterator[tuple[str, dict[str, Any], Path]]:
    """The id, config and folder of each model in the local cache that has weights."""
    for repo in sorted(Path(hf.constants.HF_HUB_CACHE).glob("models--*")):
        with suppress(OSError, ValueError):
            folder = repo / "snapshots" / (repo / "refs" / "main").read_text().strip()
            if any(folder.glob("*.safetensors")) or any(folder.glob("pytorch_model*.bin")):
                name = repo.name.removeprefix("models--").replace("--", "/")
                yield name, json.loads((folder / "config.json").read_text("utf-8")), folder


def _sizes_in(folder: Path) -> dict[str, int]:
    files = [path for pattern in ("*", "*/*") for path in folder.glob(pattern) if path.is_file()]
    return {path.relative_to(folder).as_posix(): path.stat().st_size for path in files}


def _progress_bar(loading: Loading | None, total_bytes: int) -> type[tqdm]:
    class Bar(tqdm):
        """Draws nothing; tells `loading` instead."""

        def __init__(self, *args: Any, **kwargs: Any) -> None:
            self._counts_bytes = kwargs.get("unit") == "B"
            self._bytes = kwargs.get("initial", 0)
            kwargs.pop("name", None)
            super().__init__(*args, **kwargs | {"disable": True})

        def update(self, n: float | None = 1) -> None:
            self._bytes += n or 0
            if loading and self._counts_bytes:
                total = f" of {size / 1e6:,.0f}" if (size := total_bytes or self.total) else ""
                loading.report("downloading", f"{self._bytes / 1e6:,.0f}{total} MB")

    return Bar
