"""Takes mains hum, wind and the thumps of handling out of a microphone's sound."""

import numpy as np

from triptych.media.audio import SAMPLE_RATE

LOWEST_HERTZ = 100


class RumbleFilter:
    def __init__(self) -> None:
        from scipy import signal

        self._apply = signal.sosfilt
        self._sections = signal.butter(6, LOWEST_HERTZ, "highpass", fs=SAMPLE_RATE, output="sos")
        self._state = np.zeros((len(self._sections), 2))

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        filtered, self._state = self._apply(self._sections, samples, zi=self._state)
        return filtered.astype(np.float32)
