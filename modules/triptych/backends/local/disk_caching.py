"""Gives a language model the KV cache on disk, where it can have it."""

import logging

from triptych.engine.kv.disk import DiskCache
from triptych.engine.kv.disk_identity import identity_of
from triptych.engine.kv.disk_store import DiskStore
from triptych.engine.kv.disk_writer import FEWEST_TOKENS
from triptych.engine.kv.paged import PagedCache
from triptych.engine.runner import Runner
from triptych.home.folder import KV_CACHE
from triptych.models.language_model import LanguageModel
from triptych.settings import Settings

logger = logging.getLogger(__name__)


def open_disk_cache(
    name: str, model: LanguageModel, runner: Runner, quantization: str, settings: Settings
) -> DiskCache | None:
    if not settings.disk_cache_bytes:
        return None
    level = logging.WARNING if settings.disk_cache_gb else logging.DEBUG
    if not model.files:
        reason = "it was handed over in memory"
    elif not isinstance(runner.cache, PagedCache):
        reason = f"it needs the {runner.name} runner"
    elif model.context_length < FEWEST_TOKENS:
        reason = f"its context is under {FEWEST_TOKENS} tokens"
    else:
        try:
            runner.cache.identity = identity_of(runner, model.files, quantization)
            return DiskCache(runner.cache, DiskStore(settings.home / KV_CACHE, settings.disk_cache_bytes))
        except Exception as error:  # such as a folder that a trainer has just deleted; the model runs as well without
            reason, level = str(error), logging.WARNING
    logger.log(level, "%s has no cache on disk: %s.", name, reason)
    return None
