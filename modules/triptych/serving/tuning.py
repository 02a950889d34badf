"""Whether a model was tuned for a task, and so must get its prompts with nothing added."""

from triptych.backends.base import Backend
from triptych.backends.entry import ModelEntry


def is_tuned(entry: ModelEntry, backend: Backend) -> bool | None:
    """An adapter is. None for a user's own whole weights, where nothing says whether they were merged or trained."""
    if entry.url:
        return backend.is_remote_adapter
    if entry.in_memory:
        wrapped = (each for each in entry.in_memory[0].modules() if hasattr(each, "adapter_layer_names"))
        return any(each.active_adapters and not each.disable_adapters for each in wrapped) or None
    if (location := entry.source.location()) and (location / "adapter_config.json").is_file():
        return True
    return None if entry.source.is_path else False
