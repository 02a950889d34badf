"""One feed's taps during a step. Such a step gets no CUDA graph, so that the graphs hold nothing for them."""

import torch

from triptych.engine.runner import Feed
from triptych.models.hardware import upload


class DeviceTaps:
    def __init__(self, feed: Feed, first_row: int, hidden: int, device: torch.device) -> None:
        assert feed.taps
        end = first_row + len(feed.tokens)
        self._rows, self._logit_rows = slice(first_row, end), slice(end - feed.logit_rows, end)
        self._read = feed.taps.read
        self._vectors = {layer: upload(vector, device) for layer, vector in feed.taps.add.items()}
        self.layers = {*self._read, *self._vectors}
        self.states = (
            torch.empty(feed.logit_rows, len(self._read), hidden, device=device, dtype=torch.float32)
            if self._read
            else None
        )

    def apply(self, layer: int, stream: torch.Tensor) -> None:
        if layer in self._vectors:
            stream[self._rows] += self._vectors[layer]
        for at, read in enumerate(self._read):
            if read == layer and self.states is not None:
                self.states[:, at] = stream[self._logit_rows]
