"""Draws the next tokens.

A draw is an exponential race: the winner is the token with the highest probability divided by noise. The
noise depends only on the seed, the choice and the position, so batching and speculation cannot change it,
and a rounding difference in the logits matters only in a near-tie.
"""

from dataclasses import dataclass

import numpy as np
import torch

from triptych.engine.job import Pick, Sequence
from triptych.engine.penalties import adjust
from triptych.types import Sampling

GREEDY_BELOW = 1e-5
NO_TOKEN = -1  # the row held NaN, or allowed nothing


@dataclass(frozen=True)
class Draw:
    sequence: Sequence
    tokens: np.ndarray  # what precedes the token to draw, earlier drafted tokens included

    @property
    def sampling(self) -> Sampling:
        return self.sequence.job.sampling

    @property
    def seed(self) -> np.random.SeedSequence:
        return np.random.SeedSequence(self.sequence.job.seed, spawn_key=(self.sequence.index, len(self.tokens)))


def sample(logits: torch.Tensor, draws: list[Draw]) -> list[Pick]:
    """One pick for each row of `logits`, which it overwrites."""
    scored = [row for row, draw in enumerate(draws) if draw.sampling.top_logprobs is not None]
    if logits.is_cuda:
        unadjusted = logits[scored] if scored else logits
        tokens = draw_on_device(logits, draws)
    else:
        rows = logits.cpu().numpy()
        unadjusted = torch.from_numpy(rows[scored])
        tokens = [draw_on_host(row, draw) for row, draw in zip(rows, draws, strict=True)]
    picks = [Pick(token) for token in tokens]
    if scored:
        counts = [draws[row].sampling.top_logprobs or 0 for row in scored]
        for row, pick in zip(scored, score(unadjusted, [tokens[row] for row in scored], counts), strict=True):
            picks[row] = pick
    return picks


def score(logits: torch.Tensor, tokens: list[int], top_counts: list[int]) -> list[Pick]:
    """Each row's log probability of its token, and its likeliest alternatives."""
    if not logits.is_cuda:
        return [_score_on_host(*each) for each in zip(logits.cpu().numpy(), tokens, top_counts, strict=True)]
    logprobs = logits.log_softmax(-1)
    chosen = logprobs[range(len(tokens)), tokens].tolist()
    top = logprobs.topk(min(max(top_counts, default=0), logprobs.shape[-1]))
    rows = zip(tokens, chosen, top.indices.tolist(), top.values.tolist(), top_counts, strict=True)
    return [Pick(token, own, tuple(zip(ids, values, strict=True))[:count]) for token, own, ids, values, count in rows]


def _score_on_host(row: np.ndarray, token: int, count: int) -> Pick:
    logprobs = row - row.max()
    logprobs -= np.log(np.exp(logprobs).sum())
    count = min(count, len(row))
    top = sorted(np.argpartition(row, -count)[-count:].tolist(), key=lambda each: (-row[each], each)) if count else []
    return Pick(token, float(logprobs[token]), tuple((each, float(logprobs[each])) for each in top))


def draw_on_host(row: np.ndarray, draw: Draw) -> int:
    """In numpy, which wakes no thread pool, and with no sort, which would cost a tenth of a step."""
    sampling = draw.sampling
    adjust(row, draw.sequence, draw.tokens, np.asarray)
    best = int(row.argmax())
    if not np.isfinite(row[best]):
        return NO_TOKEN
    if sampling.temperature < GREEDY_BELOW:
        return best

    weights = np.exp((row - row[best]) / np.float32(sampling.temperature))
    if 0 < sampling.top_k < len(row):
        weights[row < np.partition(row, -sampling.top_k)[-sampling.top_k]] = 0
    race = weights / np.random.default_rng(draw.seed).standard_exponential(len(row))
    if sampling.min_p:
        race[weights < sampling.min_p] = 0
    winner = int(race.argmax())
    if sampling.top_p < 1:
        nucleus = sampling.top_p * weights.sum()
        # A winner outside the nucleus rules out itself and everything less likely.
        while len(likelier := np.flatnonzero(weights > weights[winner])) and weights[likelier].sum() >= nucleus:
            winner = int(likelier[race[likelier].argmax()])
    return winner


def draw_on_device(logits: torch.Tensor, draws: list[Draw]) -> list[int]:
    """The whole batch at once, waiting for the device only to read the result."""

    def place(array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(logits.device, non_blocking=True)

    for row, draw in zip(logits, draws, strict=True):
        adjust(row, draw.sequence, draw.tokens, place)
    peaks, tokens = logits.max(-1)
    sampled = [row for row, draw in enumerate(draws) if draw.sampling.temperature >= GREEDY_BELOW]
    if sampled:
        rows, vocabulary = place(np.array(sampled)), logits.shape[-1]
        settings = [draws[row].sampling for row in sampled]
        table = np.array([(s.temperature, s.top_p, min(s.top_k or vocabulary, vocabulary), s.min_p) for s in settings])
        temperature, top_p, top_k, min_p = place(table.astype(np.float32)).T[..., None]
        weights = ((logits[rows] - peaks[rows, None]) / temperature).exp()
        floor = min_p
        if any(s.top_k or s.top_p < 1 for s in settings):
            ranked = weights.sort(descending=True).values
            kth = ranked.gather(1, top_k.long() - 1)
            mass = (ranked * (ranked >= kth)).cumsum(-1)
            last = (mass < top_p * mass[:, -1:]).sum(-1, keepdim=True).clamp(max=vocabulary - 1)
            floor = floor.maximum(kth).maximum(ranked.gather(1, last))
        noise = torch.empty_like(weights, dtype=torch.float64)
        generator = torch.Generator(logits.device)
        for noise_row, row_index in zip(noise, sampled, strict=True):
            generator.manual_seed(int(draws[row_index].seed.generate_state(1, np.uint64)[0]))
            noise_row.exponential_(generator=generator)
        tokens[rows] = (weights * (weights >= floor) / noise).argmax(-1)
    return tokens.where(peaks.isfinite(), NO_TOKEN).tolist()
