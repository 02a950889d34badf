"""The models that this process holds: each loaded once, on demand, and unloaded when idle or crowded out."""

from __future__ import annotations

import atexit
import ctypes
import gc
import logging
import sys
import threading
import time
from collections.abc import Hashable
from contextlib import suppress
from typing import Any

from triptych.backends.base import Backend
from triptych.backends.entry import ModelEntry
from triptych.errors import BusyError, InvalidRequestError, ModelLoadError, TriptychError
from triptych.settings import Settings
from triptych.streams.stream import Stream
from triptych.types import ModelStatus

logger = logging.getLogger(__name__)

LOAD_SETTINGS = (
    *("device", "dtype", "quantization", "bnb_4bit_quant_type", "bnb_4bit_use_double_quant", "device_map"),
    *("attn_implementation", "no_speculation", "context_length", "cache_gb", "prefix_cache_gb"),
)
WAIT_FOR_ROOM = 30.0  # seconds that a load waits for busy models to fall idle


class Slot:
    """One model, from the first request for it until it is unloaded. The pool's lock guards every field."""

    def __init__(self, pool: Pool, entry: ModelEntry, settings: Settings) -> None:
        self.entry, self.settings = entry, settings
        self.backend: Backend | None = None
        self.error: TriptychError | None = None
        self.state: Any = "loading"
        self.detail = ""
        self.users = self.nbytes = 0
        self.idle_since = time.monotonic()
        self.timeout = 0.0
        self._pool = pool

    def report(self, state: Any, detail: str = "") -> None:
        self.state, self.detail = state, detail

    def admit(self, nbytes: int) -> None:
        self._pool.admit(self, nbytes)

    def describe(self) -> str:
        return f"{self.state.capitalize()} {self.entry.name}" + (f": {self.detail}" if self.detail else "")

    @property
    def idle(self) -> bool:
        return self.backend is not None and not self.users


class Pool:
    def __init__(self) -> None:
        self._slots: dict[Hashable, Slot] = {}
        self._changed = threading.Condition()
        self._reaping = False

    def lease(self, entry: ModelEntry, settings: Settings, timeout: float, stream: Stream) -> Backend | None:
        """The model's back end, held until `stream` ends; None if it ends first. A `timeout` of 0 is never."""
        key = _key(entry, settings)
        with self._changed:
            slot = self._slots.get(key)
            if slot is None or slot.error or (slot.backend and not slot.backend.alive):
                slot = self._slots[key] = Slot(self, entry, settings)
                threading.Thread(target=self._load, args=(slot,), name="triptych-loader", daemon=True).start()
            slot.users += 1
            slot.timeout = timeout
        stream.on_end(lambda: self._release(slot))
        with self._changed:
            if not slot.backend:
                stream.progress = slot.describe
                self._changed.wait_for(lambda: slot.backend or slot.error or stream.ended)
                stream.progress = str
                stream.stopwatch.restart()
        if slot.error:
            raise type(slot.error)(str(slot.error), param=slot.error.param)
        return None if stream.ended else slot.backend

    def status(self, entry: ModelEntry, settings: Settings) -> ModelStatus:
        slot = self._slots.get(_key(entry, settings))
        if not slot:
            return ModelStatus(entry.name, entry.kind, "unloaded")
        if not (backend := slot.backend):
            return ModelStatus(entry.name, entry.kind, slot.state, slot.detail)
        if not backend.alive:
            return ModelStatus(entry.name, entry.kind, "failed", "Its thread has stopped; the next request reloads it.")
        if trouble := backend.trouble:
            return ModelStatus(entry.name, entry.kind, "failed", trouble)
        return ModelStatus(entry.name, entry.kind, "ready", "", backend.runner, backend.context_length, *backend.load())

    def entries(self) -> list[ModelEntry]:
        with self._changed:
            return [slot.entry for slot in self._slots.values() if not slot.error]

    def admit(self, slot: Slot, nbytes: int) -> None:
        from triptych.backends.local.opening import default_budget

        name, setting = slot.entry.name, slot.settings.memory_budget_gb
        budget = setting * 1e9 if setting else default_budget(slot.settings)
        sizes = f"{name} needs {nbytes / 1e9:.2f} GB, and the memory budget is {budget / 1e9:.2f} GB"
        if nbytes > budget:
            raise InvalidRequestError(
                f"{sizes}. Choose a smaller model, quantize it, or raise --memory-budget-gb.", param="model"
            )
        slots = self._slots.values()

        def could_fit() -> bool:
            return sum(each.nbytes for each in slots if not each.idle) + nbytes <= budget

        while True:
            with self._changed:
                if not self._changed.wait_for(could_fit, WAIT_FOR_ROOM):
                    raise BusyError(f"{sizes}, too much of which is taken by models in use. Try again shortly.")
                if sum(each.nbytes for each in slots) + nbytes <= budget:
                    slot.nbytes = nbytes
                    return
                victims = self._remove([min((s for s in slots if s.idle and s.nbytes), key=lambda s: s.idle_since)])
            _close(victims)

    def unload(self) -> None:
        with self._changed:
            victims = self._remove([slot for slot in self._slots.values() if slot.idle])
        _close(victims)

    def shut_down(self) -> None:
        """A thread that is inside torch when the interpreter ends can abort the process."""
        with self._changed:
            backends = [slot.backend for slot in self._remove(list(self._slots.values())) if slot.backend]
        for backend in backends:
            backend.close()

    def _load(self, slot: Slot) -> None:
        backend, error = None, None
        try:
            backend = _open(slot)
        except TriptychError as refusal:
            error = type(refusal)(str(refusal), param=refusal.param)  # without the frames that hold the weights
        except Exception as fault:
            logger.debug("Loading failed.", exc_info=True)
            cause = " ".join(str(fault).split())[:600]
            hint = " If you trust it, pass --trust-remote-code." if "trust_remote_code" in cause else ""
            error = ModelLoadError(f"{slot.entry.name} could not be loaded: {type(fault).__name__}: {cause}{hint}")
        if error:
            logger.warning("%s", error)
        if not slot.entry.url:
            _return_memory()
        with self._changed:
            slot.backend, slot.error, slot.idle_since = backend, error, time.monotonic()
            if error:
                slot.state, slot.detail, slot.nbytes = "failed", str(error), 0
                # Failures stay to be reported, but a stream of wrong names must not pile up.
                self._remove([each for each in self._slots.values() if each.error][:-16])
            if not self._reaping:
                self._reaping = True
                threading.Thread(target=self._reap, name="triptych-reaper", daemon=True).start()
            self._changed.notify_all()

    def _release(self, slot: Slot) -> None:
        with self._changed:
            slot.users -= 1
            slot.idle_since = time.monotonic()
            self._changed.notify_all()

    def _reap(self) -> None:
        while True:
            with self._changed:
                now = time.monotonic()
                left = {key: s.idle_since + s.timeout - now for key, s in self._slots.items() if s.idle and s.timeout}
                victims = self._remove([self._slots[key] for key, seconds in left.items() if seconds <= 0])
                if not victims:
                    self._changed.wait(min([*left.values(), 3600.0]))
            _close(victims)

    def _remove(self, slots: list[Slot]) -> list[Slot]:
        for key in [key for key, slot in self._slots.items() if slot in slots]:
            del self._slots[key]
        return slots


def _key(entry: ModelEntry, settings: Settings) -> Hashable:
    loading = tuple(getattr(settings, name) for name in LOAD_SETTINGS)
    return entry.kind, entry.source, entry.url, entry.key_variable, entry.chat_template, loading


def _open(slot: Slot) -> Backend:
    if slot.entry.url:
        from triptych.backends.remote.opening import open_remote

        return open_remote(slot.entry)
    from triptych.models import hardware

    with hardware.building:  # transformers' lazy imports race too
        from triptych.backends.local.opening import open_backend
    return open_backend(slot.entry, slot.settings, slot)


def _close(slots: list[Slot]) -> None:
    for slot in slots:
        if slot.backend:
            slot.backend.close()
            slot.backend = None
            logger.info("Unloaded %s.", slot.entry.name)
    if slots:
        _return_memory()


def _return_memory() -> None:
    """Allocators keep what is freed unless they are told to give it back."""
    gc.collect()
    torch = sys.modules.get("torch")
    with suppress(AttributeError):  # another thread may be in the middle of importing it
        if torch and torch.cuda.is_initialized():
            torch.cuda.empty_cache()
    with suppress(OSError, AttributeError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)


pool = Pool()
atexit.register(pool.shut_down)
