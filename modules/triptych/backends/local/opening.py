"""Makes the back end for a local model. Importing this imports torch."""

import logging

import torch

from triptych.backends.base import Backend
from triptych.backends.entry import ModelEntry
from triptych.backends.local.language import LanguageBackend
from triptych.backends.local.zerogpu import ForkingBackend
from triptych.engine.loop import Engine
from triptych.engine.select import select_runner
from triptych.engine.stock.runner import StockRunner
from triptych.models import hardware, language_model
from triptych.models.hub import Loading
from triptych.models.template_file import read_template
from triptych.settings import Settings, on_zerogpu

logger = logging.getLogger(__name__)

CPU_PREFIX_CACHE_BYTES = 2 * 10**9


def open_backend(entry: ModelEntry, settings: Settings, loading: Loading) -> Backend:
    forking, backend = on_zerogpu(), Backend()
    if entry.kind == "language":
        backend = _open_language(entry, settings, loading, forking)
    elif entry.kind == "transcription":
        with hardware.building:
            from triptych.backends.local.transcription import TranscriptionBackend
            from triptych.speech.whisper import Whisper
        backend = TranscriptionBackend(Whisper(entry.source, settings, loading), threaded=not forking)
    elif entry.kind == "embedding":
        with hardware.building:
            from triptych.backends.local.embedding import EmbeddingBackend
            from triptych.models.embedder import Embedder
        device = hardware.choose_device("cpu" if forking else settings.device)
        return EmbeddingBackend(Embedder(entry.source, settings, device, entry.remote_code, loading))
    else:
        from triptych.backends.local.voice import SpeechBackend
        from triptych.speech.piper_voice import Voice

        return SpeechBackend(Voice(entry.source, loading))
    return ForkingBackend(backend) if forking else backend


def default_budget(settings: Settings) -> float:
    """With a device map, accelerate decides what fits."""
    if settings.device_map or on_zerogpu():
        return float("inf")
    return 0.75 * hardware.total_memory(hardware.choose_device(settings.device))


def _open_language(entry: ModelEntry, settings: Settings, loading: Loading, forking: bool) -> LanguageBackend:
    with hardware.building:
        borrowed = language_model.borrow(*entry.in_memory) if entry.in_memory else None
    loaded = borrowed or language_model.load(entry.source, settings, entry.remote_code, loading)

    def make_engine() -> Engine:
        if borrowed or forking:
            # A borrowed model may be trained further, so nothing made from its weights is kept.
            return Engine(StockRunner(loaded.model), prefix_cache_bytes=0)
        device = loaded.model.device
        cache = int(settings.cache_gb * 1e9) if settings.cache_gb else hardware.default_cache_bytes(device)
        kept = min(cache, CPU_PREFIX_CACHE_BYTES) if device.type == "cpu" else cache
        kept = kept if settings.prefix_cache_gb is None else int(settings.prefix_cache_gb * 1e9)
        stored = torch.int8 if settings.quantization == "int8" else hardware.choose_dtype(settings.dtype, device)
        stock_for = "--attn-implementation" if settings.attn_implementation else ""
        return Engine(select_runner(loaded.model, stored, cache, stock_for), kept, not settings.no_speculation, cache)

    backend = LanguageBackend(loaded, make_engine, read_template(entry.chat_template))
    if not forking:
        backend.engine.start()
        logger.info("%s runs on %s with the %s runner.", entry.name, backend.engine.runner.device, backend.runner)
    return backend
