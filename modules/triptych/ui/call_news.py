"""What happens in a call, as the news that static/scripts/sound/call.js reads."""

import base64
from collections.abc import Callable

from triptych.errors import TriptychError
from triptych.flows.call.call_history import Item, as_messages
from triptych.flows.call.call_reply import CallReply
from triptych.ui.answering import UNSPOKEN
from triptych.ui.asking import Json
from triptych.ui.plain_words import in_plain_words

FINISH_REASONS = {"completed": "stop", "too_long": "length"}
UNSURE_SECONDS = 1.0  # speech may have begun within these, and not been noticed yet


def failure(error: TriptychError) -> Json:
    return {"type": "failed", "error": in_plain_words(error)}


class CallNews:
    """The page holds the microphone's sound until some news has an `until` past it, so a hang-up loses no words."""

    def __init__(self, send: Callable[[Json], None]) -> None:
        self.messages_left_out = 0
        self.files_left_out: list[str] = []
        self._send = send
        self._spoken: dict[Item, float] = {}  # turns whose words are awaited, oldest first, and when each ended
        self._is_speaking = False
        self._stopped_at = self._quiet_until = 0.0

    def listened(self, seconds: float) -> None:
        """To so much sound in all."""
        if not (self._is_speaking or self._spoken) and seconds > self._quiet_until + 2 * UNSURE_SECONDS:
            self._quiet_until = seconds - UNSURE_SECONDS
            self._send({"type": "quiet", "until": self._quiet_until})

    def speech_started(self, item_id: str, seconds: float) -> None:
        self._is_speaking = True
        self._send({"type": "speech"})

    def speech_stopped(self, item_id: str, seconds: float) -> None:
        self._is_speaking, self._stopped_at = False, seconds
        self._send({"type": "pause"})

    def committed(self, item: Item) -> None:
        self._spoken[item] = self._stopped_at

    def transcribed(self, item: Item, part: int, error: TriptychError | None) -> None:
        """A short turn may be recognised before the long one that it followed."""
        for turn in list(self._spoken):
            [heard] = turn.message.recordings
            if heard.words is None:
                break
            sound = base64.b64encode(heard.data).decode()
            self._send({"type": "heard", "text": heard.words, "sound": sound, "until": self._spoken.pop(turn)})
        if error:
            self.failed(error)

    def reply_began(self, reply: CallReply) -> None:
        self._send({"type": "thinking"})

    def item_began(self, reply: CallReply, item: Item) -> None:
        self._send({"type": "began", "id": item.id, "model": reply.heading.model, "is_spoken": bool(item.playback)})

    def wrote(self, reply: CallReply, item: Item, text: str) -> None:
        self._send({"type": "wrote", "text": text})

    def spoke(self, reply: CallReply, item: Item, pcm: bytes) -> None:
        if item.playback:
            self._send({"type": "spoke", "span": item.playback.span, "sound": base64.b64encode(pcm).decode()})

    def reply_ended(self, reply: CallReply) -> None:
        heading = reply.heading
        details = {
            "finish_reason": FINISH_REASONS.get(reply.outcome or "", "cancelled"),
            "error": reply.error and in_plain_words(reply.error),
            "hint": heading.voice_error and f"{UNSPOKEN} {in_plain_words(heading.voice_error)}",
            "context_used": reply.usage.total_tokens,
            "context_length": heading.context_length,
            "messages_left_out": self.messages_left_out + heading.messages_left_out,
            "files_left_out": self.files_left_out,
        }
        self._send({"type": "answered", "details": {name: value for name, value in details.items() if value}})

    def forgotten(self, item: Item) -> None:
        self.messages_left_out += len(as_messages([item]))

    def failed(self, error: TriptychError) -> None:
        self._send(failure(error))

    def fell_silent(self, item_id: str, start: float, end: float) -> None: ...

    def added(self, item: Item) -> None: ...
