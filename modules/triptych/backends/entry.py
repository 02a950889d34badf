"""Which model a back end is opened for, and how."""

from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from triptych.errors import InvalidRequestError
from triptych.home.presets import Preset
from triptych.models.names import Source
from triptych.types import ModelKind

KEY_VARIABLE = "TRIPTYCH_REMOTE_API_KEY"


@dataclass(frozen=True)
class ModelEntry:
    name: str  # as requests and replies give it
    kind: ModelKind
    source: Source  # for a remote model, its name there
    url: str | None = None
    key_variable: str = KEY_VARIABLE
    remote_code: bool = False
    chat_template: str | None = None
    draft: Source | None = None  # the smaller model that speculates for it
    stop: tuple[str, ...] = ()
    defaults: dict[str, Any] = field(default_factory=dict)  # in a request's own terms
    load_settings: dict[str, Any] = field(default_factory=dict)  # those of `Settings` that it has of its own
    in_memory: tuple[Any, Any] | None = None
    preset: Preset | None = None  # its system prompt, files and tools; its options are among `defaults`
    base: "ModelEntry | None" = None  # what is loaded for a saved preset, so that the pool never learns its name


def replaces_dtype(quantization: str) -> bool:
    """bitsandbytes still computes in the dtype; our own formats leave it nothing to say, and `auto` yields to it."""
    return quantization in ("int8", "int4")


def check_url(url: str, where: str) -> None:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.username or parts.query:
        raise InvalidRequestError(f"{where} must start with http:// or https://, and hold no key or query.")
