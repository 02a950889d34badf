"""Brings files from the Hub into its cache, with progress, and fetches damaged ones again."""

import functools
import logging
import threading
import zlib
from collections.abc import Callable, Mapping
from concurrent.futures import wait
from contextlib import suppress
from pathlib import Path
from typing import Any

import huggingface_hub as hf
from huggingface_hub.errors import LocalEntryNotFoundError
from tqdm import tqdm

from triptych.concurrency.threads import POLL_SECONDS, outcome, start_daemon
from triptych.errors import ModelLoadError, TriptychError
from triptych.models import hub_cache, hub_calls, xet
from triptych.models.hub_calls import call_hub, explaining_failures

logger = logging.getLogger(__name__)

FILES_AT_ONCE = 8
EDITED = (".json", ".jinja", ".txt", ".py")  # what people change in the cache
Check = Callable[[Path], str | None]  # what is wrong with a file, if anything
Count = Callable[[int], None]  # told of each piece's bytes; it may raise, to end the download


class Progress:
    """Counts the bytes of any number of files."""

    def __init__(
        self, report: Callable[[Any, str], None] | None = None, total: int = 0, count: Count | None = None
    ) -> None:
        self._report, self._total, self._count = report, total, count
        self._bytes = 0
        self.xet_session = xet.XetSession()
        self._lock = threading.Lock()

    def add(self, nbytes: int, file_size: int | None) -> None:
        with self._lock:
            self._bytes += nbytes
            total = f" of {size / 1e6:,.0f}" if (size := self._total or file_size) else ""
            if self._report:
                self._report("downloading", f"{self._bytes / 1e6:,.0f}{total} MB")
            if self._count:
                self._count(nbytes)


class _Transfer:
    """One file's download, which ends once `progress` raises."""

    def __init__(self, repo: str, progress: Progress) -> None:
        self._repo, self._progress, self._xet = repo, progress, xet.XetCall()
        self._size: int | None = None
        self._partial_files: list[Path] = []
        self._stop: Exception | None = None

    def run(self, file: str, **options: Any) -> Path:
        def call() -> str:
            try:
                with self._progress.xet_session.serving(self._xet):
                    return hf.hf_hub_download(self._repo, file, tqdm_class=self._bar_class(), **options)
            finally:
                hub_cache.forget_finished(self._partial_files)

        future = hub_calls.start_call(call)
        while not wait([future], POLL_SECONDS).done:
            if self._xet.is_used:  # it reports only when bytes have come, which may be never
                self._add(0)
                if self._stop:
                    self._xet.sigint_abort()
        if self._xet.is_used and future.exception():
            self._add(0)  # the thread of another file may have ended the session
        if self._stop:
            raise self._stop
        return Path(future.result())

    def _add(self, nbytes: int) -> None:
        try:
            self._progress.add(nbytes, self._size)
        except Exception as error:
            if not self._xet.is_used:  # which would print it, and go on
                raise
            self._stop = error

    def _begin(self, size: int | None) -> None:
        self._size = size
        self._partial_files += hub_cache.mark_own_downloads(self._repo)
        self._add(0)

    def _bar_class(self) -> type[tqdm]:
        transfer = self

        class Bar(_Unwatched):
            def __init__(self, **options: Any) -> None:
                super().__init__(total=options.get("total"), disable=True)
                transfer._begin(self.total)

            def update(self, n: float | None = 1) -> None:
                transfer._add(int(n or 0))

            def update_transfer(self, *_: Any, **__: Any) -> None:
                """Without these, Xet would count its bytes on the wire in a second bar."""

            set_postfix_str = set_transfer_postfix_str = update_transfer

        return Bar


def fetch_listing(repo: str, revision: str | None) -> None:
    """Have the cache learn the revision's commit, and which files it has."""
    # Asked first because snapshot_download hides the Hub's errors once any file is cached.
    call_hub(hf.model_info, repo, revision=revision)
    with suppress(LocalEntryNotFoundError):  # its way to say that it got no listing
        call_hub(hf.snapshot_download, repo, revision=revision, allow_patterns=[], tqdm_class=_Silent)


def list_branch(repo: str, revision: str | None) -> tuple[Path, dict[str, int]]:
    """For a mirror that lists a branch but not its commit. Fetching one file has the cache learn which that is."""
    entries = call_hub(lambda: list(hf.list_repo_tree(repo, revision=revision, recursive=True)))
    sizes = {each.path: each.size for each in entries if isinstance(each, hf.RepoFile)}
    smallest = min(sizes, key=sizes.__getitem__)
    path = Path(call_hub(hf.hf_hub_download, repo, smallest, revision=revision, tqdm_class=_Silent))
    return path.parents[smallest.count("/")], sizes


def fetch_files(name: str, folder: Path, checks: Mapping[str, Check], progress: Progress) -> None:
    """Into `folder`, a snapshot of the model `name`. After one failure no more are begun."""
    turns, failed = threading.Semaphore(FILES_AT_ONCE), threading.Event()

    def fetch(file: str) -> TriptychError | None:
        with turns:
            try:
                if not failed.is_set():
                    with explaining_failures(name, file):
                        fetch_file(name, folder.name, file, checks[file], progress)
            except TriptychError as error:
                failed.set()
                return error
        return None

    futures = [start_daemon(functools.partial(fetch, file), "triptych-download") for file in checks]
    if errors := [error for future in futures if (error := outcome(future))]:
        raise errors[0]


def fetch_file(name: str, revision: str | None, file: str, check: Check, progress: Progress) -> Path:
    """A copy that passes `check`: the cache's, or else the Hub's. The client's own errors pass through."""
    repo = name.partition("@")[0]

    def download(again: bool) -> Path:
        options = {"revision": revision, "force_download": again, "etag_timeout": hub_calls.HUB_TIMEOUT}
        return _Transfer(repo, progress).run(file, **options)

    folder = hub_cache.snapshot_folder(repo, revision)
    path = folder / file if folder and (folder / file).exists() else download(again=False)
    if (damage := check(path)) and not hub_cache.is_as_published(path):
        logger.warning("The cached %s of %s %s. Fetching it again.", file, name, damage)
        is_text = file.endswith(EDITED) and path.is_file()
        before = path.read_bytes() if is_text else b""
        try:
            with explaining_failures(name, file):
                path = download(again=True)
        except TriptychError as error:
            raise ModelLoadError(f"{name} could not be loaded: the cached {file} {damage}. {error}") from None
        _keep_if_edited(path, before)
        damage = check(path)
    if damage:
        raise ModelLoadError(f"{name} could not be loaded: {file} {damage}. It is so on the Hub itself.")
    return path


def _keep_if_edited(path: Path, before: bytes) -> None:
    """A shortened template, or a config with a stray comma, looks like damage and is someone's work."""
    if before.strip(b"\0") and not path.read_bytes().startswith(before):
        (kept := path.with_name(f"{path.name}.{zlib.crc32(before):08x}.edited")).write_bytes(before)
        logger.warning("What it held is kept as %s.", kept)


class _Unwatched(tqdm):
    monitor_interval = 0  # else each subclass starts a thread that never ends, and each file has a subclass


class _Silent(_Unwatched):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, disable=True)
