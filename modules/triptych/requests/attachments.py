"""The pictures and recordings in messages. They are fetched and opened only once the whole body is known to be good."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

from triptych.media import audio, fetch, images
from triptych.requests.refusals import blaming, refuse
from triptych.settings import Limits
from triptych.streams.stream import Stream
from triptych.types import Detail, Picture, Recording

AskedDetail = Literal["auto", "low", "high", "original"]
DETAILS: Mapping[AskedDetail, Detail] = {"auto": "auto", "low": "low", "high": "high", "original": "high"}


class AttachedPicture(NamedTuple):
    field: str  # of its part, for errors to name; empty where the part is only the picture
    source: Any  # a URL, or something other than text that only a Python caller can pass
    detail: AskedDetail = "auto"


class AttachedRecording(NamedTuple):
    field: str
    encoded: str  # base64, or a data URL


# A checked part is cut down to this at once: a body can hold half a million, and a pydantic model is ten times larger.
Part = str | AttachedPicture | AttachedRecording


class AttachmentReader:
    """Opens the attachments of one request, holding them all together to the limits."""

    def __init__(self, limits: Limits, stream: Stream) -> None:
        self._stream = stream
        self._limits = limits
        self._pictures = self._recordings = 0
        self._fetch_allowance = int(limits.max_json_mb * 1e6)
        self._audio_allowance = limits.max_audio_seconds

    def open(self, parts: str | Iterable[Part], path: str) -> tuple[str | Picture | Recording, ...]:
        """`path` is where the array of parts lies in its request."""
        if isinstance(parts, str):
            return (parts,)
        return tuple(
            part if isinstance(part, str) else self._open(part, f"{path}[{at}].{part.field}".removesuffix("."))
            for at, part in enumerate(parts)
        )

    def _open(self, part: AttachedPicture | AttachedRecording, param: str) -> Picture | Recording:
        with blaming(param):
            return self._picture(part, param) if isinstance(part, AttachedPicture) else self._recording(part, param)

    def _picture(self, part: AttachedPicture, param: str) -> Picture:
        self._pictures += 1
        if self._pictures > self._limits.max_images:
            refuse(param, f"is over the limit of {self._limits.max_images} images in a request")
        source = part.source
        if isinstance(source, str):
            source = fetch.read_url(source, self._fetch_allowance, self._count_fetched)
        return images.as_picture(source, self._limits.max_image_pixels, DETAILS[part.detail])

    def _recording(self, part: AttachedRecording, param: str) -> Recording:
        self._recordings += 1
        if self._recordings > self._limits.max_messages:
            refuse(param, f"is over the limit of {self._limits.max_messages} recordings in a request")
        encoded = part.encoded.partition(",")[2] if part.encoded.startswith("data:") else part.encoded
        recording = audio.as_recording(fetch.decode_base64(encoded), self._audio_allowance)
        self._audio_allowance -= recording.seconds
        return recording

    def _count_fetched(self, nbytes: int) -> None:
        self._fetch_allowance -= nbytes
        self._stream.footprint.hold(nbytes)
