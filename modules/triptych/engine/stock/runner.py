"""Runs a model's own forward pass: prompts one at a time, decoding rows together."""

from __future__ import annotations

import copy
import inspect
import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from transformers import PreTrainedModel

from triptych.engine.agreement import agrees, probe_tokens, read
from triptych.engine.runner import Feed, Runner, State
from triptych.engine.stock import cache as caches
from triptych.types import Prompt

logger = logging.getLogger(__name__)

CACHE_ARGUMENTS = ("cache", "past_key_values", "cache_params")
# These rescale every row's positions by the longest row's.
LENGTH_DEPENDENT_ROPE = ("dynamic", "longrope")


@dataclass(eq=False)
class Batch:
    """The cache of rows that decode together. It lasts for as long as the same rows do."""

    cache: Any
    lengths: list[int]
    row_bytes: int = 0


class StockState(State):
    def __init__(self, cache: Any, length: int = 0) -> None:
        self._cache = cache
        self.seat: tuple[Batch, int] | None = None
        self.length = length
        self.positions: torch.Tensor | None = None  # the prompt's, where pictures have coordinates

    @property
    def cache(self) -> Any:
        """Its own cache; asking for it leaves the batch."""
        self.detach()
        return self._cache

    @cache.setter
    def cache(self, cache: Any) -> None:
        self._cache, self.seat = cache, None

    @property
    def nbytes(self) -> int:
        if self.seat:
            return self.seat[0].row_bytes
        return caches.size_in_bytes(self._cache)

    def detach(self) -> None:
        if self.seat:
            batch, row = self.seat
            self.cache = caches.extract(batch.cache, row, self.length)

    def fork(self, length: int) -> StockState:
        if caches.is_made_of(self.cache, caches.REWINDABLE):
            return StockState(caches.first_tokens(self.cache, length), length)
        if caches.is_made_of(self.cache, caches.JOINABLE):
            return StockState(caches.extract(self.cache, 0, length), length)
        return StockState(copy.deepcopy(self.cache), length)

    def reserve(self, length: int) -> None:
        """Its layers grow by themselves."""


class StockRunner(Runner[StockState]):
    name = "stock"

    def __init__(self, model: PreTrainedModel) -> None:
        self._model = model
        self._accepted = set(inspect.signature(model.forward).parameters)
        self._cache_argument = next((name for name in CACHE_ARGUMENTS if name in self._accepted), CACHE_ARGUMENTS[0])
        self._has_coordinates = hasattr(model.base_model, "get_rope_index")
        self.device = model.device
        self.chunk_tokens = 128 if self.device.type == "cpu" else 2048
        self.max_sequences = 16 if self.device.type == "cpu" else 64

        cache = self.new_state().cache
        rope = str(getattr(model.config.get_text_config(), "rope_parameters", ""))
        self.rewinds = caches.is_made_of(cache, caches.REWINDABLE)
        self.batches = caches.is_made_of(cache, caches.JOINABLE) and not any(k in rope for k in LENGTH_DEPENDENT_ROPE)
        self._resumes_in_chunks = True
        self._probe()

    def new_state(self) -> StockState:
        builds_own = not self._model._supports_default_dynamic_cache()
        return StockState(None if builds_own else caches.new_cache(self._model.config))

    def forward(self, feeds: list[Feed[StockState]]) -> torch.Tensor:
        together = [feed for feed in feeds if len(feed.tokens) == 1 and feed.state.length and not feed.span]
        logits: dict[StockState, torch.Tensor] = {}
        if self.batches and len(together) > 1:
            logits.update(zip((feed.state for feed in together), self._decode(together), strict=True))
        rows = [logits[feed.state] if feed.state in logits else self._read(feed) for feed in feeds]
        return torch.cat([each[len(each) - feed.wanted :] for each, feed in zip(rows, feeds, strict=True)]).float()

    def _read(self, feed: Feed[StockState]) -> torch.Tensor:
        state, image = feed.state, feed.span
        if state.length and len(feed.tokens) > 1 and not self._resumes_in_chunks and not image:
            return torch.cat([self._read(Feed(state, token, 1, feed.prompt)) for token in feed.tokens[:, None]])
        end = state.length + len(feed.tokens)
        inputs: dict[str, Any] = {}
        if image:
            inputs = {name: self._place(value) for name, value in image.inputs.items()}
            if "token_type_ids" in self._accepted:  # marks where attention looks both ways
                inputs["token_type_ids"] = self._image_mask(feed.prompt, end).to(self.device)
        mask = torch.ones(1, end, dtype=torch.long)
        logits, state.cache = self._call(
            feed.tokens[None], self._positions(feed), mask, state.cache, feed.wanted, inputs
        )
        state.length = end
        return logits[0]

    def _decode(self, feeds: list[Feed[StockState]]) -> torch.Tensor:
        states = [feed.state for feed in feeds]
        lengths = [state.length for state in states]
        width = max(lengths)
        batch = states[0].seat[0] if states[0].seat else None
        if not batch or batch.lengths != lengths or any(s.seat != (batch, row) for row, s in enumerate(states)):
            batch = Batch(caches.join([state.cache for state in states], width), lengths)
        mask = (torch.arange(width + 1) >= width - torch.tensor(lengths)[:, None]).long()
        positions = torch.cat([self._positions(feed) for feed in feeds], dim=-2)
        logits, _ = self._call(np.stack([feed.tokens for feed in feeds]), positions, mask, batch.cache, 1, {})
        batch.lengths = [length + 1 for length in lengths]
        batch.row_bytes = caches.size_in_bytes(batch.cache) // len(states)
        for row, state in enumerate(states):
            state.cache = None
            state.seat, state.length = (batch, row), state.length + 1
        return logits

    def _call(
        self, tokens: np.ndarray, positions: torch.Tensor, mask: torch.Tensor, cache: Any, wanted: int, inputs: dict
    ) -> tuple[torch.Tensor, Any]:
        """The one place that knows the names of a forward pass's arguments."""
        optional = {
            "position_ids": positions.to(self.device),
            # Some recurrent models multiply their input by the mask, so only padded batches get one.
            "attention_mask": None if mask.all() else mask.to(self.device),
            "logits_to_keep": max(1, wanted),
        }
        inputs |= {name: value for name, value in optional.items() if name in self._accepted}
        inputs[self._cache_argument] = cache
        output = self._model(input_ids=torch.tensor(tokens, device=self.device), use_cache=True, **inputs)
        return output.logits, next((output[name] for name in CACHE_ARGUMENTS if name in output), cache)

    def _positions(self, feed: Feed[StockState]) -> torch.Tensor:
        """[1, tokens]; for Qwen-VL's kind [4, 1, tokens]: the plain count, then time, height and width."""
        state, prompt = feed.state, feed.prompt
        plain = torch.arange(state.length, state.length + len(feed.tokens))[None]
        if not self._has_coordinates:
            return plain
        if not prompt.spans:
            return plain.expand(4, 1, -1)
        # The model would keep one offset for all rows, so positions are worked out for each sequence here.
        if state.positions is None or state.positions.shape[-1] != len(prompt.token_ids):
            state.positions, _ = self._model.base_model.get_rope_index(
                torch.tensor([prompt.token_ids]),
                mm_token_type_ids=self._image_mask(prompt, len(prompt.token_ids)),
                image_grid_thw=torch.cat([span.inputs["image_grid_thw"] for span in prompt.spans]),
            )
        last = len(prompt.token_ids) - 1
        coordinates = state.positions[..., plain[0].clamp(max=last)] + (plain - last).clamp(min=0)
        return torch.cat([plain[None], coordinates])

    def _image_mask(self, prompt: Prompt, length: int) -> torch.Tensor:
        return (torch.tensor([prompt.token_ids[:length]]) == self._model.config.image_token_id).long()

    def _place(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        return value.to(self.device, self._model.dtype if value.is_floating_point() else value.dtype)

    @torch.inference_mode()
    def _probe(self) -> None:
        """Turn off whichever of chunked prompts and padded batches this architecture gets wrong."""
        tokens, dtype = probe_tokens(self._model), self._model.dtype
        expected = read(self, [(self.new_state(), tokens)])

        def resumed() -> bool:
            state = self.new_state()
            read(self, [(state, tokens[:3])])
            return agrees(read(self, [(state, tokens[3:])]), expected[3:], dtype)

        def batched() -> bool:
            long, short = self.new_state(), self.new_state()
            read(self, [(long, tokens[:-1]), (short, tokens[:2])])
            return agrees(read(self, [(long, tokens[-1:]), (short, tokens[2:3])]), expected[[-1, 2]], dtype)

        def holds(check: Any) -> bool:
            try:
                return bool(check())
            except Exception:
                logger.debug("The %s probe raised.", check.__name__, exc_info=True)
                return False

        self._resumes_in_chunks = holds(resumed)
        self.batches = self.batches and holds(batched)
        if not self.batches:
            logger.info("This architecture's cache cannot be batched: concurrent requests take turns.")
