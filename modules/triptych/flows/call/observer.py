"""What a call tells whoever carries it. Times are seconds into all the sound that the call was given."""

from typing import Protocol

from triptych.errors import TriptychError
from triptych.flows.call.call_history import Item
from triptych.flows.call.call_reply import CallReply


class CallObserver(Protocol):
    """No method may block. Items change, so each must be read when it is told of."""

    def speech_started(self, item_id: str, seconds: float) -> None: ...

    def speech_stopped(self, item_id: str, seconds: float) -> None: ...

    def fell_silent(self, item_id: str, start: float, end: float) -> None:
        """For so long that the model will speak again."""

    def committed(self, item: Item) -> None:
        """A turn is in the history. Its words follow."""

    def added(self, item: Item) -> None: ...

    def transcribed(self, item: Item, part: int, error: TriptychError | None) -> None: ...

    def forgotten(self, item: Item) -> None: ...

    def reply_began(self, reply: CallReply) -> None: ...

    def item_began(self, reply: CallReply, item: Item) -> None: ...

    def wrote(self, reply: CallReply, item: Item, text: str) -> None:
        """More of a message, or of a call's arguments."""

    def spoke(self, reply: CallReply, item: Item, pcm: bytes) -> None: ...

    def reply_ended(self, reply: CallReply) -> None:
        """And so have its items."""

    def failed(self, error: TriptychError) -> None:
        """Something that no reply or turn was waiting for, such as loading a voice."""
