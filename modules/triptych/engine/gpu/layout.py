"""What each layer remembers of a sequence. Layers that remember alike make one store, and share a table of pages."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import torch

from triptych.engine.families.description import Attention, Convolution, Decoder, DeltaRule
from triptych.engine.gpu.kernels.paging import PAGE


class Kind(NamedTuple):
    shape: tuple[int, ...]  # of one layer's page
    dtype: torch.dtype
    window: int = 0
    recurrent: bool = False  # one page holds the whole sequence

    def pages_for(self, length: int) -> int:
        return 1 if self.recurrent else -(-length // PAGE)

    def first_needed(self, length: int) -> int:
        """The first page that the token after `length` reads."""
        return max(0, length + 1 - self.window) // PAGE if self.window else 0


class Layout:
    def __init__(self, decoder: Decoder, shapes: Mapping[str, tuple], dtype: torch.dtype, context: int) -> None:
        self.layers: Counter[Kind] = Counter()
        self.places: list[tuple[int, int]] = []  # each layer's store, and its place in that
        for mixer in (layer.mixer.body for layer in decoder.layers):
            if isinstance(mixer, Attention) and mixer.keys_from is not None:
                self.places.append(self.places[mixer.keys_from])
                continue
            if isinstance(mixer, Attention):
                window = mixer.window if mixer.window and mixer.window < context else 0
                kind = Kind((2, mixer.kv_heads, PAGE, mixer.head_dim), dtype, window)
            else:
                assert isinstance(mixer, Convolution | DeltaRule)
                channels, _, taps = shapes[f"{mixer.kernel}.weight"]
                state = mixer.value_heads * mixer.key_dim * mixer.value_dim if isinstance(mixer, DeltaRule) else 0
                kind = Kind(((taps - 1) * channels + state,), torch.float32, recurrent=True)
            self.layers[kind] += 1
            self.places.append((list(self.layers).index(kind), self.layers[kind] - 1))
        self.kinds = list(self.layers)

    def page_bytes(self, kind: Kind) -> int:
        return self.layers[kind] * math.prod(kind.shape) * kind.dtype.itemsize
