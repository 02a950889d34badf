"""What a request's options do to one row of logits before a token is drawn."""

from collections.abc import Callable
from typing import Any

import numpy as np

from triptych.engine.sampling.draw import Draw

# A numpy array on the host, or a torch tensor on a GPU: the indexing used here is common to both.
Row = Any


def adjust(row: Row, draw: Draw, place: Callable[[np.ndarray], Row]) -> None:
    """Change `row` in place. `place` moves an array to where the row is."""
    sampling, tokens = draw.sampling, draw.tokens
    generated = tokens[draw.rules.prompt_length :]

    if sampling.repetition_penalty != 1:
        seen = place(np.unique(tokens[-sampling.repetition_window :]))
        values = row[seen]
        row[seen] = values.clip(max=0) * sampling.repetition_penalty + values.clip(min=0) / sampling.repetition_penalty
    if (sampling.presence_penalty or sampling.frequency_penalty) and len(generated):
        repeated, counts = np.unique(generated, return_counts=True)
        penalty = counts * sampling.frequency_penalty + sampling.presence_penalty
        row[place(repeated)] -= place(penalty.astype(np.float32))
    if sampling.logit_bias or sampling.suppress_tokens:
        biased, amounts = draw.rules.biases
        row[place(biased)] += place(amounts)

    banned = _ngram_endings(tokens, sampling.no_repeat_ngram_size)
    allowed = draw.constraint.allowed() if draw.constraint else None
    if draw.dictated is not None and (allowed is None or allowed[draw.dictated]):
        row[:] = -np.inf
        row[draw.dictated] = 0
        return
    # A grammar that is complete can only end, however short it came out.
    if len(generated) < sampling.min_tokens and (
        allowed is None or np.delete(allowed, [*sampling.stop_token_ids]).any()
    ):
        banned += sampling.stop_token_ids
    if banned:
        row[place(np.array(banned, np.int64))] = -np.inf
    if allowed is not None:
        row += place(np.where(allowed, np.float32(0), np.float32(-np.inf)))


def _ngram_endings(tokens: np.ndarray, size: int) -> list[int]:
    """The tokens that would repeat a run of `size` tokens."""
    if not 0 < size <= len(tokens):
        return []
    runs = np.lib.stride_tricks.sliding_window_view(tokens, size)
    return runs[(runs[:, :-1] == tokens[len(tokens) - size + 1 :]).all(axis=1), -1].tolist()
