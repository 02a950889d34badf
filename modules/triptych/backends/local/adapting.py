"""Puts a LoRA adapter on a base model that others may be using too."""

import logging

import torch

from triptych.backends.base import Backend, SharedLoading
from triptych.backends.entry import ModelEntry
from triptych.backends.local.language import LanguageBackend
from triptych.engine.families.description import UnsupportedError
from triptych.engine.graph.lowering import head_of
from triptych.errors import ModelLoadError
from triptych.models import language_model
from triptych.models.hub import Loading
from triptych.models.lora import AdapterFiles
from triptych.models.template_file import read_template
from triptych.settings import Settings, on_zerogpu

logger = logging.getLogger(__name__)

ROWS_COMPARED = 4096


def open_adapter(entry: ModelEntry, settings: Settings, loading: SharedLoading) -> Backend | None:
    """None for a whole model, and for an adapter that has to be merged into one."""
    if entry.in_memory or not (files := AdapterFiles.find(entry.source, entry.remote_code)):
        return None
    files.require_layers_only()
    if files.holds_base:
        logger.warning(
            "%s holds a whole model and an adapter, which is applied to it. If it is merged in already, remove "
            "adapter_config.json.",
            entry.name,
        )
        return None
    if AdapterFiles.find(files.base, entry.remote_code):
        raise ModelLoadError(f"{entry.name} could not be loaded: its base, {files.base.name}, is an adapter too.")
    try:
        return _on_shared_base(files, entry, settings, loading)
    except UnsupportedError as error:
        logger.info("%s is merged into a copy of its base, and shares nothing: %s.", entry.name, error)
    loading.drop_base()
    return None


def _on_shared_base(files: AdapterFiles, entry: ModelEntry, settings: Settings, loading: SharedLoading) -> Backend:
    if option := files.unusual_option:
        raise UnsupportedError(f"it has {option}")
    if on_zerogpu():
        raise UnsupportedError("ZeroGPU has only the stock runner")
    base_entry = ModelEntry(files.base.name, "language", files.base, remote_code=entry.remote_code, draft=entry.draft)
    base = loading.hold_base(base_entry)
    assert isinstance(base, LanguageBackend)
    if base.runner != "fused":
        raise UnsupportedError(f"its base needs the {base.runner} runner")
    if files.vocabulary_size(rows := base.engine.runner.vocabulary, entry.remote_code) > rows:
        raise UnsupportedError("it has added tokens")
    loading.admit(files.checkpoint.weight_bytes)
    updates, others = files.read(loading)
    if changed := _first_changed(others, base_entry, settings, loading):
        raise UnsupportedError(f"it has its own {changed}")
    if not updates:
        raise ModelLoadError(f"{entry.name} could not be loaded: its files hold no LoRA weights.")
    adapter = base.engine.runner.load_adapter(updates)
    loading.admit(adapter.nbytes)
    tokenizer = files.tokenizer(entry.remote_code)
    logger.info("%s shares the weights and the batches of %s.", entry.name, base_entry.name)
    return base.with_adapter(adapter, tokenizer, read_template(entry.chat_template))


def _first_changed(
    tensors: dict[str, torch.Tensor], base: ModelEntry, settings: Settings, loading: Loading
) -> str | None:
    """peft saves all of an adapted head beside its update, though it is nearly always the base's own."""
    if not tensors:
        return None
    if elsewhere := [name for name in tensors if not name.startswith("lm_head.")]:
        return elsewhere[0]
    again = language_model.load(base.source, settings, base.remote_code, loading, admit=lambda _: None)  # it is counted
    source = again.take_weights().open_tensors()
    for name, tensor in tensors.items():
        own = name.replace("lm_head", head_of(source.shapes))
        parts = (slice(start, start + ROWS_COMPARED) for start in range(0, len(tensor), ROWS_COMPARED))
        if source.shapes.get(own) != tensor.shape or not all(
            source.read(own, part).to(tensor.dtype).equal(tensor[part]) for part in parts
        ):
            return name
    return None
