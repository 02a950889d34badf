"""The front door. The page, the API and Python all make the same requests here and read the same events.

Each method blocks until the model has loaded and the request is known to be good, and raises if it is not.
The work then goes on in the background, and `stream` carries its events. Cancelling the stream ends it at any point.
"""

import copy
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from triptych.backends.base import Backend
from triptych.backends.entry import ModelEntry
from triptych.backends.remote.peers import BASIC
from triptych.errors import InvalidRequestError, ModelNotFoundError, QuantizationError, TriptychError
from triptych.flows.documents.placing import Placement
from triptych.flows.documents.shelf import Shelf
from triptych.flows.spoken_reply import speak_along
from triptych.flows.unpacking import Unpacker
from triptych.serving import listing, pulling
from triptych.serving.admission import Admission
from triptych.serving.catalog import OPENAI_NAMES, Catalog, in_memory, not_here
from triptych.serving.directory import Directory
from triptych.serving.fingerprint import fingerprint_of
from triptych.serving.model_facts import ModelFacts, read_files
from triptych.serving.model_settings import ModelSettings
from triptych.serving.pool import pool
from triptych.serving.tuning import is_tuned
from triptych.settings import Settings
from triptych.streams.stream import Stream
from triptych.types import (
    Capabilities,
    ChatRequest,
    CompletionRequest,
    Document,
    EmbeddingRequest,
    Fingerprint,
    ModelStatus,
    Picture,
    PromptView,
    Recording,
    RerankRequest,
    SpeechRequest,
    Tokenized,
    TokenizeRequest,
    TranscriptionRequest,
    Usage,
    Video,
)

IDLE_SECONDS = 300.0
BYTES_A_SPELT_TOKEN = 400  # the longest have over a hundred characters, and a reply holds several copies
Result = TypeVar("Result")
Pair = tuple[Any, Any]  # a transformers model and its tokenizer


class Generation:
    def __init__(self, settings: Settings, chat_model: Pair | None = None, keep_loaded: bool = False) -> None:
        """`keep_loaded` turns the default idle time-out off, as a notebook's pauses call for."""
        self.settings = settings
        self.catalog = Catalog(settings, chat_model)
        self.admission = Admission(settings)
        self._model_settings = ModelSettings(settings, self.catalog.roles["chat_model"])
        self.directory = Directory(settings, self.catalog, self._model_settings)
        self._keep_loaded = keep_loaded
        self._unpacker = Unpacker(self._transcribe, settings.max_images)
        self._shelf = Shelf(settings, self._look, self._embed_passages)

    def chat(self, request: ChatRequest, stream: Stream, model: Pair | None = None) -> None:
        with self._serving(stream):
            self._with_attachments(request, stream, model, partial(self._answer, stream))

    def complete(self, request: CompletionRequest, stream: Stream, model: Pair | None = None) -> None:
        with self._serving(stream):
            stream.caller = stream.caller.salted(request.cache_salt)
            entry = self.language_entry(request.model, stream, model)
            if backend := self._lease(entry, stream):
                backend.complete(self.directory.defaults(entry, backend.defaults).fill(request), stream)

    def transcribe(self, request: TranscriptionRequest, stream: Stream) -> None:
        with self._serving(stream):
            self._transcribe(request, stream)

    def speak(self, request: SpeechRequest, stream: Stream) -> None:
        with self._serving(stream):
            entry = self.catalog.resolve(request.voice, "voice", stream.caller.trusted)
            if not (
                entry.url or request.model in (entry.name, "piper", "kokoro") or OPENAI_NAMES.fullmatch(request.model)
            ):
                if not OPENAI_NAMES.fullmatch(request.voice):
                    raise ModelNotFoundError("Speech has one model, 'tts-1'; 'voice' chooses the voice.", param="model")
                entry = self.catalog.resolve(request.model, "voice", stream.caller.trusted)  # as /v1/models lists it
            self._run(entry, stream, lambda backend: backend.speak(request, stream))

    def embed(self, request: EmbeddingRequest, stream: Stream) -> None:
        with self._serving(stream):
            entry = self.catalog.resolve(request.model, "embedding_model", stream.caller.trusted)
            self._run(entry, stream, lambda backend: backend.embed(request, stream))

    def rerank(self, request: RerankRequest, stream: Stream) -> None:
        with self._serving(stream):
            entry = self.catalog.resolve(request.model, "rerank_model", stream.caller.trusted)
            self._run(entry, stream, lambda backend: backend.rerank(request, stream))

    def view_prompt(self, request: ChatRequest, stream: Stream) -> PromptView:
        """What `chat` would give the model."""
        with self._answering_at_once(stream):
            return self._view(request, stream)[1]

    def tokenize(self, request: TokenizeRequest | ChatRequest, stream: Stream, spelt: bool = False) -> Tokenized:
        """A text, or what `chat` would give the model."""
        with self._answering_at_once(stream):
            if isinstance(request, ChatRequest):
                backend, view = self._view(request, stream)
                ids: Sequence[int] = view.token_ids
            elif backend := self._lease(self.language_entry(request.model, stream), stream):
                ids = backend.tokenize(request)
            if not backend:
                return Tokenized((), (), None)
            stream.footprint.hold(BYTES_A_SPELT_TOKEN * len(ids) if spelt else 0)
            return Tokenized(ids, backend.spell(ids) if spelt else (), backend.context_length)

    def detokenize(self, name: str, token_ids: Sequence[int], stream: Stream) -> str:
        with self._answering_at_once(stream):
            stream.footprint.hold(BYTES_A_SPELT_TOKEN * len(token_ids))
            backend = self._lease(self.language_entry(name, stream), stream)
            return backend.detokenize(token_ids) if backend else ""

    def load(self, name: str, stream: Stream, role: str | None = None) -> ModelStatus:
        """Without a `role`, a model of any kind."""
        with self._answering_at_once(stream):
            trusted = stream.caller.trusted
            entry = self.catalog.resolve(name, role, trusted) if role else self.catalog.identify(name, trusted, True)
            self._lease(entry, stream)
            return self.directory.described(entry)

    def ready(self, name: str, role: str, voice: str | None, stream: Stream) -> None:
        """Load what a request for this model, spoken in this voice, would."""
        with self._answering_at_once(stream):
            is_chat = role == "chat_model"
            entry = (
                self.language_entry(name, stream)
                if is_chat
                else self.catalog.resolve(name, role, stream.caller.trusted)
            )
            if (backend := self._lease(entry, stream)) and voice and not self._own_voice(backend, voice):
                self._lease_voice(voice, stream)

    def unload(self, name: str, stream: Stream) -> ModelStatus:
        """Now, or once the requests that it has are answered."""
        with self._answering_at_once(stream):
            entry = self._present(name, stream)
            pool.dismiss(entry, self._model_settings.of(entry))
            return self.directory.described(entry)

    def pull(self, name: str, stream: Stream) -> None:
        """Download a model without loading it."""
        with self._serving(stream):
            entry = self.catalog.identify(name, stream.caller.trusted, fetch=True)
            pulling.start_pull(entry, self._model_settings.of(entry), stream)

    def inspect(self, name: str, stream: Stream) -> ModelFacts:
        with self._answering_at_once(stream):
            return self.directory.facts(self._present(name, stream), fetch=True)

    def fingerprint(self, name: str, role: str, stream: Stream, model: Pair | None = None) -> Fingerprint:
        with self._answering_at_once(stream):
            is_chat, trusted = role == "chat_model", stream.caller.trusted
            entry = self.language_entry(name, stream, model) if is_chat else self.catalog.resolve(name, role, trusted)
            if not (backend := self._lease(entry, stream)):
                raise copy.copy(stream.error) or InvalidRequestError("The request was cancelled while it waited.")
            return fingerprint_of(entry, backend, self._model_settings.of(entry), self.catalog.roles, stream)

    def language_entry(self, name: str, stream: Stream, model: Pair | None = None) -> ModelEntry:
        if model:
            return in_memory(model)
        return self.catalog.resolve(
            "default" if self.settings.force_model else name, "chat_model", stream.caller.trusted
        )

    def has_own_temperature(self, name: str, stream: Stream) -> bool:
        entry = self.language_entry(name, stream)
        return "temperature" in self.directory.defaults(entry, listing.model_defaults(entry)).merge({}, {})

    def warm_up(self, *roles: str) -> None:
        """Load these models now. A failure shows in their status, and the next request tries again."""
        self._warm_up(self.catalog.roles[role] for role in roles)

    def warm_up_for_gpu(self) -> None:
        """Every configured model that would use a lent one."""
        self._warm_up(entry for entry in self.catalog.configured if entry.kind in ("language", "transcription"))

    def _warm_up(self, entries: Iterable[ModelEntry]) -> None:
        for entry in entries:
            stream = Stream()
            with suppress(TriptychError):
                self._lease(entry, stream)
            stream.cancel()

    @staticmethod
    def unload_idle() -> None:
        pool.unload()

    def close(self) -> None:
        """End every open stream with an error, and refuse new ones. The models stay loaded."""
        self.admission.close()

    @contextmanager
    def _serving(self, stream: Stream) -> Iterator[None]:
        try:
            self.admission.admit(stream)
            yield
        except BaseException as error:
            stream.fail(error) if isinstance(error, Exception) else stream.cancel()
            raise

    @contextmanager
    def _answering_at_once(self, stream: Stream) -> Iterator[None]:
        """For a request whose answer is returned, and has no events."""
        with self._serving(stream):
            yield
            if stream.error:
                raise copy.copy(stream.error)
            stream.finish(Usage())

    def _present(self, name: str, stream: Stream) -> ModelEntry:
        """A model that is configured, loaded or downloaded. The Hub is not asked."""
        entry = self.catalog.identify(name, stream.caller.trusted)
        stream.heading.model = entry.name
        known = entry.url or entry in self.catalog.configured or self.directory.status(entry).state == "ready"
        if not (known or read_files(entry).nbytes):
            raise not_here(name)
        return entry

    def _lease(self, entry: ModelEntry, stream: Stream) -> Backend | None:
        timeout = self.settings.model_timeout
        if timeout is None:
            stays = self._keep_loaded or entry.source == self.catalog.roles["chat_model"].source
            timeout = 0 if stays else IDLE_SECONDS
        stream.heading.model = entry.name
        if stream.ended:
            return None
        began = time.perf_counter()
        try:
            backend = pool.lease(entry, self._model_settings.of(entry), timeout, stream)
        except QuantizationError:
            if not self._model_settings.excuse(entry):
                raise
            backend = pool.lease(entry, self._model_settings.of(entry), timeout, stream)
        stream.heading.load_seconds += time.perf_counter() - began
        return backend

    def _run(self, entry: ModelEntry, stream: Stream, start: Callable[[Backend], None]) -> None:
        if backend := self._lease(entry, stream):
            start(backend)

    def _answer(self, stream: Stream, backend: Backend, request: ChatRequest) -> None:
        own = None if request.labels else self._own_voice(backend, request.voice)
        if own and request.speed != 1:
            raise InvalidRequestError("This model's own voices have one speed.", param="speed")
        if own or request.voice is None:
            return backend.chat(replace(request, voice=own), stream)
        try:
            speaker = self._lease_voice(request.voice, stream)
        except TriptychError as error:
            if not request.voice_if_able:
                raise
            stream.heading.voice_error = copy.copy(error)
            return backend.chat(replace(request, voice=None, speed=1.0), stream)
        text = stream.child()
        text.heading, text.footprint.relayed = stream.heading, True
        backend.chat(replace(request, voice=None), text)

        def speak(sentence: str) -> Stream:
            sound = stream.child()
            sound.footprint.relayed = True
            (speaker or Backend()).speak(SpeechRequest(sentence, speed=request.speed), sound)
            return sound

        speak_along(request, text, speak, stream)

    def _own_voice(self, backend: Backend, name: str | None) -> str | None:
        """A model that speaks does so itself, unless another voice is named, by the request or by --voice."""
        if not (name and backend.voices):
            return None
        if OPENAI_NAMES.fullmatch(name):
            name = self.settings.voice if "voice" in self.settings.model_fields_set else backend.voices[0]
        return next((each for each in backend.voices if each.lower() == name.lower()), None)

    def _lease_voice(self, name: str, stream: Stream) -> Backend | None:
        answerer = stream.heading.model
        try:
            return self._lease(self.catalog.resolve(name, "voice", stream.caller.trusted), stream)
        finally:
            stream.heading.model = answerer

    def _hears(self, entry: ModelEntry, request: ChatRequest, stream: Stream) -> bool:
        """A document is searched by the question's words, and pictures may go to another model."""
        if not request.parts_of(Recording) or request.parts_of(Document):
            return False
        needs = {"sound", *(["pictures"] if any(map(request.parts_of, (Picture, Video))) else [])}
        told = self.directory.capabilities(entry, fetch=True)
        if told and needs <= told.accepts and self._lease(entry, stream):  # files can promise more than loads
            return needs <= (self.directory.capabilities(entry) or told).accepts
        return False

    def _view(self, request: ChatRequest, stream: Stream) -> tuple[Backend | None, PromptView]:
        def view(backend: Backend, final: ChatRequest) -> tuple[Backend, PromptView]:
            return backend, backend.view_prompt(final, stream)

        return self._with_attachments(request, stream, None, view) or (None, PromptView("", 0, 0))

    def _with_attachments(
        self, request: ChatRequest, stream: Stream, model: Pair | None, use: Callable[[Backend, ChatRequest], Result]
    ) -> Result | None:
        """`use` gets the request as its back end takes it. None if the stream ends first."""
        stream.caller = stream.caller.salted(request.cache_salt)
        entry = self.language_entry(request.model, stream, model)
        unpacked = self._unpacker.unpack(request, stream, self._hears(entry, request, stream))
        documents = Placement(self._shelf, unpacked, stream)
        if documents.request.parts_of(Picture):
            entry = self._seeing(entry, stream)
        if not (backend := self._lease(entry, stream)):
            return None
        return documents.ask(self._filled(documents.request, entry, backend), backend, partial(use, backend))

    def _look(self, request: ChatRequest, stream: Stream) -> None:
        """For a scanned page, with none of the defaults that are meant for the model's answers."""
        entry = self.catalog.roles["vision_model"]
        options = {name: value for name, value in request.options.items() if not entry.url or name in BASIC}
        self._run(entry, stream, lambda backend: backend.chat(replace(request, options=options), stream))

    def _embed_passages(self, request: EmbeddingRequest, stream: Stream) -> None:
        entry = self.catalog.roles["embedding_model"]
        request = replace(request, input_type=None) if entry.url else request  # which few servers take
        self._run(entry, stream, lambda backend: backend.embed(request, stream))

    def _filled(self, request: ChatRequest, entry: ModelEntry, backend: Backend) -> ChatRequest:
        if request.labels:  # no default has a say in which is the likeliest, and thinking would only cost time
            return replace(request, reasoning_effort="none", effort_if_able=True, tuned=is_tuned(entry, backend))
        request = self.directory.defaults(entry, backend.defaults).fill(request)
        if entry.url:
            return request
        if request.schema is not None:
            request = replace(request, tuned=is_tuned(entry, backend))
        if backend.capabilities and backend.capabilities.reasoning:
            return replace(request, reasoning_effort=request.reasoning_effort or request.fallback_effort)
        # An effort that was meant for one of OpenAI's models is only a wish to the model that stands in for it.
        stands_in = request.model not in ("default", entry.name) and self.catalog.meaning_of(request.model)
        is_wish = request.effort_if_able or stands_in
        return replace(request, reasoning_effort=None, thinking_budget=None) if is_wish else request

    def _transcribe(self, request: TranscriptionRequest, stream: Stream) -> None:
        entry = self.catalog.resolve(request.model, "asr_model", stream.caller.trusted)
        self._run(entry, stream, lambda backend: backend.transcribe(request, stream))

    def _seeing(self, entry: ModelEntry, stream: Stream) -> ModelEntry:
        """Pictures for a model that cannot see go to the vision model, whose name the reply then carries."""
        if not _is_blind(self.directory.capabilities(entry, fetch=True)):
            self._lease(entry, stream)  # files can promise more than loads, and an adapter's say nothing
            if not _is_blind(self.directory.capabilities(entry)):
                return entry
        return self.catalog.roles["vision_model"]


def _is_blind(capabilities: Capabilities | None) -> bool:
    return capabilities is not None and "pictures" not in capabilities.accepts
