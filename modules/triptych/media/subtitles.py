"""Transcripts as SubRip and WebVTT."""

import html
from collections.abc import Iterable

from triptych.types import Segment


def srt(segments: Iterable[Segment]) -> str:
    # SubRip has no escapes, so what players would read as a tag or a time line is changed instead.
    cues = (_cue(each, ",", each.text.replace("<", "\u2039").replace(">", "\u203a")) for each in segments)
    return "".join(f"{number}\n{cue}" for number, cue in enumerate(cues, start=1))


def vtt(segments: Iterable[Segment]) -> str:
    return "WEBVTT\n\n" + "".join(_cue(each, ".", html.escape(each.text, quote=False)) for each in segments)


def clock(seconds: float, separator: str = ".") -> str:
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{separator}{milliseconds:03}"


def _cue(segment: Segment, separator: str, text: str) -> str:
    return f"{clock(segment.start, separator)} --> {clock(segment.end, separator)}\n{' '.join(text.split())}\n\n"
