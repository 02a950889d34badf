"""Where a chat that is too long may lose its oldest turns."""

from collections.abc import Sequence

from triptych.types import Message


def possible_starts(messages: Sequence[Message]) -> list[int]:
    """Where the chat begins after its system prompt, then where each later question does."""
    first = next((at for at, message in enumerate(messages) if message.role != "system"), 0)
    return [first, *(at for at, message in enumerate(messages) if at > first and message.role == "user")]
