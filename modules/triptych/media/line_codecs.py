"""Sound with no file around it, as a live call sends it: PCM at 24 kHz, or a telephone's G.711."""

import io
from typing import Literal

import numpy as np
import soundfile
import soxr

from triptych.media.audio import SAMPLE_RATE
from triptych.media.sound_files import SPEECH_RATE, written

Coding = Literal["PCM_16", "ULAW", "ALAW"]
RATES: dict[Coding, int] = {"PCM_16": SPEECH_RATE, "ULAW": 8000, "ALAW": 8000}


def bytes_a_second(coding: Coding) -> int:
    return RATES[coding] * (2 if coding == "PCM_16" else 1)


class LineDecoder:
    """To float samples at `SAMPLE_RATE`."""

    def __init__(self, coding: Coding) -> None:
        self.coding, self._odd_byte = coding, b""
        # A better quality holds back over a tenth of a second.
        self._resampler = soxr.ResampleStream(RATES[coding], SAMPLE_RATE, 1, quality="LQ")

    def add(self, data: bytes, last: bool = False) -> np.ndarray:
        """After the `last`, it starts anew."""
        data = self._odd_byte + data
        whole = len(data) - len(data) % 2 * (self.coding == "PCM_16")
        data, self._odd_byte = data[:whole], b"" if last else data[whole:]
        layout = {"samplerate": RATES[self.coding], "channels": 1, "subtype": self.coding, "endian": "LITTLE"}
        samples, _ = soundfile.read(io.BytesIO(data), dtype="float32", format="RAW", **layout)
        resampled = self._resampler.resample_chunk(samples, last)
        if last:
            self._resampler.clear()
        return resampled


class LineEncoder:
    """From speech."""

    def __init__(self, coding: Coding) -> None:
        self.coding = coding
        self._resampler = soxr.ResampleStream(SPEECH_RATE, RATES[coding], 1, "int16")

    def add(self, pcm: bytes, last: bool = False) -> bytes:
        if self.coding == "PCM_16":
            return pcm
        return written(self._resampler.resample_chunk(np.frombuffer(pcm, "<i2"), last), 8000, "RAW", self.coding)
