"""Comparing the logits that two ways of running a model give."""

import numpy as np
import torch
from transformers import PreTrainedConfig

from triptych.engine.kv.cache import State
from triptych.engine.runner import Feed, Runner
from triptych.types import Prompt

# Relative error that rounding explains, by the type of the activations. A wrong architecture is off by tens of percent.
TOLERANCE = {torch.float32: 0.003, torch.float16: 0.02, torch.bfloat16: 0.1, torch.int16: 0.03}


def probe_tokens(config: PreTrainedConfig, count: int) -> np.ndarray:
    """Ids from low in the vocabulary, where tokens are ordinary and well trained."""
    top = min(2000, config.get_text_config().vocab_size // 2)
    return np.random.default_rng(0).integers(top // 4, top, count)


def read(runner: Runner, pieces: list[tuple[State, np.ndarray]]) -> torch.Tensor:
    """Feed tokens to states in one step, and return the logits of them all."""
    for state, tokens in pieces:
        runner.cache.reserve(state, state.length + len(tokens))
    return runner.forward([Feed(state, tokens, len(tokens), Prompt(())) for state, tokens in pieces]).clone()


def relative_errors(logits: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
    logits, expected = (each - each.mean(-1, keepdim=True) for each in (logits, expected))
    return (logits - expected).norm(dim=-1) / expected.norm(dim=-1)


def agrees(logits: torch.Tensor, expected: torch.Tensor, precision: torch.dtype) -> bool:
    return bool(relative_errors(logits, expected).square().mean().sqrt() <= TOLERANCE[precision])
