"""The files of a Piper or a Kokoro voice: by its name from the Hub, or beside the file that is given."""

import math
from collections.abc import Callable
from pathlib import Path

from huggingface_hub.errors import RemoteEntryNotFoundError

from triptych.errors import ModelLoadError, ModelNotFoundError
from triptych.models import hub_cache
from triptych.models.damage import find_damage
from triptych.models.download import Check, Progress, fetch_file
from triptych.models.hub_calls import explaining_failures
from triptych.models.names import Source
from triptych.speech.voices.voice_names import KOKORO_NAME, KOKORO_REPO, PIPER_NAME, PIPER_REPO, kokoro_language

STYLES_SHAPE = 510, 1, 256  # a row for each count of phonemes


class VoiceFiles:
    def __init__(self, source: Source, report: Callable[[str, str], None]) -> None:
        self._source, self._report = source, report
        self._repo = self._file = ""  # of the model, if it is on the Hub
        self.styles: Path | None = None  # only Kokoro's have them
        name, path = source.name, Path(source.name).expanduser()
        if source.is_path and path.suffix == ".onnx":
            self.model, self.config = self._whole(path), self._whole(path.with_name(f"{path.name}.json"))
            return
        hub_cache.remove_orphaned_downloads()
        if source.is_path or KOKORO_NAME.fullmatch(name):
            kokoro_language(path.stem)
            self._repo, self._file = KOKORO_REPO, "onnx/model.onnx"
            self.styles = (
                self._whole(path, _damage_to_styles)
                if source.is_path
                else self._fetch_own(f"voices/{name}.bin", _damage_to_styles)
            )
            self.config = self._fetch("tokenizer.json", find_damage)
        elif parts := PIPER_NAME.fullmatch(name):
            locale, language, speaker, quality = parts.groups()
            self._repo, self._file = PIPER_REPO, f"{language}/{locale}/{speaker}/{quality}/{name}.onnx"
            self.config = self._fetch_own(f"{self._file}.json", find_damage)
        else:
            raise self._unknown()
        self.model = self._fetch(self._file, find_damage)

    def mended(self, damage: str) -> Path:
        """The model's file, which has been found to have this fault, fetched again if it differs from the Hub's."""
        if not self._repo:
            raise self._unusable(self.model, damage)
        verdicts = iter([damage])  # on the copy in the cache; a new one is judged afresh
        return self._fetch(self._file, lambda path: next(verdicts, None) or find_damage(path))

    def _fetch(self, file: str, check: Check) -> Path:
        with explaining_failures(self._repo, file):
            return fetch_file(self._repo, None, file, check, Progress(self._report))

    def _fetch_own(self, file: str, check: Check) -> Path:
        """The small file that shows that there is such a voice."""
        with explaining_failures(self._repo, file):
            try:
                return fetch_file(self._repo, None, file, check, Progress())
            except RemoteEntryNotFoundError:
                raise self._unknown() from None

    def _whole(self, path: Path, check: Check = find_damage) -> Path:
        if damage := check(path):
            raise self._unusable(path, damage)
        return path

    def _unknown(self) -> ModelNotFoundError:
        return ModelNotFoundError(
            f"There is no voice {self._source.name[:200]!r}. Piper's are named like en_US-ljspeech-medium, and "
            "Kokoro's like af_heart. /v1/audio/voices lists them.",
            param="voice",
        )

    def _unusable(self, path: Path, damage: str) -> ModelLoadError:
        return ModelLoadError(f"{self._source.name} could not be loaded: {path.name} {damage}.")


def _damage_to_styles(path: Path) -> str | None:
    size = 4 * math.prod(STYLES_SHAPE)
    return None if path.is_file() and path.stat().st_size == size else f"is no Kokoro voice, which has {size:,} bytes"
