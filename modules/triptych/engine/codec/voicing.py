"""One utterance that a model writes as codec tokens, and the batch in which all of them go on."""

import logging
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
import torch

from triptych.engine.sampling.draw import NO_TOKEN, Draw, Rules
from triptych.engine.sampling.sampler import sample
from triptych.errors import GenerationError

logger = logging.getLogger(__name__)

MOST_VOICINGS = 16


@dataclass(eq=False)
class Voicing:
    """Its callbacks run on the thread that owns the model."""

    play: Callable[[np.ndarray], None]  # floats at 24 kHz
    end: Callable[[Exception | None], None]
    is_wanted: Callable[[], bool]

    def __post_init__(self) -> None:
        self.is_written = False


VoicingT = TypeVar("VoicingT", bound=Voicing)


class CodecBatch(ABC, Generic[VoicingT]):
    """Any thread may `add`."""

    def __init__(self) -> None:
        self._arriving: deque[VoicingT] = deque()
        self._running: list[VoicingT] = []

    def add(self, voicing: VoicingT) -> None:
        self._arriving.append(voicing)

    @property
    def busy(self) -> bool:
        return bool(self._arriving or self._running)

    @torch.inference_mode()
    def step(self) -> None:
        """A frame more for each, and whatever sound that completes."""
        self._running = [each for each in self._running if each.is_wanted()]
        while self._arriving and len(self._running) < MOST_VOICINGS:
            self._running += [voicing] if (voicing := self._arriving.popleft()).is_wanted() else []
        for voicing in list(self._running):
            self._guarded([voicing], lambda alone: self._begin(alone[0]))
        if ready := list(filter(self._is_ready, self._running)):
            self._guarded(ready, self._write)  # a frame holds nothing of a request's own, so its fault is everyone's
        for voicing in list(self._running):
            self._guarded([voicing], lambda alone: self._sound(alone[0]))
            if voicing.is_written and voicing in self._running:
                self._running.remove(voicing)
                voicing.end(None)

    def fail_all(self, error: Exception) -> None:
        ended, self._running = [*self._running, *self._arriving], []
        self._arriving.clear()
        for voicing in ended:
            voicing.end(error)

    @abstractmethod
    def _begin(self, voicing: VoicingT) -> None:
        """Read its prompt, if that is there and has not been read."""

    @abstractmethod
    def _is_ready(self, voicing: VoicingT) -> bool: ...

    @abstractmethod
    def _write(self, voicings: list[VoicingT]) -> None: ...

    @abstractmethod
    def _sound(self, voicing: VoicingT) -> None:
        """Play its new frames, if there are enough or no more will come."""

    def _guarded(self, voicings: list[VoicingT], work: Callable[[list[VoicingT]], None]) -> None:
        try:
            work(voicings)
        except Exception as error:
            logger.exception("Speech failed.")
            for voicing in voicings:
                self._running.remove(voicing)
                voicing.end(error)


def draw_codes(logits: torch.Tensor, draws: list[tuple[Rules, list[int], int]]) -> list[int]:
    """For each row: its rules, the codes before, and a number that sets it apart from other draws after as many."""
    picks = sample(logits.float(), [Draw(rules, np.array(before, np.int64), apart) for rules, before, apart in draws])
    if any(pick.token == NO_TOKEN for pick in picks):
        raise GenerationError("No code can follow: the model's output is not a number.")
    return [pick.token for pick in picks]
