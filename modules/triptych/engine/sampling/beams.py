"""Beam search, ranked and ended as transformers does it, over sequences in the shared batch."""

from dataclasses import dataclass

import torch

from triptych.engine.sampling.draw import Draw, Pick
from triptych.engine.sampling.penalties import adjust
from triptych.engine.sampling.sampler import score
from triptych.errors import InvalidRequestError
from triptych.types import Sampling


@dataclass(frozen=True)
class Hypothesis:
    score: float
    picks: tuple[Pick, ...] = ()


class BeamSearch:
    def __init__(self, sampling: Sampling) -> None:
        self._sampling = sampling
        self._running = [Hypothesis(0.0)]  # by choice
        self._offered: dict[int, tuple[Draw, torch.Tensor]] = {}
        self.finished: list[Hypothesis] = []  # best first

    def offer(self, draw: Draw, logits: torch.Tensor) -> list[tuple[int, int]] | None:
        """Take one beam's logits. Once all are in, return each new beam's parent and token: none when it is over."""
        self._offered[draw.choice] = draw, logits.to("cpu", copy=True)
        if len(self._offered) < len(self._running):
            return None
        draws, rows = zip(*(self._offered.pop(choice) for choice in range(len(self._running))), strict=True)
        survivors = self._select(draws, torch.stack(rows))
        if not survivors or self._cannot_improve(survivors[0][1]):
            return []
        self._running = [hypothesis for _, hypothesis in survivors]
        return [(parent, hypothesis.picks[-1].token) for parent, hypothesis in survivors]

    def _select(self, draws: tuple[Draw, ...], logits: torch.Tensor) -> list[tuple[int, Hypothesis]]:
        """Move ended candidates to `finished`, and return the rest with their parents."""
        sampling = self._sampling
        totals = logits.log_softmax(-1)
        for row, draw, hypothesis in zip(totals, draws, self._running, strict=True):
            adjust(row.numpy(), draw)
            row += hypothesis.score
        # Enough candidates that a full set survives even if every beam proposes every end token.
        count = max(2, 1 + len(sampling.stop_token_ids)) * sampling.num_beams
        best = totals.flatten().topk(min(count, totals.numel()))

        survivors: list[tuple[int, Hypothesis]] = []
        for rank, (total, flat) in enumerate(zip(best.values.tolist(), best.indices.tolist(), strict=True)):
            if len(survivors) == sampling.num_beams:
                break
            if not total > -torch.inf:
                continue
            parent, token = divmod(flat, logits.shape[-1])
            before = self._running[parent].picks
            goes_on = token not in sampling.stop_token_ids and len(before) + 1 < sampling.max_tokens
            if not goes_on and rank >= sampling.num_beams:
                continue
            pick = Pick(token)
            if sampling.top_logprobs is not None:
                [pick] = score(logits[parent, None], [token], [sampling.top_logprobs])
            picks = (*before, pick)
            if goes_on:
                survivors.append((parent, Hypothesis(total, picks)))
            else:
                self.finished.append(Hypothesis(total / len(picks) ** sampling.length_penalty, picks))
        self.finished = sorted(self.finished, key=lambda hypothesis: -hypothesis.score)[: sampling.num_beams]
        if not survivors and len(self.finished) < sampling.n:
            raise InvalidRequestError(f"Beam search found {len(self.finished)} possible answers, not {sampling.n}.")
        return survivors

    def _cannot_improve(self, leader: Hypothesis) -> bool:
        sampling = self._sampling
        if len(self.finished) < sampling.num_beams:
            return False
        if sampling.early_stopping is True:
            return True
        longest = sampling.early_stopping == "never" and sampling.length_penalty > 0
        length = sampling.max_tokens if longest else len(leader.picks)
        return bool(leader.score / length**sampling.length_penalty <= self.finished[-1].score)
