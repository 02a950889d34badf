"""One model in the pool."""

from __future__ import annotations

import copy
import math
import threading
import time
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from triptych.backends.base import Backend
from triptych.backends.entry import ModelEntry
from triptych.errors import ModelLoadError, TriptychError, is_out_of_memory
from triptych.models.names import Source
from triptych.models.template_file import read_template
from triptych.serving.identity import Identity
from triptych.settings import Settings
from triptych.types import ModelStatus

if TYPE_CHECKING:
    from triptych.serving.pool import Pool


class Slot:
    """From the first request for a model until it is unloaded. The pool's lock guards who uses it, and until when."""

    def __init__(self, entry: ModelEntry, settings: Settings, pool: Pool) -> None:
        self.entry, self.settings = entry, settings
        self.identity = Identity.of(entry, settings)
        self.backend: Backend | None = None
        self.error: TriptychError | None = None
        self.state: Any = "loading"
        self.detail = ""
        self.users = self.nbytes = 0
        self.waiters: set[threading.Event] = set()
        self.idle_since = time.monotonic()
        self.timeouts: dict[Source, float] = {}  # the last that was asked for, under each spelling
        self.keep_alive: float | None = None  # overrules them, until the model is unloaded
        self.retired = False  # it takes no new requests, and goes once it is idle
        self.owners: list[weakref.ref[Any]] = []  # a borrowed model and its tokenizer
        self.closed = threading.Event()
        self.base: Slot | None = None  # of an adapter that shares one
        self.adapters: list[Slot] = []  # those whose base it is. They go when it does
        self._pool = pool
        self._by_template: dict[str | None, Backend] = {}

    def report(self, state: Any, detail: str = "") -> None:
        self.state, self.detail = state, detail

    def admit(self, nbytes: int, smaller: Mapping[str, int] | None = None) -> None:
        self._pool.make_room(self, nbytes, smaller or {})

    def hold_base(self, entry: ModelEntry) -> Backend:
        return self._pool.hold_base(self, entry)

    def drop_base(self) -> None:
        self._pool.drop_base(self)

    def leave_base(self) -> None:
        if base := self.base:
            base.adapters, self.base = [each for each in base.adapters if each is not self], None

    def watch_owners(self, on_dropped: Callable[[Slot], None]) -> None:
        with suppress(TypeError):  # it is no tokenizer, which loading will say
            for owner in self.entry.in_memory or ():
                self.owners.append(weakref.ref(owner, lambda _: on_dropped(self)))

    def backend_for(self, entry: ModelEntry) -> Backend | None:
        """Entries that differ in their chat template share the weights and the engine."""
        template = entry.chat_template
        if not self.backend or template == self.entry.chat_template:
            return self.backend
        if template not in self._by_template:
            self._by_template[template] = self.backend.with_template(read_template(template))
        return self._by_template[template]

    def note_request(self, source: Source, timeout: float, keep_alive: float | None) -> None:
        """A request that finds the model about to be unloaded has it as if it had been loaded anew."""
        self.timeouts[source] = timeout or math.inf
        if keep_alive is not None or self.keep_alive == 0:
            self.keep_alive = keep_alive
        if self.keep_alive is not None:
            self.keep_for(self.keep_alive)

    def keep_for(self, seconds: float) -> None:
        self.keep_alive, self.timeouts = seconds, dict.fromkeys(self.timeouts, seconds)

    def describe(self, name: str) -> str:
        if (base := self.base) and not base.backend:
            return base.describe(base.entry.name)
        return f"{self.state.capitalize()} {name}" + (f": {self.detail}" if self.detail else "")

    def status(self, entry: ModelEntry) -> ModelStatus:
        if not (backend := self.backend):
            awaited = base if (base := self.base) and not (base.backend or base.error) else self
            return ModelStatus(entry.name, entry.kind, awaited.state, awaited.detail)
        if not backend.alive:
            return ModelStatus(entry.name, entry.kind, "failed", "Its thread has stopped; the next request reloads it.")
        if trouble := backend.trouble:
            return ModelStatus(entry.name, entry.kind, "failed", trouble)
        own = backend if entry.chat_template == self.entry.chat_template else self._by_template.get(entry.chat_template)
        facts = (backend.runner, backend.context_length, *backend.load(), own.capabilities if own else None)
        return ModelStatus(entry.name, entry.kind, "ready", "", *facts, quantization=backend.quantization)

    def close(self) -> None:
        if self.backend:
            self.backend.close()
        self.backend, self.owners, self._by_template = None, [], {}

    @property
    def idle(self) -> bool:
        return self.backend is not None and not self.users and all(each.idle for each in self.adapters)

    @property
    def expiry(self) -> float:
        """When it is to be unloaded, if nobody uses it before."""
        return self.idle_since + self.timeout if self.idle else math.inf

    @property
    def timeout(self) -> float:
        return 0 if self.retired else max(self.timeouts.values(), default=0)


def as_load_error(fault: BaseException, name: str) -> TriptychError:
    """Without the traceback, whose frames hold the weights."""
    if isinstance(fault, TriptychError):
        return copy.copy(fault)
    cause = f"{type(fault).__name__}: {' '.join(str(fault).split())[:600]}"
    if is_out_of_memory(fault):
        return ModelLoadError(
            f"{name} could not be loaded: the machine ran out of memory. Free some, choose a smaller model, or "
            f"quantize it. ({cause.removesuffix(': ')})"
        )
    hint = " If you trust it, pass --trust-remote-code." if "trust_remote_code" in cause else ""
    return ModelLoadError(f"{name} could not be loaded: {cause}{hint}")
