"""Recordings, videos and scans in a chat, as what a model reads: words, and single pictures."""

import hashlib
import threading
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta

from cachetools import LRUCache

from triptych.errors import InvalidRequestError
from triptych.media import images, video
from triptych.streams.answer import whole
from triptych.streams.stream import Stream
from triptych.types import ChatRequest, MessagePart, Picture, Recording, TranscriptionRequest, Video

MOST_FRAMES = 32  # of a video, which otherwise gives one a second
KEPT_BYTES = 64 << 20
Parts = tuple[MessagePart, ...]


class Unpacker:
    """Caches what it made for each caller, since a chat sends its past turns again."""

    def __init__(self, transcribe: Callable[[TranscriptionRequest, Stream], None], max_images: int) -> None:
        self._transcribe, self._max_images = transcribe, max_images
        self._made: LRUCache[tuple[str, bytes, int], Parts] = LRUCache(KEPT_BYTES, _size_of)
        self._lock = threading.Lock()

    def unpack(self, request: ChatRequest, stream: Stream, hears: bool) -> ChatRequest:
        """A model that `hears` gets the user's recordings as they are."""
        request = with_parts(request, lambda part: tuple(images.pages(part)) if isinstance(part, Picture) else (part,))
        if (pages := len(request.parts_of(Picture))) > self._max_images:
            message = f"The pictures have {pages} pages; the limit is {self._max_images} images."
            raise InvalidRequestError(message, param="messages")
        kept = {id(part) for each in request.messages if hears and each.role == "user" for part in each.recordings}
        videos = len(request.parts_of(Video))
        frames = min(MOST_FRAMES, (self._max_images - len(request.parts_of(Picture))) // max(1, videos))
        if videos and frames < 1:
            message = f"The pictures leave no room for a video's frames; the limit is {self._max_images} images."
            raise InvalidRequestError(message, param="messages")

        def parts_for(part: MessagePart) -> Parts:
            if isinstance(part, Recording) and not (id(part) in kept and part.data):
                if part.words is not None:
                    return (part.words,)
                return self._once(stream, part.data, 0, lambda: (self._words(part, stream),))
            if isinstance(part, Video):
                count = min(frames, max(2, round(part.seconds)))
                return self._once(stream, part.data, count, lambda: _as_frames(part, count, stream))
            return (part,)

        return with_parts(request, parts_for)

    def _once(self, stream: Stream, data: bytes, frames: int, make: Callable[[], Parts]) -> Parts:
        key = stream.caller.salt, hashlib.sha256(data).digest(), frames
        with self._lock:
            parts = self._made.get(key)
        if parts is None:
            parts = make()
            with self._lock:
                self._made[key] = parts
        return parts

    def _words(self, recording: Recording, stream: Stream) -> str:
        heard = stream.child()
        self._transcribe(TranscriptionRequest(recording), heard)
        answer = whole(heard)
        stream.require_open()
        return answer.transcript


def with_parts(request: ChatRequest, parts_for: Callable[[MessagePart], Parts]) -> ChatRequest:
    messages = (
        replace(message, parts=tuple(new for part in message.parts for new in parts_for(part)))
        for message in request.messages
    )
    return replace(request, messages=tuple(messages))


def _as_frames(clip: Video, count: int, stream: Stream) -> Parts:
    """In the layout that SmolVLM2 was trained on, which is plain enough for any model that sees."""
    stream.progress = lambda: "Reading the video"
    frames = video.sample_frames(clip, count, stream.require_open)
    length = timedelta(seconds=int(clip.seconds + 0.01))
    parts: list[MessagePart] = [
        f"You are provided the following series of {len(frames)} frames from a {length} [H:MM:SS] video."
    ]
    for seconds, picture in frames:
        parts += [f"\nFrame from {int(seconds // 60):02}:{int(seconds % 60):02}:", picture]
    return (*parts, "\n")


def _size_of(parts: Parts) -> int:
    return 1000 + sum(len(part if isinstance(part, str) else part.data) for part in parts)
