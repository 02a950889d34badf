"""Finds the turns in a call's incoming sound."""

import asyncio
import functools
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from triptych.errors import InvalidRequestError, TooLargeError
from triptych.flows.call.call_options import TurnRules
from triptych.flows.call.utterance import Recognition, Utterance
from triptych.media.audio import SAMPLE_RATE
from triptych.speech import turn_ending
from triptych.speech.windows import CONTEXT, FRAME, Memory, SpeechDetector
from triptych.types import Recording

FRAME_SECONDS = FRAME / SAMPLE_RATE
ONSET_FRAMES, PAUSE_FRAMES = 2, 2
FADING = 0.7  # of the threshold, which is enough for speech that has begun
KEPT_SILENCE = 2.0  # seconds
DRAFT_EVERY = 2.0
LONGEST_TURN = 600.0
SHORTEST_TURN = 0.1
WAIT_FOR_A_VERDICT = 2.0

shared_detector = functools.cache(SpeechDetector)


class TurnTaker(Protocol):
    def on_speech(self, item_id: str, start: float) -> None: ...

    def on_pause(self, heard: asyncio.Task[Recording] | None) -> None:
        """The turn may be over. With None, it was not."""

    def on_turn(self, utterance: Utterance, heard: asyncio.Task[Recording], end: float) -> None: ...


@dataclass
class Pause:
    heard: asyncio.Task[Recording]
    verdict: asyncio.Task[bool] | None = None
    waited: bool = False


class TurnDetector:
    def __init__(self, recognition: Recognition, taker: TurnTaker, longest_turn: float) -> None:
        self.rules: TurnRules | None = None
        self.position = 0.0  # seconds
        self.is_in_turn = False
        self._recognition, self._taker, self._longest = recognition, taker, min(longest_turn, LONGEST_TURN)
        self._utterance = Utterance(recognition)
        self._unframed = np.zeros(0, np.float32)
        self._context = np.zeros(CONTEXT, np.float32)
        self._memory: Memory | None = None
        self._voiced = self._quiet = 0  # frames in a row
        self._drafted_at = 0.0
        self._pause: Pause | None = None

    def check_room(self, seconds: float) -> None:
        if not self.rules and self._utterance.seconds + seconds > self._longest:
            raise TooLargeError(f"A turn may have {self._longest:g} seconds of sound. Commit or clear it first.")

    async def hear(self, samples: np.ndarray, is_latest: bool) -> None:
        """Nothing is begun ahead of time for sound that has more behind it already."""
        samples = np.concatenate([self._unframed, samples])
        whole = len(samples) // FRAME * FRAME if self.rules else len(samples)
        samples, self._unframed = samples[:whole], samples[whole:]
        if not (rules := self.rules):
            self._add(samples)
        elif whole:
            framed = np.concatenate([self._context, samples])
            probabilities, self._memory = shared_detector().go_on(framed, self._memory)
            self._context = framed[-CONTEXT:]
            for frame, probability in zip(samples.reshape(-1, FRAME), probabilities.tolist(), strict=True):
                self._add(frame)
                await self._follow(probability, rules)
            if is_latest:
                self._get_ahead()
        if is_latest and (self.is_in_turn or not rules) and self.position - self._drafted_at >= DRAFT_EVERY:
            self._drafted_at = self.position
            if not self._pause:
                self._utterance.listen_ahead()

    def commit(self) -> tuple[Utterance, asyncio.Task[Recording]]:
        self._add(self._unframed)
        self._unframed = self._unframed[:0]
        if (seconds := self._utterance.seconds) < SHORTEST_TURN - 1e-3:
            message = f"There are {1000 * seconds:.0f} ms of sound to commit, and at least 100 are needed."
            raise InvalidRequestError(message, code="input_audio_buffer_commit_empty")
        return self._end_turn()

    def clear(self) -> None:
        self._resume()
        self._utterance.abandon()
        self.position += len(self._unframed) / SAMPLE_RATE
        self._unframed = self._unframed[:0]
        self._start_over()

    def change_mode(self) -> None:
        """Rules have come or gone. The sound so far stays, and nothing that was begun on it does."""
        self._resume()
        self._utterance.abandon()
        samples = self._utterance.last(self._utterance.seconds)
        self._start_over()
        self._utterance.add(samples)

    def _add(self, samples: np.ndarray) -> None:
        self._utterance.add(samples)
        self.position += len(samples) / SAMPLE_RATE

    async def _follow(self, probability: float, rules: TurnRules) -> None:
        is_voiced = probability >= rules.threshold * (FADING if self.is_in_turn and not self._quiet else 1)
        self._voiced, self._quiet = (self._voiced + 1, 0) if is_voiced else (0, self._quiet + 1)
        if not self.is_in_turn:
            self.is_in_turn = self._voiced >= ONSET_FRAMES
            self._utterance.keep_last(rules.lead + (ONSET_FRAMES * FRAME_SECONDS if self.is_in_turn else KEPT_SILENCE))
            if self.is_in_turn:
                self._drafted_at = self.position
                self._taker.on_speech(self._utterance.id, max(0.0, self.position - self._utterance.seconds))
            return
        if is_voiced:
            self._resume()
        silence = (self._quiet + 0.5) * FRAME_SECONDS if self._quiet else -1  # it began within the last voiced frame
        is_over = silence >= rules.silence and (silence >= rules.patience or await self._seems_finished())
        if is_over or self._utterance.seconds >= self._longest:
            self._taker.on_turn(*self._end_turn(), self.position)

    def _get_ahead(self) -> None:
        if self.is_in_turn and self._quiet >= PAUSE_FRAMES and not self._pause:
            self._pause = Pause(self._utterance.recognise())
            self._taker.on_pause(self._pause.heard)

    def _resume(self) -> None:
        if pause := self._pause:
            self._pause, self._drafted_at = None, self.position
            for task in filter(None, (pause.heard, pause.verdict)):
                task.cancel()
            self._taker.on_pause(None)

    async def _seems_finished(self) -> bool:
        """The sound behind it waits, so that the turns are the same however fast it is sent."""
        self._get_ahead()
        if not (pause := self._pause):
            return False
        pause.verdict = pause.verdict or self._recognition.errands.spawn(self._judge(pause.heard))
        if not pause.waited:
            pause.waited = True
            await asyncio.wait([pause.verdict], timeout=WAIT_FOR_A_VERDICT)
        return pause.verdict.done() and bool(pause.verdict.exception() or pause.verdict.result())

    async def _judge(self, heard: asyncio.Task[Recording]) -> bool:
        samples = self._utterance.last(turn_ending.SECONDS_HEARD)

        def sounds_finished() -> bool:
            listener = turn_ending.load_listener()
            return not listener or listener(samples)

        if not await asyncio.to_thread(sounds_finished):
            return False
        return turn_ending.reads_as_finished((await asyncio.shield(heard)).words or "")

    def _end_turn(self) -> tuple[Utterance, asyncio.Task[Recording]]:
        ended = self._utterance, self._pause.heard if self._pause else self._utterance.recognise()
        self._start_over()
        return ended

    def _start_over(self) -> None:
        self._utterance, self._pause, self.is_in_turn = Utterance(self._recognition), None, False
        self._voiced = self._quiet = 0
        self._drafted_at = self.position
