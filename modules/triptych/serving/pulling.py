"""Downloads a model without loading it."""

import functools
import time

from triptych.backends.entry import ModelEntry
from triptych.concurrency.threads import start_daemon
from triptych.errors import InvalidRequestError
from triptych.models.gguf.checkpoint import GgufCheckpoint
from triptych.models.hub import Checkpoint, ModelFiles
from triptych.settings import Settings
from triptych.speech.voices.voice_files import VoiceFiles
from triptych.speech.voices.voice_names import is_phoneme_voice
from triptych.streams.stream import Stream
from triptych.types import Downloaded, Usage

SECONDS_BETWEEN_REPORTS = 0.1


def start_pull(entry: ModelEntry, settings: Settings, stream: Stream) -> None:
    """Raises for a model that could not be served. The weights then come in the background, until `stream` ends."""
    stream.heading.model = entry.name
    if entry.url or entry.in_memory or entry.source.is_path:
        return stream.finish(Usage())
    if entry.kind == "speech" and is_phoneme_voice(entry.source):
        return _pull_voice(entry, stream)
    parts = _parts_that_fit(entry, settings)
    start_daemon(functools.partial(_pull, parts, stream), "triptych-pull")


def _pull_voice(entry: ModelEntry, stream: Stream) -> None:
    """It is small, so its progress is only in words."""

    def report(_state: str, detail: str) -> None:
        stream.require_open()
        stream.progress = lambda: f"Downloading {entry.name}: {detail}"

    size = VoiceFiles(entry.source, report).model.stat().st_size
    stream.put(Downloaded(entry.name, size, size))
    stream.finish(Usage())


def _parts_that_fit(entry: ModelEntry, settings: Settings) -> list[ModelFiles]:
    """The model, and the base of an adapter. As at a load, nobody can fill the disk with what could never run."""
    from triptych.models import hardware

    with hardware.building:  # transformers' lazy imports race with a loader's
        from triptych.engine.auto_quantization import narrowest
        from triptych.engine.memory import Budget
        from triptych.models.lora import AdapterFiles
        from triptych.models.prequantized import require_loadable
        from triptych.models.weights import served_bytes

        budget = Budget.of(settings)
    adapter = AdapterFiles.find(entry.source, entry.remote_code)
    parts: list[ModelFiles] = [
        GgufCheckpoint(source) if source.is_gguf else Checkpoint(source, entry.remote_code)
        for source in (entry.source, *([adapter.base] if adapter else []))
    ]
    dtype = hardware.choose_dtype(settings.dtype, hardware.choose_device(settings.device))
    nbytes = 0
    for part in parts:
        if isinstance(part, Checkpoint):
            require_loadable(part, settings.device_map, entry.remote_code)
            nbytes += served_bytes(part, dtype, narrowest(part, settings) if entry.kind == "language" else "none")
        else:
            nbytes += part.weight_bytes
    budget.require_fit(entry.name, nbytes, {})
    return parts


def _pull(parts: list[ModelFiles], stream: Stream) -> None:
    try:
        for files in parts:
            _download(files, stream)
        stream.finish(Usage())
    except Exception as error:
        stream.fail(error)


def _download(files: ModelFiles, stream: Stream) -> None:
    name, total = files.source.name, files.weight_bytes
    done = sum(path.stat().st_size for each in files.weight_files if (path := files.folder / each).exists())
    reported = 0.0

    def count(nbytes: int) -> None:
        nonlocal done, reported
        if stream.ended:
            raise InvalidRequestError("The download was cancelled.")
        done += nbytes
        if time.monotonic() - reported >= SECONDS_BETWEEN_REPORTS:
            reported = time.monotonic()
            stream.put(Downloaded(name, min(done, total), total))

    count(0)
    files.download_weights(count)
    stream.put(Downloaded(name, total, total))
