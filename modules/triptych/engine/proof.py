"""The check that a fast runner passes before it serves: its logits are those of the model's own forward pass.

A prompt long enough to pass a window or a change of rotary scale would take minutes. So the check narrows the window,
for both sides, and spreads a few tokens' positions over the whole context.
"""

import copy
import hashlib
import inspect
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from transformers import PreTrainedConfig
from transformers.modeling_outputs import BaseModelOutputWithPooling

from triptych.engine.agreement import probe_tokens, relative_errors
from triptych.engine.families.description import UnsupportedError
from triptych.engine.graph.ops import AddMedia, Graph, MixExperts
from triptych.engine.reference import Reference
from triptych.engine.runner import Feed
from triptych.engine.source_digest import digest_of_code
from triptych.engine.spans import SpanEncoder
from triptych.types import MediaSpan, Prompt

NARROW_WINDOW = 5
FEEDS = (7, 5, 1, 1, 1, 1)  # a prompt, a later chunk, and decoding
PICTURE = slice(2, 6)
# Rounding can send a token to another expert, which moves the tokens after it too. A fault shows on every prompt.
PROMPTS_WITH_EXPERTS = 4


def narrowed(config: PreTrainedConfig, context: int) -> PreTrainedConfig:
    config = copy.deepcopy(config)
    if (getattr(config.get_text_config(), "sliding_window", None) or context) < context:
        config.get_text_config().sliding_window = NARROW_WINDOW
    return config


def proof_digest(config: PreTrainedConfig, *conditions: object) -> bytes:
    """Of all but the weights that decides a proof's outcome, this engine's code included."""
    versions = transformers.__version__, digest_of_code(Path(__file__).parent)
    return hashlib.sha256(repr((config.to_json_string(use_diff=False), versions, conditions)).encode()).digest()


@torch.inference_mode()
def prove(runner: Any, graph: Graph, reference: Reference, tolerance: float) -> None:
    """`runner` and `reference` are made from one narrowed config."""
    longest = reference.model.config.get_text_config().max_position_embeddings
    own_spans, prompts = runner.spans, PROMPTS_WITH_EXPERTS if graph.all(MixExperts) else 1
    try:
        for reach in {min(longest, runner.rope_switch), longest}:
            agreed = np.zeros(3, bool)  # on the prompt, on the later chunk, and in decoding
            for attempt in range(prompts):
                runner.spans = probe = _Probe(graph, reference, reach, attempt)
                errors = relative_errors(probe.read_by(runner, reach > runner.rope_switch), probe.expected())
                # Medians, since the first token is an attention sink, and any one may meet other experts.
                parts = errors.tensor_split([FEEDS[0], sum(FEEDS[:2])])
                agreed |= [bool(part.median() <= tolerance) for part in parts]
                if agreed.all():
                    break
            else:
                raise UnsupportedError("its logits differ from those of the model's own forward pass")
    finally:
        runner.spans = own_spans


class _Features(tuple):
    """Some models take a picture's features as one tensor, and others as a tuple of them."""

    def to(self, *arguments: Any) -> torch.Tensor:
        return torch.cat(self).to(*arguments)


class _Probe(SpanEncoder):
    """A made-up prompt, which gives the runner the same positions and picture that the reference gets."""

    def __init__(self, graph: Graph, reference: Reference, reach: int, attempt: int) -> None:
        super().__init__()
        self._reference, config, random = reference, reference.model.config, np.random.default_rng(0)
        self._tokens = probe_tokens(config, (attempt + 1) * sum(FEEDS))[-sum(FEEDS) :]
        rising, far = np.geomspace(1, reach / 2, FEEDS[0]), np.linspace(0.6, 0.9, FEEDS[1]) * reach
        last = np.arange(reach - sum(FEEDS[2:]), reach)
        self._positions = np.tile(np.concatenate([rising - 1, far, last]).astype(np.int64), (3, 1))
        if any(rope.axes for rope in graph.ropes):
            self._positions[1:] = random.permuted(self._positions[1:], axis=1)
        self._picture: list[torch.Tensor] = []
        if hasattr(config, "vision_config") and hasattr(config, "image_token_id"):
            like = reference.embed(self._tokens[PICTURE])
            self._picture = [like.roll(layer + 1, 0) for layer in range(1 + len(graph.all(AddMedia)))]
            self._tokens[PICTURE] = config.image_token_id

    def features(self, feed: Feed) -> tuple[np.ndarray, list[torch.Tensor]]:
        return np.arange(PICTURE.start, PICTURE.stop), self._picture

    def may_move(self, feed: Feed) -> bool:
        return True

    def positions(self, feed: Feed) -> np.ndarray:
        return self._positions[:, feed.state.length :][:, : len(feed.tokens)]

    def read_by(self, runner: Any, stretched: bool) -> torch.Tensor:
        spans = (MediaSpan(PICTURE.start, PICTURE.stop, b"", {}),) if self._picture else ()
        state, logits = runner.cache.new_state(stretched), []
        runner.cache.reserve(state, len(self._tokens))
        for tokens in np.split(self._tokens, np.cumsum(FEEDS[:-1])):
            logits.append(runner.forward([Feed(state, tokens, len(tokens), Prompt((), spans))]).clone())
        runner.cache.free(state)
        return torch.cat(logits)

    def expected(self) -> torch.Tensor:
        model, device = self._reference.model, self._reference.device
        ids, positions = torch.tensor(self._tokens[None], device=device), torch.tensor(self._positions, device=device)
        has_axes = not positions[0].equal(positions[1])
        inputs: dict[str, Any] = {
            "position_ids": torch.cat([positions[:1], positions])[:, None] if has_axes else positions[:1],
            "attention_mask": torch.ones_like(ids),  # or a jump in the positions would be taken for a new sequence
        }
        if self._picture:
            first, *later = (_Features([each]) for each in self._picture)
            encoded = BaseModelOutputWithPooling(pooler_output=first)
            encoded.deepstack_features = later
            marks = {"token_type_ids", "mm_token_type_ids"} & inspect.signature(model.forward).parameters.keys()
            inputs |= dict.fromkeys(marks, (ids == model.config.image_token_id).long())
            inputs["mm_encoder_outputs"] = {"image": encoded}
        return self._reference.logits(input_ids=ids, **inputs)
