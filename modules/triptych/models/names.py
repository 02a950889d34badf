"""What a model's name points to: a repository on the Hub, or a path."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from triptych.errors import ModelNotFoundError
from triptych.models import hub_cache
from triptych.models.hub_urls import is_hub_url, name_in_url

HUB_NAME = re.compile(r"(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}(@\w[\w./-]{0,200})?(:\w[\w./-]{0,200})?", re.ASCII)
PATH = re.compile(r"[/.~]|.*\\|[a-zA-Z]:/|file:|[^:@]*(/[^:@]*/|/$|\.(?i:gguf)$)")  # how no Hub id begins
OFFERING_A_FOLDER = (
    "A request over HTTP cannot name a folder or file. To offer one, start the server with --chat-model PATH, or give "
    "it a name in --config: [models.NAME] with source = 'PATH'."
)
LATEST = ":latest"  # what Ollama's clients add to a name that has no tag


@dataclass(frozen=True)
class Source:
    """A Hub `id` or `id@revision`, with a `:tag` for one of its GGUF files, or a path on this machine.

    Only flags and Python callers may name a path.
    """

    name: str
    is_path: bool = False

    @classmethod
    def of(cls, name: str, trusted: bool) -> "Source":
        with suppress(OSError, ValueError, RuntimeError):
            if trusted and Path(name).expanduser().exists():
                return cls(name, is_path=True)
        if is_hub_url(name := name_in_url(name)):
            raise ModelNotFoundError(
                f"{name[:200]!r} is not the address of a model. Give that of a model's own page, such as "
                "https://huggingface.co/owner/name, or of one of its GGUF files. A subfolder cannot be loaded.",
                param="model",
            )
        if trusted and name.lower().endswith(".gguf") and ":" not in name[2:]:
            raise ModelNotFoundError(f"The model {name[:200]!r} does not exist: there is no such file.", param="model")
        if not HUB_NAME.fullmatch(name) or ".." in name:
            what, hint = ("a folder or a Hub id", "") if trusted else ("a Hub id", ", nor 'default'")
            raise ModelNotFoundError(f"The model {name[:200]!r} does not exist: it is not {what}{hint}.", param="model")
        return cls(name)

    @property
    def repository(self) -> str:
        """With its revision."""
        return self.name.partition(":")[0]

    @property
    def tag(self) -> str:
        return "" if self.is_path else self.name.partition(":")[2]

    @property
    def is_gguf(self) -> bool:
        """Any file is taken for one, since Ollama's have no suffix."""
        return os.path.isfile(os.path.expanduser(self.name)) if self.is_path else bool(self.tag)

    def location(self) -> Path | None:
        """The one path that every spelling of this source leads to; None for a Hub model that was never listed."""
        if self.is_path:
            return Path(os.path.realpath(Path(self.name).expanduser()))
        repo, _, revision = self.repository.partition("@")
        folder = hub_cache.snapshot_folder(repo, revision)
        return folder and folder / self.tag.upper()


def plain_name(name: str) -> str:
    """Without what Ollama's clients put before and after it, or the rest of its address on the Hub."""
    return name_in_url(name).removesuffix(LATEST)


def looks_like_path(name: str) -> bool:
    """From its form alone, so that an answer tells nothing of this machine's files."""
    return bool(PATH.match(name)) and not is_hub_url(name) and not re.match("https?://", name)


def is_model_folder(name: str) -> bool:
    return any(os.path.isfile(os.path.join(name, file)) for file in ("config.json", "adapter_config.json"))


def without_url(name: str) -> str:
    """The name that replies give. Ollama's clients look for their own hf.co/owner/name, which therefore stays."""
    plain = name_in_url(name)
    return name if name in (f"hf.co/{plain}", f"huggingface.co/{plain}") else plain
