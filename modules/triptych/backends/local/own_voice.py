"""An answer that the model speaks itself. All of this runs on the engine's thread."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from triptych.backends.local.choices import ChoiceWriter, Tally
from triptych.engine.codec.talker import TalkerVoicing
from triptych.engine.sampling.draw import Pick
from triptych.errors import TriptychError
from triptych.media.sound_files import SPEECH_RATE, to_speech_rate
from triptych.types import AudioDelta, Finished, FinishReason, Prompt


@dataclass
class SpokenTally(Tally):
    """The answer ends once both its text and its sound have."""

    ending: Finished | None = None
    is_silent: bool = False

    def close_choice(self, event: Finished) -> None:
        self.ending = event
        if self.is_silent:
            super().close_choice(event)

    def play(self, samples: np.ndarray) -> None:
        self.stream.put(AudioDelta(to_speech_rate(samples, SPEECH_RATE)))

    def end_sound(self, error: Exception | None) -> None:
        self.is_silent = True
        if error:
            self.stream.fail(error)
        elif self.ending:
            self.close_choice(self.ending)

    def voicing(self, prompt: Prompt, speaker: str, seed: int | None) -> TalkerVoicing:
        return TalkerVoicing(self.play, self.end_sound, lambda: not self.stream.ended, prompt, speaker, seed)


@dataclass
class SpokenWriter:
    """Tells the talker where the words end: with the answer, or where a tool call opens."""

    writer: ChoiceWriter
    voicing: TalkerVoicing
    markers: Collection[int]
    tokens: int = 0

    def on_prompt(self, cached_tokens: int, scores: list[Pick]) -> None:
        self.writer.on_prompt(cached_tokens, scores)

    def on_token(self, index: int, pick: Pick) -> bool:
        if pick.token in self.markers:
            self._end_words(self.tokens)
        self.tokens += 1
        return self.writer.on_token(index, pick)

    def on_finish(self, index: int, reason: FinishReason) -> None:
        self._end_words(self.tokens - 1)  # the thinker never reads its last token
        self.writer.on_finish(index, reason)

    def on_error(self, error: TriptychError) -> None:
        self.writer.on_error(error)

    def _end_words(self, count: int) -> None:
        if self.voicing.tokens_to_say is None:
            self.voicing.tokens_to_say = max(0, count)
