"""Moves a repository in the Hub's cache on to its newest revision."""

import filecmp
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import huggingface_hub as hf
from huggingface_hub.errors import RemoteEntryNotFoundError

from triptych.errors import ModelLoadError, TriptychError
from triptych.models import download, hub_cache
from triptych.models.damage import find_damage
from triptych.models.downloaded import Download, in_units
from triptych.models.gguf import naming
from triptych.models.gguf.checkpoint import GgufCheckpoint
from triptych.models.hub import Checkpoint, ModelFiles, has_weights, list_hub_files, sizes_in
from triptych.models.hub_calls import call_hub, explaining_failures
from triptych.models.names import Source

NAMES_SHOWN = 6


class Update:
    """Files are fetched by their commit, so the cache's branch names the old ones until `finish`."""

    def __init__(self, repository: str, old: Path) -> None:
        """`repository` may have its branch after an @, and `old` is the snapshot that the cache has for that."""
        self._name, self._old = repository, old
        self._repo, _, branch = repository.partition("@")
        self._ref = old.parents[1] / "refs" / (branch or "main")
        with explaining_failures(repository):
            commit = call_hub(hf.model_info, self._repo, revision=branch or None).sha or ""
        if not hub_cache.COMMIT.fullmatch(commit):
            raise ModelLoadError(f"{repository} cannot be updated: the Hub does not say which revision is its newest.")
        self._new = old.with_name(commit)
        self._replaced: set[str] = set()  # weights that the new revision may have under other names
        self._gone: list[str] = []  # what it does not have at all

    @property
    def is_needed(self) -> bool:
        return self._new != self._old

    def source(self, tag: str = "") -> Source:
        return Source(f"{self._repo}@{self._new.name}" + f":{tag}" * bool(tag))

    def models(self) -> Iterator[ModelFiles]:
        """The new files of each model that the old revision has here. They share a branch, so they move together."""
        sizes = sizes_in(self._old)
        olds = {tag: naming.parts_of(first) for tag, first in naming.models_among(sizes).items()}
        if has_weights(self._old):
            olds[""] = []
            with suppress(TriptychError):  # a damaged one can be updated too
                olds[""] = Checkpoint(Source(self._name)).weight_files
        published = list_hub_files(self.source())[1]
        for tag, weights in olds.items():
            if tag and len(naming.matching(tag, published)) != 1:
                self._gone.append(f"{self._repo}@{self._old.name}:{tag}")
            elif tag or any(name.endswith((".safetensors", ".bin")) for name in published):
                self._replaced.update(weights)
                yield GgufCheckpoint(self.source(tag)) if tag else Checkpoint(self.source())
            else:
                self._gone.append(f"{self._repo}@{self._old.name}")

    def require_readable(self) -> None:
        """A revision may need a newer transformers, which would else show only once the old one is gone."""
        if self.is_needed and (fault := _fault_of_config(self._new)) and not _fault_of_config(self._old):
            raise ModelLoadError(f"{self._name} stays as it is, since its new revision cannot be loaded: {fault}")

    def fetch_each(self, needed: Iterable[Path], progress: download.Progress) -> None:
        """For voices, whose files are small and keep their names. Only those that are not `needed` may be gone."""
        for name, path in _files_in(self._old).items():
            with explaining_failures(self._repo, name):
                try:
                    download.fetch_file(self._repo, self._new.name, name, find_damage, progress)
                except RemoteEntryNotFoundError:
                    if path in needed:
                        raise
                    self._gone.append(str(path))

    def finish(self) -> list[str]:
        """Once the new files are whole. Returns sentences on what was done."""
        if not self.is_needed:
            return [f"{self._name} is current, at revision {self._new.name[:7]}."]
        old, new = _files_in(self._old), _files_in(self._new)
        changed = [name for name, path in new.items() if not (name in old and _are_equal(old[name], path))]
        edited = [path for name, path in old.items() if name in changed and _is_edited(path)]
        (draft := self._ref.with_name(f"{self._ref.name}.{secrets.token_hex(4)}.tmp")).write_text(self._new.name)
        draft.replace(self._ref)
        more = f" and {len(changed) - NAMES_SHOWN} more" * (len(changed) > NAMES_SHOWN)
        what = (
            f"Changed: {', '.join(changed[:NAMES_SHOWN])}{more}." if changed else "No file that it needs has changed."
        )
        outdated = [
            path for name, path in old.items() if (name in new or name in self._replaced) and path not in edited
        ]
        return [
            f"{self._name} went from revision {self._old.name[:7]} to {self._new.name[:7]}. {what}",
            *(f"The new revision lacks a model that you have, which stays as {name}" for name in self._gone),
            *(f"A file that was edited here no longer applies, and stays as {path}" for path in edited),
            *self._delete(outdated),
        ]

    def _delete(self, files: list[Path]) -> list[str]:
        """With their quantized copies. What other programs fetched into the old revision is left to them."""
        refs = [path for path in self._old.parents[1].glob("refs/**/*") if path.is_file()]
        if other := next((path.name for path in refs if path.read_text().strip() == self._old.name), None):
            return [f"The old revision stays, since {self._repo}@{other} is at it too."]
        if not files:
            return []
        outdated = Download(f"The old revision of {self._repo}", "", self._old.parents[1], tuple(files))
        nbytes = outdated.nbytes
        try:
            outdated.delete()
        except (OSError, TriptychError) as error:  # as on Windows, while a server has the weights open
            return [f"The old revision's files are still in {self._old}. {error}"]
        for folder, _, _ in os.walk(self._old, topdown=False):
            with suppress(OSError):
                os.rmdir(folder)
        return [f"Its old files are deleted, which frees {in_units(nbytes)}."] if nbytes else []


def _fault_of_config(snapshot: Path) -> str:
    from triptych.models import hardware

    try:
        with hardware.building:  # transformers' lazy imports race with a loader's
            from transformers import AutoConfig

            if (snapshot / "config.json").exists():
                AutoConfig.from_pretrained(snapshot, trust_remote_code=False)
    except Exception as error:
        return " ".join(str(error).split())[:300]
    return ""


def _files_in(snapshot: Path) -> dict[str, Path]:
    paths = sorted(path for path in snapshot.rglob("*") if not path.is_dir())
    return {path.relative_to(snapshot).as_posix(): path for path in paths}


def _are_equal(one: Path, other: Path) -> bool:
    return one.exists() and other.exists() and (one.samefile(other) or filecmp.cmp(one, other, shallow=False))


def _is_edited(path: Path) -> bool:
    """An editor writes through a link, or puts a file in its place. Where the cache has no links, nothing tells."""
    has_links = any(each.is_symlink() for each in path.parent.iterdir())
    return path.name.endswith(download.EDITED) and path.exists() and has_links and not hub_cache.is_as_published(path)
