"""Mimi's decoder, a few frames at a time, with the samples that it would give for all at once."""

from typing import Any

import torch
from transformers import DynamicCache

STEPS_HEARD = 16  # further back than its convolutions reach, in its transformer's steps


class MimiStream:
    def __init__(self, codec: Any) -> None:
        self._quantizer, self._decoder = codec.quantizer, codec.decoder
        self._cache = DynamicCache(config=self._decoder.config)
        self._last_latent: torch.Tensor | None = None
        self._recent: torch.Tensor | None = None

    def decode(self, frames: list[list[int]]) -> torch.Tensor:
        decoder = self._decoder
        latents = self._quantizer.decode(torch.tensor(frames, device=decoder.device).T[None])
        steps = _going_on(decoder.upsample, self._last_latent, latents).mT
        hidden = decoder.decoder_transformer(steps, cache=self._cache, use_cache=True).last_hidden_state.mT
        samples = _going_on(decoder.decoder_seanet, self._recent, hidden)
        self._last_latent = latents[..., -1:]
        self._recent = (hidden if self._recent is None else torch.cat([self._recent, hidden], -1))[..., -STEPS_HEARD:]
        return samples[0, 0]


def _going_on(causal: Any, before: torch.Tensor | None, new: torch.Tensor) -> torch.Tensor:
    """What a causal convolution gives for `new`, having been run over `before` again."""
    given = new if before is None else torch.cat([before, new], -1)
    output = causal(given)
    return output[..., -new.shape[-1] * (output.shape[-1] // given.shape[-1]) :]
