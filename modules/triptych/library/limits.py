"""A server's limits keep its visitors from taking the whole machine. Its owner's own program needs few of them."""

import sys

from triptych.settings import Settings

# The others guard against a damaged or hostile file, or bound what the engine holds at once.
FOR_VISITORS = ("max_messages", "max_audio_seconds", "max_pages", "max_speech_characters", "max_stop_strings")
NO_LIMIT = sys.maxsize


def for_owner(settings: Settings) -> Settings:
    """Without those limits, but for any that was set."""
    return settings.model_copy(update=dict.fromkeys(set(FOR_VISITORS) - settings.model_fields_set, NO_LIMIT))


def for_long_lists(settings: Settings) -> Settings:
    """Texts to embed or rerank are worked through in parts, so there may be any number, whatever was set."""
    return settings.model_copy(update={"max_messages": NO_LIMIT})
