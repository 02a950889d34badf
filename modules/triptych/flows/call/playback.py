"""How much of a spoken answer has been heard."""

import re
from dataclasses import dataclass

from triptych.media.sound_files import SPEECH_RATE
from triptych.speech.sentences import CHARACTERS_A_SECOND
from triptych.types import AudioDelta


@dataclass
class Mark:
    span: tuple[int, int]  # of the text
    start: float  # seconds into the sound
    end: float


class Playback:
    """Sound is sent faster than it plays, so this keeps the clock of a player that starts each piece when it can."""

    def __init__(self, free_at: float) -> None:
        self.text = ""  # as it was written, heard or not
        self.seconds = 0.0
        self.ends_at = free_at
        self.is_settled = False  # the caller has said how much it played
        self._marks: list[Mark] = []

    @property
    def span(self) -> tuple[int, int]:
        """Of the sentence that the newest sound belongs to. For a model that does not say, all that it has voiced."""
        return self._marks[-1].span if self._marks else (0, len(self.heard(self.seconds)))

    def add(self, sound: AudioDelta, now: float) -> None:
        start, seconds = self.seconds, len(sound.pcm) / 2 / SPEECH_RATE
        self.seconds, self.ends_at = start + seconds, max(self.ends_at, now) + seconds
        if self._marks and self._marks[-1].span == sound.span:
            self._marks[-1].end = self.seconds
        elif sound.span:
            self._marks.append(Mark(sound.span, start, self.seconds))

    def played(self, now: float) -> float:
        return max(0.0, self.seconds - max(0.0, self.ends_at - now))

    def heard(self, seconds: float) -> str:
        """The words that were said whole by then. Within a sentence, they are taken to come evenly."""
        reach = 0.0 if self._marks else seconds * CHARACTERS_A_SECOND
        for mark in (mark for mark in self._marks if mark.start < seconds):
            (first, last), into = mark.span, min(seconds, mark.end) - mark.start
            # Not by the share alone, since the rest of the sentence's sound may not have been made.
            reach = first + min((last - first) * (into / (mark.end - mark.start)), 3 * CHARACTERS_A_SECOND * into)
        cut = round(reach)
        is_whole = not self.text[cut : cut + 1].isalnum() or not self.text[:cut][-1:].isascii()
        return (self.text[:cut] if is_whole else re.sub(r"\w+$", "", self.text[:cut])).rstrip()
