"""Qwen2.5-Omni's codes as sound, a piece at a time: a flow model makes a spectrogram, and a vocoder the samples."""

from collections.abc import Mapping
from typing import Any

import torch

FLOW_STEPS, GUIDANCE = 10, 0.5
FIRST_BLOCKS, LATER_BLOCKS = 2, 4  # each lasts 240 ms


class WaveStream:
    """The flow model attends by blocks, so each piece is made with the blocks that it looks at around it."""

    def __init__(self, token2wav: Any, speaker: Mapping[str, Any], seed: int) -> None:
        self._flow, self._vocoder = token2wav.code2wav_dit_model, token2wav.code2wav_bigvgan_model
        self._speaker = {name: speaker[name].to(token2wav.device, torch.float32) for name in ("cond", "ref_mel")}
        config = self._flow.config
        self._block = config.block_size // config.repeats  # in codes
        self._behind, self._ahead = (
            self._block * max(1, len(each)) for each in (config.look_backward_layers, config.look_ahead_layers)
        )
        self._seed, self._played = seed, 0
        # Of what was played last.
        self._spectrum = torch.zeros(1, config.mel_dim, 0, device=token2wav.device, dtype=torch.float32)

    def decode(self, codes: list[int], is_all: bool) -> torch.Tensor | None:
        """The next piece, or None if there are too few codes for one."""
        played, repeats = self._played, self._flow.repeats
        end = min(len(codes), played + self._block * (LATER_BLOCKS if played else FIRST_BLOCKS))
        if end == played or not (is_all or len(codes) >= end + self._ahead):
            return None
        start, stop = max(0, played - self._behind), min(len(codes), end + self._ahead)
        fresh = self._solve(codes[start:stop], self.noise(start, stop))[..., (played - start) * repeats :]
        spectrum, before = torch.cat([self._spectrum, fresh], -1), self._spectrum.shape[-1]
        samples, kept = self._vocoder(spectrum).reshape(-1), before + (end - played) * repeats
        hop = len(samples) // spectrum.shape[-1]
        self._played, self._spectrum = end, spectrum[..., :kept][..., -self._behind * repeats :]
        return samples[before * hop : kept * hop]

    def noise(self, start: int, stop: int) -> torch.Tensor:
        """Where the flow starts from for these codes, whichever piece they are in. `start` is a block's."""
        shape, blocks = (
            (self._flow.block_size, self._flow.mel_dim),
            range(start // self._block, -(-stop // self._block)),
        )
        drawn = [
            torch.randn(shape, generator=torch.Generator().manual_seed(self._seed % 2**32 + at), dtype=torch.float32)
            for at in blocks
        ]
        return torch.cat(drawn)[None, : (stop - start) * self._flow.repeats].to(self._spectrum.device)

    def _solve(self, codes: list[int], noise: torch.Tensor) -> torch.Tensor:
        from transformers.models.qwen2_5_omni.modeling_qwen2_5_omni import RungeKutta4ODESolver

        given = {
            "quantized_code": torch.tensor([codes], device=noise.device),
            "speaker_embedding": self._speaker["cond"][:, None].repeat(1, noise.shape[1], 1),
            "condition_vector": self._speaker["ref_mel"],
        }

        def slope(time: torch.Tensor, state: torch.Tensor) -> torch.Tensor:
            guided, free = self._flow(hidden_states=state, time_step=time, apply_cfg=True, **given).chunk(2)
            return guided + GUIDANCE * (guided - free)

        evenly = torch.linspace(0, 1, FLOW_STEPS, device=noise.device, dtype=torch.float32)
        times = 1 - torch.cos(torch.pi / 2 * evenly)  # closer at first
        return RungeKutta4ODESolver(slope, noise).integrate(times)[-1].mT
