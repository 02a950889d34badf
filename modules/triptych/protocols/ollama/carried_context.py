"""The `context` of /api/generate: an array of numbers that a client sends back to go on with a conversation.

Ollama's are token ids. Ours are the bytes of the messages' texts, so that the next prompt is a whole chat in the
model's template, in which users' words are still no control tokens, and a remote model can have one too.
"""

from collections.abc import Iterable
from contextlib import suppress

from triptych.requests.refusals import fault
from triptych.types import Message, Role

OPENING = b"\xff"  # of each message; UTF-8 has no such byte
ROLES: tuple[Role, ...] = ("system", "user", "assistant")


def write_context(messages: Iterable[Message]) -> list[int]:
    return list(b"".join(OPENING + bytes([ROLES.index(m.role)]) + m.text.encode(errors="replace") for m in messages))


def read_context(numbers: tuple[int, ...], most_messages: int) -> tuple[Message, ...]:
    if numbers.count(OPENING[0]) > most_messages:
        raise fault(f"holds more than the limit of {most_messages} messages")
    with suppress(ValueError, IndexError):
        before, *entries = bytes(numbers).split(OPENING)
        if not before:
            return tuple(Message(ROLES[entry[0]], (entry[1:].decode(),)) for entry in entries)
    raise fault("must be one that this server returned")
