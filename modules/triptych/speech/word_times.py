"""When each word is said, from where Whisper's alignment heads look while reading the text back."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from transformers.models.whisper.generation_whisper import _dynamic_time_warping, _median_filter
from transformers.models.whisper.tokenization_whisper import _combine_tokens_into_words

from triptych.speech.whisper import SECONDS_A_STEP, Heard, Whisper
from triptych.types import Word


@dataclass
class Aligner:
    whisper: Whisper
    language: str

    def words(self, heard: Heard, opening: list[int], texts: list[list[int]], seconds: float) -> Iterator[list[Word]]:
        """The words of each of a window's segments, timed from the window's start."""
        tokens = [token for text in texts for token in text]
        times = self._token_times(heard, [*opening, self.whisper.config.no_timestamps_token_id], tokens, seconds)
        for text in texts:
            words, _, indices = _combine_tokens_into_words(self.whisper.tokenizer, text, self.language)
            pairs = zip(words, indices, strict=True)
            yield [Word(times[at[0]], times[at[-1] + 1], word.strip()) for word, at in pairs if word.strip()]
            times = times[len(text) :]

    def _token_times(self, heard: Heard, opening: list[int], tokens: list[int], seconds: float) -> list[float]:
        """When each token starts, and then when the last one ends."""
        attention = self._attention(heard, [*opening, *tokens], max(2, int(seconds / SECONDS_A_STEP)))
        spread, mean = torch.std_mean(attention, dim=1, keepdim=True, correction=0)
        smoothed = _median_filter(
            (attention - mean) / spread.clamp(min=1e-8), self.whisper.model.config.median_filter_width
        )
        rows, steps = _dynamic_time_warping(-smoothed.mean(0)[len(opening) - 1 :].double().numpy())
        return (steps[np.diff(rows, prepend=-1) > 0].clip(min=0) * SECONDS_A_STEP).tolist()

    def _attention(self, heard: Heard, tokens: list[int], steps: int) -> torch.Tensor:
        """[heads, tokens, steps]. The fast attention kernels return no weights, so these are worked out again."""
        decoder = self.whisper.model.get_decoder()
        upper_half = range(len(decoder.layers) // 2, len(decoder.layers))
        every_head = [(layer, head) for layer in upper_half for head in range(decoder.config.decoder_attention_heads)]
        heads = getattr(self.whisper.config, "alignment_heads", None) or every_head
        projected: dict[Any, torch.Tensor] = {}
        with ExitStack() as hooks:
            for layer in {layer for layer, _ in heads}:
                for module in (decoder.layers[layer].encoder_attn.q_proj, decoder.layers[layer].encoder_attn.k_proj):
                    hooks.enter_context(module.register_forward_hook(lambda m, _, out: projected.update({m: out[0]})))
            ids = torch.tensor([tokens], device=self.whisper.model.device)
            decoder(input_ids=ids, encoder_hidden_states=heard.states.last_hidden_state, use_cache=False)
        weights = []
        for layer, head in heads:
            block = decoder.layers[layer].encoder_attn
            own = slice(head * block.head_dim, (head + 1) * block.head_dim)
            scores = projected[block.q_proj][:, own].float() @ projected[block.k_proj][:steps, own].float().T
            weights.append((scores * block.scaling).softmax(-1))
        return torch.stack(weights).cpu()
