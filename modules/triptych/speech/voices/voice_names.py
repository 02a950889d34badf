"""Which voices there are, and what a voice's name tells."""

import json
import os
import re
from contextlib import suppress

from cachetools.func import ttl_cache

from triptych.errors import ModelLoadError, TriptychError
from triptych.models.damage import find_damage
from triptych.models.download import Progress, fetch_file
from triptych.models.hub import list_hub_files
from triptych.models.hub_calls import explaining_failures
from triptych.models.names import HUB_NAME, Source

PIPER_REPO, KOKORO_REPO = "rhasspy/piper-voices", "onnx-community/Kokoro-82M-v1.0-ONNX"
PIPER_NAME = re.compile(r"(([a-z]{2,3})_[A-Z]{2})-(\w+)-(x_low|low|medium|high)")
KOKORO_NAME = re.compile(r"[abefhijpz][fm]_[a-z]+")
# By a name's first letter, as espeak-ng calls them. Its Japanese and Chinese are not what Kokoro learnt.
KOKORO_LANGUAGES = {"a": "en-us", "b": "en", "e": "es", "f": "fr", "h": "hi", "i": "it", "p": "pt-br"}
VOICE_FILES = (".onnx", ".bin")  # Piper's and Kokoro's


def is_voice(name: str) -> bool:
    return bool(PIPER_NAME.fullmatch(name) or KOKORO_NAME.fullmatch(name))


def is_phoneme_voice(source: Source) -> bool:
    """Any other is a whole model that writes codec tokens."""
    return source.name.endswith(VOICE_FILES) if source.is_path else not _is_repository(source.name)


def voice_source(name: str, trusted: bool) -> Source:
    is_path = name.endswith(VOICE_FILES) or (trusted and os.path.isfile(os.path.expanduser(f"{name}/config.json")))
    return Source.of(name, trusted) if is_path or _is_repository(name) else Source(name)


def _is_repository(name: str) -> bool:
    return "/" in name and bool(HUB_NAME.fullmatch(name))


def kokoro_language(name: str) -> str:
    """A file of one's own that is not named as Kokoro's are is taken for American English."""
    if not (language := KOKORO_LANGUAGES.get(name[0] if KOKORO_NAME.fullmatch(name) else "a")):
        raise ModelLoadError(f"{name} cannot be used: Kokoro's Japanese and Chinese need a phonemizer of their own.")
    return language


def language_of(name: str) -> str | None:
    if parts := PIPER_NAME.fullmatch(name):
        return parts[2]
    return KOKORO_LANGUAGES.get(name[0], "")[:2] or None if KOKORO_NAME.fullmatch(name) else None


@ttl_cache(1, 600)
def published_voices() -> list[str]:
    """As far as the Hub, or its cache, can tell."""
    names: list[str] = []
    with suppress(TriptychError), explaining_failures(PIPER_REPO):
        names += json.loads(fetch_file(PIPER_REPO, None, "voices.json", find_damage, Progress()).read_text("utf-8"))
    with suppress(TriptychError):
        names += [name.removeprefix("voices/").removesuffix(".bin") for name in list_hub_files(Source(KOKORO_REPO))[1]]
    return sorted(filter(language_of, names))
