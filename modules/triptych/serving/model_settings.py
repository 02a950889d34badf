"""The settings that each model is loaded with: the flags, and over them its own table in `--config`."""

import logging

from triptych.backends.entry import ModelEntry, replaces_dtype
from triptych.serving.identity import Identity
from triptych.settings import Settings

logger = logging.getLogger(__name__)


class ModelSettings:
    """`--quantization` binds the chat model. Any other takes it if it can, unless its table says what it gets."""

    def __init__(self, flags: Settings, chat_model: ModelEntry) -> None:
        self._flags, self._chat_model = flags, chat_model
        self._excused: set[Identity] = set()

    def of(self, entry: ModelEntry) -> Settings:
        own = dict(entry.load_settings)
        if own.get("dtype", "auto") != "auto" and replaces_dtype(self._flags.quantization):
            own.setdefault("quantization", "none")
        if self._excused and not self._is_bound(entry) and Identity.of(entry, self._flags) in self._excused:
            own["quantization"] = "none"
        return self._flags.model_copy(update=own) if own else self._flags

    def excuse(self, entry: ModelEntry) -> bool:
        """For a model that cannot be quantized: whether it may go without, which it then does from now on."""
        if self._is_bound(entry):
            return False
        self._excused.add(Identity.of(entry, self._flags))
        logger.warning("%s cannot have --quantization %s; loading it without.", entry.name, self._flags.quantization)
        return True

    def _is_bound(self, entry: ModelEntry) -> bool:
        return "quantization" in entry.load_settings or entry.name == self._chat_model.name
