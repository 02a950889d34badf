"""The one `Generation` that Python's calls use."""

import threading

from triptych.generation import Generation
from triptych.library.limits import for_owner
from triptych.settings import Settings, read_settings

_shared: Generation | None = None
_settings: Settings | None = None  # those of the last launch
_creating = threading.Lock()


def shared_generation() -> Generation:
    global _shared
    with _creating:
        _shared = _shared or Generation(for_owner(_settings or read_settings()), keep_loaded=True)
        return _shared


def share_generation(generation: Generation) -> None:
    """Have later calls use these settings and default models."""
    global _shared, _settings
    with _creating:
        _shared, _settings = generation, generation.settings


def unshare_generation(generation: Generation) -> None:
    """Let go of its model in memory. Later calls keep its settings."""
    global _shared
    with _creating:
        if _shared is generation:
            _shared = None
