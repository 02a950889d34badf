"""Reading and changing the residual stream between layers, for one sequence of a batch."""

import hashlib
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from triptych.errors import InvalidRequestError


class Taps:
    """Layers count from 0. A layer's output is read after its vector is added, and before the final norm."""

    def __init__(self, read: Iterable[int] = (), add: Mapping[int, ArrayLike] | None = None) -> None:
        """It reads at the tokens that get logits, and adds at every token."""
        self.read = tuple(read)
        self.add = {layer: np.asarray(vector, np.float32).copy() for layer, vector in sorted((add or {}).items())}

    @property
    def digest(self) -> bytes | None:
        """Of what it changes in the KV cache. Reading changes nothing."""
        if not self.add:
            return None
        return hashlib.sha256(b"".join(b"%d " % at + vector.tobytes() for at, vector in self.add.items())).digest()

    def check(self, layers: int, hidden: int) -> None:
        for layer in (*self.read, *self.add):
            if not 0 <= layer < layers:
                raise InvalidRequestError(f"There is no layer {layer}: the model has layers 0 to {layers - 1}.")
        for layer, vector in self.add.items():
            if vector.shape != (hidden,):
                raise InvalidRequestError(f"The vector for layer {layer} has shape {vector.shape}, not ({hidden},).")
            if not np.isfinite(vector).all():
                raise InvalidRequestError(f"The vector for layer {layer} holds values that are not finite.")
