"""What is known of each model without loading it: its state, its abilities and its defaults."""

from dataclasses import replace

from triptych.backends.entry import ModelEntry
from triptych.requests.defaults import Defaults, read_configured
from triptych.serving import listing
from triptych.serving.catalog import Catalog
from triptych.serving.model_facts import ModelFacts, read_files
from triptych.serving.model_settings import ModelSettings
from triptych.serving.pool import pool
from triptych.settings import Settings
from triptych.speech.voices.voice_names import published_voices
from triptych.types import Capabilities, ModelStatus, Options


class Directory:
    def __init__(self, settings: Settings, catalog: Catalog, model_settings: ModelSettings) -> None:
        self._settings, self._catalog, self._model_settings = settings, catalog, model_settings
        self._configured = {
            entry.name: read_configured(entry.name, entry.kind, entry.defaults, settings)
            for entry in catalog.configured
        }

    def status(self, entry: ModelEntry) -> ModelStatus:
        return pool.status(entry, self._model_settings.of(entry))

    def capabilities(self, entry: ModelEntry, fetch: bool = False) -> Capabilities | None:
        """From the back end once the model is loaded, and from its small files before."""
        found = self.status(entry).capabilities or listing.capabilities(entry, fetch)
        roles = self._catalog.roles
        # A server does not say whether its model sees. Naming another model for pictures says that it does not.
        if found and entry.url and entry == roles["chat_model"] != roles["vision_model"]:
            return replace(found, accepts=found.accepts - {"pictures", "video"})
        return found

    def described(self, entry: ModelEntry, fetch: bool = False) -> ModelStatus:
        return replace(self.status(entry), capabilities=self.capabilities(entry, fetch))

    def facts(self, entry: ModelEntry, fetch: bool = False) -> ModelFacts:
        status, settings = self.described(entry, fetch), self._model_settings.of(entry)
        defaults = self.defaults(entry, listing.model_defaults(entry) if fetch else {}).merge({}, {})
        return ModelFacts(status, read_files(entry), pool.residence(entry, settings), defaults, settings)

    def models(self, with_cached: bool = True) -> list[ModelStatus]:
        """Without `with_cached`, no model's files are read."""
        return [(self.described if with_cached else self.status)(entry) for entry in self.entries(with_cached)]

    def entries(self, with_cached: bool = True) -> list[ModelEntry]:
        """The configured models, then the others that are loaded or cached and that a visitor may ask for."""
        entries: dict[str, ModelEntry] = {}
        for entry in self._catalog.configured:
            entries.setdefault(entry.name, entry)
        others = [each for each in pool.entries() if not (each.in_memory or each.source.is_path or each.url)]
        if with_cached:
            others += listing.usable_cached_models()
        for entry in others:
            forced = self._settings.force_model and entry.kind == "language"
            if self._catalog.allows(entry.name) and not (forced or self._settings.remote_url):
                entries.setdefault(entry.name, entry)
        return list(entries.values())

    def chat_models(self, seeing: bool = False) -> list[str]:
        """Names for a picker, the default first."""
        chat, vision = self._catalog.roles["chat_model"].name, self._catalog.roles["vision_model"].name

        def may_see(model: ModelStatus) -> bool:
            return "pictures" in model.capabilities.accepts if model.capabilities else model.id != chat

        names = [each.id for each in self.models() if each.kind == "language" and (not seeing or may_see(each))]
        return list(dict.fromkeys([vision if seeing else chat, *names]))

    def voices(self) -> list[str]:
        """Those that a visitor may name, the default first."""
        served = [entry.name for entry in self.entries() if entry.kind == "speech"]
        others = [] if self._settings.remote_url else filter(self._catalog.allows, published_voices())
        return list(dict.fromkeys([self._catalog.roles["voice"].name, *served, *others]))

    def defaults(self, entry: ModelEntry, of_model: Options) -> Defaults:
        configured = self._configured.get(entry.name, Defaults())
        return replace(configured, of_model=of_model, stop=entry.stop, seed=self._settings.default_seed)
