"""What can be told of models from their small files, without loading any. Nothing is kept, since files change."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from triptych.backends.entry import ModelEntry
from triptych.errors import ModelLoadError
from triptych.models import generation_config
from triptych.models.gguf.checkpoint import first_file
from triptych.models.gguf.header import GgufError, Header, read_header
from triptych.models.hub import Checkpoint, cached_gguf_files, cached_models
from triptych.models.kinds import hears_by, kind_in, read_object
from triptych.models.names import Source
from triptych.models.template_file import read_template
from triptych.text.infill import has_infill
from triptych.text.probing.findings import shows_reasoning
from triptych.types import Capabilities, ModelKind, Options

CAPABILITIES_OF_KIND: dict[ModelKind, Capabilities] = {
    "transcription": Capabilities(accepts=frozenset(["sound"]), emits=frozenset(["text"])),
    "embedding": Capabilities(accepts=frozenset(["text"]), emits=frozenset(["vectors"])),
    "reranking": Capabilities(accepts=frozenset(["text"]), emits=frozenset(["scores"])),
    "speech": Capabilities(accepts=frozenset(["text"]), emits=frozenset(["sound"])),
}
TEMPLATE_FILES = ("chat_template.jinja", "chat_template.json", "tokenizer_config.json")


def usable_cached_models() -> Iterator[ModelEntry]:
    """Those in the local Hub cache that could be served."""
    for name, folder in cached_models():
        if kind := kind_in(folder):
            yield ModelEntry(name, kind, Source(name))
    for name, path in cached_gguf_files():
        if (header := header_of(path)) and header.continues_text:
            yield ModelEntry(name, "language", Source(name))


def kind_of(source: Source, fetch: bool) -> ModelKind | None:
    """None where its config does not tell, or it has none, as an adapter and a GGUF file have not."""
    folder = None if source.is_gguf else _folder(source, fetch)
    return kind_in(folder) if folder else None


def capabilities(entry: ModelEntry, fetch: bool = False) -> Capabilities | None:
    """None where only loading will tell, as for an adapter. Without `fetch`, the Hub is not asked."""
    if entry.kind != "language":
        return CAPABILITIES_OF_KIND[entry.kind]
    if entry.url:  # all of it is passed on, for the server to honour or refuse
        return Capabilities.of_language_model(sees=True, tools=True, reasoning=True)
    config: dict[str, Any] = {}
    if entry.in_memory:
        tokenizer = entry.in_memory[1]
        is_meant_to_see = bool(getattr(getattr(entry.in_memory[0], "config", None), "vision_config", None))
        sees = is_meant_to_see or hasattr(tokenizer, "image_processor")
        own = str(getattr(tokenizer, "chat_template", None) or "")
        added = getattr(tokenizer, "tokenizer", tokenizer).get_added_vocab()
    elif entry.source.is_gguf:
        if not (header := header_of(first_file(entry.source), with_tokens=True)):
            return None
        sees, own, added = False, header.chat_template or "", header.added_tokens
    elif (folder := _folder(entry.source, fetch)) and (config := read_object(folder / "config.json")):
        sees = "vision_config" in (config.get("thinker_config") or config)
        own = first_template(*(str(folder / name) for name in TEMPLATE_FILES))
        added = _added_tokens(read_object(folder / "tokenizer_config.json"))
    else:
        return None
    template = first_template(entry.chat_template) or own
    sound = {"hears": hears_by(config), "speaks": hears_by(config) and bool(config.get("enable_audio_output"))}
    found = Capabilities.of_language_model(
        sees=sees, tools=bool(template), reasoning=shows_reasoning(template), **sound
    )
    return replace(found, infill=has_infill(added))


def model_defaults(entry: ModelEntry) -> Options:
    """A remote server applies its model's itself."""
    if entry.in_memory:
        return generation_config.as_options(entry.in_memory[0].generation_config.to_dict())
    if entry.source.is_gguf and not entry.url:
        return generation_config.as_options(header.sampling) if (header := header_of(first_file(entry.source))) else {}
    folder = None if entry.url else _folder(entry.source, fetch=True)
    return generation_config.as_options(read_object(folder / "generation_config.json")) if folder else {}


def _added_tokens(tokenizer_config: dict[str, Any]) -> list[str]:
    """tokenizer.json has them all, but is too large to read for a listing."""
    keys = ("added_tokens_decoder", "extra_special_tokens", "additional_special_tokens")
    groups = [each.values() if isinstance(each, dict) else each for each in map(tokenizer_config.get, keys)]
    tokens = [token for group in groups if isinstance(group, Iterable) for token in group]
    return [str(token.get("content") if isinstance(token, dict) else token) for token in tokens]


def _folder(source: Source, fetch: bool) -> Path | None:
    folder = source.location()
    if fetch and not (folder and (folder / "config.json").exists()):
        return Checkpoint(source).folder
    return folder


def header_of(path: Path | None, with_tokens: bool = False) -> Header | None:
    with suppress(OSError, GgufError):
        return read_header(path, with_tokens) if path else None
    return None


def first_template(*settings: str | None) -> str:
    for setting in settings:
        with suppress(ModelLoadError):
            return read_template(setting) or ""
    return ""
