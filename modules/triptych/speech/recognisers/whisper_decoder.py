"""Whisper's decoder for many windows at once, each at its own position, and the greedy choice of their tokens."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch.nn.functional import scaled_dot_product_attention

KeysValues = tuple[torch.Tensor, torch.Tensor]  # each [1, heads, steps, width]
FIRST_ROOM = 64  # tokens


@dataclass(eq=False)
class Row:
    sound: list[KeysValues]  # of each layer
    unread: list[int]  # the prompt, or the last token, and then any draft
    most: int = 0  # tokens to write
    timed: bool = True
    drafted: int = 0
    tokens: list[int] = field(default_factory=list)  # without the end token
    logprobs: list[float] = field(default_factory=list)
    length: int = 0  # of `past`
    past: torch.Tensor | None = None  # [layers, 2, heads, room, width]


class WhisperDecoder:
    """Rows share each product with the weights, and attend one by one, so none is padded and any can join or leave."""

    def __init__(self, model: Any, config: Any) -> None:
        self._decoder, self._head = model.get_decoder(), model.get_output_embeddings()
        self._heads = model.config.decoder_attention_heads
        self._end, self._first_stamp = config.eos_token_id, config.no_timestamps_token_id + 1
        self._latest_start = getattr(config, "max_initial_timestamp_index", None)
        self._suppressed = np.array([*(config.suppress_tokens or ()), config.no_timestamps_token_id])

    def prepare(self, states: torch.Tensor) -> list[KeysValues]:
        """`states` is the encoder's output for one window, [steps, width]."""
        blocks = (layer.encoder_attn for layer in self._decoder.layers)
        return [
            (self._by_head(each.k_proj(states)).contiguous(), self._by_head(each.v_proj(states)).contiguous())
            for each in blocks
        ]

    def step(self, rows: list[Row]) -> list[Row]:
        """Each writes a token, and as many more as its draft had right. Returns those that have ended."""
        logits = iter(self.logits(rows))
        return [row for row in rows if self._write(row, [next(logits) for _ in range(row.drafted + 1)])]

    def logits(self, rows: list[Row]) -> np.ndarray:
        """Reads each row's unread tokens. [1 + drafted for each, vocabulary]."""
        decoder, counts = self._decoder, [len(row.unread) for row in rows]
        places = [(token, row.length + at) for row in rows for at, token in enumerate(row.unread)]
        tokens, positions = torch.tensor(places, device=decoder.embed_tokens.weight.device).T
        hidden = decoder.embed_tokens(tokens) + decoder.embed_positions.weight[positions]
        masks = [self._make_room(row, hidden) for row in rows]
        for number, layer in enumerate(decoder.layers):
            own, normed = layer.self_attn, layer.self_attn_layer_norm(hidden)
            queries = self._by_head(own.q_proj(normed)).split(counts, 2)
            news = torch.cat([self._by_head(own.k_proj(normed)), self._by_head(own.v_proj(normed))]).split(counts, 2)
            looks = [_look_back(number, *each) for each in zip(rows, queries, news, masks, strict=True)]
            hidden = hidden + own.out_proj(_joined(looks))
            queries = self._by_head(layer.encoder_attn.q_proj(layer.encoder_attn_layer_norm(hidden))).split(counts, 2)
            looks = [scaled_dot_product_attention(q, *row.sound[number]) for row, q in zip(rows, queries, strict=True)]
            hidden = hidden + layer.encoder_attn.out_proj(_joined(looks))
            hidden = hidden + layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(hidden))))
        for row in rows:
            row.length += len(row.unread)
        lasts = [each[-1 - row.drafted :] for row, each in zip(rows, hidden.split(counts), strict=True)]
        return self._head(decoder.layer_norm(torch.cat(lasts))).float().cpu().numpy()

    def _by_head(self, values: torch.Tensor) -> torch.Tensor:
        return values.unflatten(1, (self._heads, -1)).transpose(0, 1)[None]

    def _make_room(self, row: Row, like: torch.Tensor) -> torch.Tensor | None:
        """Returns the mask of its unread tokens, if they need one."""
        end, old = row.length + len(row.unread), row.past
        if old is None or old.shape[3] < end:
            shape = len(self._decoder.layers), 2, self._heads, max(FIRST_ROOM, 2 * end), like.shape[1] // self._heads
            row.past = like.new_empty(shape)
            if old is not None:
                row.past[:, :, :, : row.length] = old[:, :, :, : row.length]
        if len(row.unread) == 1:
            return None
        return torch.ones(len(row.unread), end, dtype=torch.bool, device=like.device).tril(row.length)

    def _write(self, row: Row, logits: list[np.ndarray]) -> bool:
        draft = row.unread[len(row.unread) - row.drafted :]
        row.length, row.drafted = row.length - row.drafted, 0
        for scores, guess in zip(logits, [*draft, None], strict=True):
            self._forbid(row, scores)
            token = int(scores.argmax())
            row.logprobs.append(float(scores[token] - _log_total(scores)))
            if token == self._end:
                return True
            row.tokens.append(token)
            row.unread = [token]
            if len(row.tokens) >= row.most or token != guess:
                break
            row.length += 1
        return len(row.tokens) >= row.most

    def _forbid(self, row: Row, scores: np.ndarray) -> None:
        """Time stamps open the text, come in pairs between its stretches, and never go back."""
        first, tokens = self._first_stamp, row.tokens
        scores[self._suppressed] = -np.inf
        if not row.timed:
            scores[self._end + 1 :] = -np.inf
            return
        if not tokens:
            scores[:first] = -np.inf
            if self._latest_start is not None:
                scores[first + self._latest_start + 1 :] = -np.inf
            return
        after_stamp = tokens[-1] >= first
        closes = after_stamp and len(tokens) > 1 and tokens[-2] < first
        if after_stamp:
            scores[slice(self._end) if closes else slice(first, None)] = -np.inf
        scores[first : max(tokens) + (not closes)] = -np.inf
        if scores[first:].max() > -np.inf and _log_total(scores[first:]) > scores[:first].max():
            scores[:first] = -np.inf


def _look_back(layer: int, row: Row, query: torch.Tensor, new: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
    assert row.past is not None
    past = row.past[layer, :, :, : row.length + len(row.unread)]
    past[:, :, row.length :] = new
    return scaled_dot_product_attention(query, past[:1], past[1:], mask)


def _joined(looks: list[torch.Tensor]) -> torch.Tensor:
    return torch.cat(looks, 2)[0].transpose(0, 1).flatten(1)


def _log_total(scores: np.ndarray) -> float:
    peak = scores.max()
    return float(peak + np.log(np.exp(scores[scores > peak - 20] - peak).sum()))
