"""Whisper's decoder for many windows at once, each at its own position, and the greedy choice of their tokens."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from triptych.speech.recognisers.whisper_attention import Row, RowAttention, Sound


class WhisperDecoder:
    """Rows share each product with the weights, and attend one by one, so none is padded and any can join or leave."""

    def __init__(self, model: Any, config: Any, attention: type[RowAttention]) -> None:
        self._attention = attention
        self._decoder, self._head = model.get_decoder(), model.get_output_embeddings()
        self._heads = model.config.decoder_attention_heads
        self._end, self._first_stamp = config.eos_token_id, config.no_timestamps_token_id + 1
        self._latest_start = getattr(config, "max_initial_timestamp_index", None)
        self._suppressed = np.array([*(config.suppress_tokens or ()), config.no_timestamps_token_id])

    def prepare(self, states: torch.Tensor) -> Sound:
        """`states` is the encoder's output for one window, [steps, width]."""
        blocks = [layer.encoder_attn for layer in self._decoder.layers]
        projected = (project(states) for each in blocks for project in (each.k_proj, each.v_proj))
        return self._attention.keep(projected, len(blocks), self._heads, len(states))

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
        attention = self._attention(rows)
        for number, layer in enumerate(decoder.layers):
            own, across, normed = layer.self_attn, layer.encoder_attn, layer.self_attn_layer_norm(hidden)
            seen = attention.look_back(number, own.q_proj(normed), own.k_proj(normed), own.v_proj(normed))
            hidden = hidden + own.out_proj(seen)
            heard = attention.listen(number, across.q_proj(layer.encoder_attn_layer_norm(hidden)))
            hidden = hidden + across.out_proj(heard)
            hidden = hidden + layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(hidden))))
        for row in rows:
            row.length += len(row.unread)
        lasts = [each[-1 - row.drafted :] for row, each in zip(rows, hidden.split(counts), strict=True)]
        return self._head(decoder.layer_norm(torch.cat(lasts))).float().cpu().numpy()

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
        if after_stamp and len(tokens) > 1 and tokens[-1] - first < row.least_steps:
            scores[self._end] = -np.inf  # it learnt to leave the last sentence of a full window to the next one
        if scores[first:].max() > -np.inf and _log_total(scores[first:]) > scores[:first].max():
            scores[:first] = -np.inf


def _log_total(scores: np.ndarray) -> float:
    peak = scores.max()
    return float(peak + np.log(np.exp(scores[scores > peak - 20] - peak).sum()))
