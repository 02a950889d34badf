"""Beam search, ranked and ended as transformers does it, over sequences in the shared batch."""

from dataclasses import dataclass

import torch

from triptych.engine.job import Job, Pick, Sequence
from triptych.engine.sampling.penalties import adjust
from triptych.engine.sampling.sampler import score
from triptych.errors import InvalidRequestError


@dataclass(frozen=True)
class Hypothesis:
    score: float
    picks: tuple[Pick, ...] = ()


class BeamSearch:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._running = [Hypothesis(0.0)]  # by sequence index
        self._logits: dict[int, torch.Tensor] = {}
        self.finished: list[Hypothesis] = []  # best first

    def offer(self, sequence: Sequence, logits: torch.Tensor) -> bool:
        """Take one beam's logits. Once all are in, replace the job's sequences; True when the search is over."""
        self._logits[sequence.index] = logits.to("cpu", copy=True)
        if len(self._logits) < len(self._running):
            return False
        rows = torch.stack([self._logits.pop(index) for index in range(len(self._running))])
        survivors = self._select(rows)
        if not survivors or self._cannot_improve(survivors[0][1]):
            return True

        parents, children = self._job.sequences, []
        for index, (parent, hypothesis) in enumerate(survivors):
            child = parents[parent].branch(index)
            child.state, parents[parent].state = parents[parent].state, None
            child.append(hypothesis.picks[-1].token)
            children.append(child)
        self._job.sequences = children
        self._running = [hypothesis for _, hypothesis in survivors]
        return False

    def _select(self, logits: torch.Tensor) -> list[tuple[int, Hypothesis]]:
        """Move ended candidates to `finished`, and return the rest with their parents."""
        sampling = self._job.sampling
        totals = logits.log_softmax(-1)
        for row, sequence, hypothesis in zip(totals, self._job.sequences, self._running, strict=True):
            adjust(row, sequence, sequence.tokens, torch.from_numpy)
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
        sampling = self._job.sampling
        if len(self.finished) < sampling.num_beams:
            return False
        if sampling.early_stopping is True:
            return True
        longest = sampling.early_stopping == "never" and sampling.length_penalty > 0
        length = sampling.max_tokens if longest else len(leader.picks)
        return bool(leader.score / length**sampling.length_penalty <= self.finished[-1].score)
