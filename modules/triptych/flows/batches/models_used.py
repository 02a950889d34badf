"""The models that a batch's rows name, each as it was when the batch first needed it."""

import threading
from collections.abc import Callable, Mapping
from typing import Any

from triptych.errors import GenerationError
from triptych.requests.greedy import greedy_by_default
from triptych.streams.stream import Stream
from triptych.types import Fingerprint

TEXT_PARTS = ("text", "input_text", "output_text")


class ModelChangedError(GenerationError):
    def __init__(self, name: str, weights: str) -> None:
        model = "The model" if name == "default" else name
        super().__init__(f"{model} changed while the batch ran. Run it again, so that one model answers every row.")
        self.weights = weights  # as they were


class ModelsUsed:
    """A body names its model, and `role` says what "default" means. `ask` loads the model, and may block."""

    def __init__(self, ask: Callable[[str, str, Stream], Fingerprint]) -> None:
        self._ask = ask
        self._known: dict[tuple[str, str], Fingerprint] = {}
        self._lock = threading.Lock()

    def weights(self, body: Mapping[str, Any], stream: Stream, role: str = "chat_model") -> str:
        """A digest of the models that have a part in answering `body`."""
        found = self._fingerprint(body, role, stream)
        needs_help = body.get("modalities") or _has_attachments(body.get("messages") or body.get("input"))
        return found.model + (found.helpers if needs_help else "")

    def with_defaults(self, body: dict[str, Any], stream: Stream) -> dict[str, Any]:
        return body if self._fingerprint(body, "chat_model", stream).sets_sampling else greedy_by_default(body)

    def require_unchanged(self, stream: Stream) -> None:
        for (name, role), before in self._known.copy().items():
            if self._ask(name, role, stream.child()).model != before.model:
                raise ModelChangedError(name, before.model)

    def _fingerprint(self, body: Mapping[str, Any], role: str, stream: Stream) -> Fingerprint:
        key = str(body.get("model") or "default"), role
        if key not in self._known:
            with self._lock:
                if key not in self._known:
                    self._known[key] = self._ask(*key, stream.child())
        return self._known[key]


def _has_attachments(messages: Any) -> bool:
    """Of messages that have not been checked yet."""
    listed = messages if isinstance(messages, list | tuple) else ()
    contents = (each.get("content") for each in listed if isinstance(each, Mapping))
    parts = (part for content in contents if isinstance(content, list | tuple) for part in content)
    return any(isinstance(part, Mapping) and part.get("type") not in TEXT_PARTS for part in parts)
