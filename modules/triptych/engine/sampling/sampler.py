"""Draws the next tokens.

A draw is an exponential race: the winner is the token with the highest probability divided by noise. The
noise depends only on the seed, the choice and the position, so batching and speculation cannot change it,
and a rounding difference in the logits matters only in a near-tie.
"""

from dataclasses import replace

import numpy as np
import torch

from triptych.engine.sampling.draw import Draw, Pick
from triptych.engine.sampling.penalties import adjust

GREEDY_BELOW = 1e-5
GROUP = 256
LEAST_EXPONENT = np.float32(-60)  # further down, numbers turn subnormal and slow
NO_TOKEN = -1  # the row held NaN, or allowed nothing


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
        for row, values in zip(scored, unadjusted, strict=True):
            if named := list(draws[row].sampling.scored_tokens):
                shift = (picks[row].logprob or 0) - float(values[tokens[row]])
                picks[row] = replace(picks[row], top=tuple(zip(named, (values[named] + shift).tolist(), strict=True)))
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
    peak = row.max()
    log_total = peak + np.log(np.exp(row - peak).sum())
    least = np.partition(row, -count)[-count] if 0 < count < len(row) else -np.inf
    top = np.flatnonzero(row >= least) if count else np.zeros(0, int)
    top = top[np.argsort(-row[top], kind="stable")[:count]]
    alternatives = tuple(zip(top.tolist(), (row[top] - log_total).tolist(), strict=True))
    return Pick(token, float(row[token] - log_total), alternatives)


def draw_on_host(row: np.ndarray, draw: Draw) -> int:
    """In numpy, which unlike torch wakes no thread pool to compete with the kernels."""
    sampling = draw.sampling
    adjust(row, draw, np.asarray)
    best = int(row.argmax())
    if not np.isfinite(row[best]):
        return NO_TOKEN
    if sampling.temperature < GREEDY_BELOW:
        return best

    row -= row[best]
    row /= np.float32(sampling.temperature)
    weights = np.exp(np.maximum(row, LEAST_EXPONENT, out=row), out=row)
    floor = max(sampling.min_p, 2 * np.exp(LEAST_EXPONENT))
    if 0 < sampling.top_k < len(weights):
        weights *= weights >= np.partition(weights, -sampling.top_k)[-sampling.top_k]
    if sampling.top_p < 1:
        total = weights.sum()
        # Tokens under this bound weigh less together than what top_p leaves out, so they need no sorting.
        ranked = np.sort(weights[weights >= min(1, (1 - sampling.top_p) * total / len(weights))])[::-1]
        floor = max(floor, ranked[min(len(ranked) - 1, np.searchsorted(ranked.cumsum(), sampling.top_p * total))])
    weights *= weights >= floor

    # A race between groups of tokens, then one inside the winner: the same odds for a hundredth of the noise.
    noise = np.random.default_rng(draw.seed).standard_exponential
    groups = np.add.reduceat(weights, np.arange(0, len(weights), GROUP))
    start = GROUP * int((groups / noise(len(groups))).argmax())
    members = weights[start : start + GROUP]
    return start + int((members / noise(len(members))).argmax())


def draw_on_device(logits: torch.Tensor, draws: list[Draw]) -> list[int]:
    """The whole batch at once, waiting for the device only to read the result."""

    def place(array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(logits.device, non_blocking=True)

    for row, draw in zip(logits, draws, strict=True):
        adjust(row, draw, place)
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
