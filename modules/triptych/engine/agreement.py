"""Quick checks at load that a faster way of running a model gives the same logits."""

import numpy as np
import torch
from transformers import PreTrainedModel

from triptych.engine.runner import Feed, Runner, State
from triptych.types import Prompt

PROBE_LENGTH = 8
# Relative error that rounding explains. A wrong architecture is off by tens of percent.
TOLERANCE = {torch.float32: 0.003, torch.float16: 0.02, torch.bfloat16: 0.1, torch.int8: 0.15}


def probe_tokens(model: PreTrainedModel) -> np.ndarray:
    """Ids from low in the vocabulary, where tokens are ordinary and well trained."""
    top = min(2000, model.config.get_text_config().vocab_size // 2)
    return np.random.default_rng(0).integers(top // 4, top, PROBE_LENGTH)


def read(runner: Runner, pieces: list[tuple[State, np.ndarray]]) -> torch.Tensor:
    """Feed tokens to states in one step, and return the logits of them all."""
    for state, tokens in pieces:
        state.reserve(state.length + len(tokens))
    return runner.forward([Feed(state, tokens, len(tokens), Prompt(())) for state, tokens in pieces]).clone()


def agrees(logits: torch.Tensor, expected: torch.Tensor, precision: torch.dtype) -> bool:
    logits, expected = (each - each.mean(-1, keepdim=True) for each in (logits, expected))
    return bool((logits - expected).norm() <= TOLERANCE[precision] * expected.norm())
