"""Loads the model that --draft-model names, beside the one that it drafts for."""

import functools
from dataclasses import replace
from typing import Any

from triptych.backends.base import SharedLoading
from triptych.engine import memory
from triptych.engine.draft_model import DraftModel
from triptych.engine.runner import Runner
from triptych.engine.select import RunnerOptions, select_runner
from triptych.errors import ModelLoadError
from triptych.models import language_model
from triptych.models.names import Source
from triptych.settings import Settings


def open_draft_model(
    source: Source, main: Runner, tokenizer: Any, settings: Settings, options: RunnerOptions, loading: SharedLoading
) -> DraftModel:
    """Its guesses are only checked, so on the CPU it runs at int8 whatever the main model's setting."""
    if not main.draft_rows:
        raise ModelLoadError("--draft-model needs the fused runner, and the chat model runs on the stock one.")
    quantization = "int8" if main.device.type == "cpu" else "none"
    own_settings = settings.model_copy(update={"quantization": "none" if source.is_gguf else quantization})
    loading.begin_next_model()
    loaded = language_model.load(source, own_settings, False, loading, functools.partial(memory.admit, loading))
    ours, theirs = loaded.tokenizer.get_vocab(), tokenizer.get_vocab()
    if sum(theirs.get(token) == number for token, number in ours.items()) < 0.99 * len(theirs):
        raise ModelLoadError(f"--draft-model {source.name} has another tokenizer than the chat model.")
    own_options = replace(
        options,
        precision="int8" if quantization == "int8" else "float16",
        cache_bytes=memory.DRAFT_CACHE_SHARE * main.cache.budget.total,
        kept_bytes=memory.DRAFT_CACHE_SHARE * main.cache.budget.kept,
    )
    runner = select_runner(loaded.take_weights(), own_options)
    if not runner.draft_rows:
        raise ModelLoadError(f"--draft-model {source.name} cannot run on the fused runner.")
    return DraftModel(runner, main.vocabulary)
