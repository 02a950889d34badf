"""A transformers decoder that reads embeddings and gives its last hidden state, for many sequences at once."""

from typing import Any

import torch

from triptych.engine.stock import layers
from triptych.engine.stock.cache import StockState, seated


class Backbone:
    def __init__(self, decoder: Any) -> None:
        self._decoder = decoder

    def read(self, embeddings: torch.Tensor, positions: torch.Tensor | None = None) -> tuple[StockState, torch.Tensor]:
        """A prompt: [tokens, width], and if they are not a plain count, [axes, tokens]."""
        past, placed = layers.new_cache(self._decoder.config), None if positions is None else positions[:, None]
        output = self._decoder(inputs_embeds=embeddings[None], position_ids=placed, cache=past, use_cache=True)
        state = StockState(past)
        state.length = len(embeddings)
        return state, output.last_hidden_state[0, -1]

    def step(self, states: list[StockState], embeddings: torch.Tensor, positions: list[int]) -> torch.Tensor:
        """One more token each: [rows, width]."""
        device = embeddings.device
        with seated(states) as (past, mask):
            output = self._decoder(
                inputs_embeds=embeddings[:, None],
                position_ids=torch.tensor(positions, device=device)[:, None],
                attention_mask=None if mask.all() else mask.to(device),
                cache=past,
                use_cache=True,
            )
        return output.last_hidden_state[:, -1]
