"""The two files of a Piper voice, by name from the Hub or beside a given .onnx file."""

import re
from collections.abc import Callable
from pathlib import Path

from huggingface_hub.errors import RemoteEntryNotFoundError

from triptych.errors import ModelLoadError, ModelNotFoundError
from triptych.models import hub_cache
from triptych.models.damage import find_damage
from triptych.models.download import Check, Progress, fetch_file
from triptych.models.hub import Source
from triptych.models.hub_calls import explaining_failures

REPO = "rhasspy/piper-voices"
VOICE_NAME = re.compile(r"(([a-z]{2,3})_[A-Z]{2})-(\w+)-(x_low|low|medium|high)")


def is_voice(name: str) -> bool:
    return bool(VOICE_NAME.fullmatch(name))


class VoiceFiles:
    def __init__(self, source: Source, report: Callable[[str, str], None]) -> None:
        self._source, self._report = source, report
        if source.is_folder:
            self.model = Path(source.name).expanduser()
            self.config = self.model.with_name(f"{self.model.name}.json")
            for path in (self.model, self.config):
                if damage := find_damage(path):
                    raise self._unusable(path, damage)
            return
        unknown = ModelNotFoundError(
            f"There is no voice {source.name!r}. Voices are named like en_US-ljspeech-medium; "
            f"they are listed at https://huggingface.co/{REPO}.",
            param="voice",
        )
        if not (parts := VOICE_NAME.fullmatch(source.name)):
            raise unknown
        locale, language, speaker, quality = parts.groups()
        self._file = f"{language}/{locale}/{speaker}/{quality}/{source.name}.onnx"
        hub_cache.remove_orphaned_downloads()
        with explaining_failures(REPO, f"{self._file}.json"):
            try:
                self.config = fetch_file(REPO, None, f"{self._file}.json", find_damage, Progress())
            except RemoteEntryNotFoundError:
                raise unknown from None
        self.model = self._fetch_model(find_damage)

    def mended(self, damage: str) -> Path:
        """The model's file, which has been found to have this fault, fetched again if it differs from the Hub's."""
        if self._source.is_folder:
            raise self._unusable(self.model, damage)
        verdicts = iter([damage])  # on the copy in the cache; a new one is judged afresh
        return self._fetch_model(lambda path: next(verdicts, None) or find_damage(path))

    def _fetch_model(self, check: Check) -> Path:
        with explaining_failures(REPO, self._file):
            return fetch_file(REPO, None, self._file, check, Progress(self._report))

    def _unusable(self, path: Path, damage: str) -> ModelLoadError:
        return ModelLoadError(f"{self._source.name} could not be loaded: {path.name} {damage}.")
