"""Draws the next tokens.

A draw is by the Gumbel-max trick: it is the token with the highest probability divided by noise. The
noise depends only on the seed, the choice and the position, so batching and speculation cannot change it,
and a rounding difference in the logits matters only in a near-tie.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch

from triptych.engine.sampling.draw import GREEDY_BELOW, LEAST_EXPONENT, NO_TOKEN, Draw, Pick
from triptych.engine.sampling.on_device import DeviceDrawn
from triptych.engine.sampling.penalties import adjust

GROUP = 256


@dataclass(frozen=True)
class Picked:
    """Draws that are done."""

    done: list[Pick]
    tokens: None = None

    def picks(self) -> list[Pick]:
        return self.done


def sample(logits: torch.Tensor, draws: list[Draw]) -> list[Pick]:
    """One pick for each row of `logits`, which it overwrites."""
    if logits.is_cuda:
        from triptych.engine.gpu.kernels.gumbel import GUMBEL_MAX

        return DeviceDrawn(logits, draws, GUMBEL_MAX.fallback).picks()
    scored = [row for row, draw in enumerate(draws) if draw.sampling.top_logprobs is not None]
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
    adjust(row, draw)
    best = int(row.argmax())
    if not np.isfinite(row[best]):
        return NO_TOKEN
    if sampling.temperature < GREEDY_BELOW:
        return best

    def weights_of(logits: np.ndarray) -> np.ndarray:
        exponents = logits - row[best]
        exponents /= np.float32(sampling.temperature)
        return np.exp(np.maximum(exponents, LEAST_EXPONENT, out=exponents), out=exponents)

    starts = np.arange(0, len(row), GROUP)
    peaks, top_k = np.maximum.reduceat(row, starts), sampling.top_k if sampling.top_k < len(row) else 0
    floor = max(sampling.min_p, 2 * np.exp(np.float32(LEAST_EXPONENT)))
    if top_k > 0 or sampling.top_p < 1:
        # No token of the top k is under the k-th highest peak.
        candidates = row[row >= np.partition(peaks, -top_k)[-top_k]] if 0 < top_k < len(peaks) else row
        floor = max(floor, _least_kept(weights_of(candidates), top_k, sampling.top_p))

    def kept_weights(logits: np.ndarray) -> np.ndarray:
        weights = weights_of(logits)
        return weights * (weights >= floor)

    # A draw between groups of tokens, then one inside the winner: the same odds for a hundredth of the noise.
    noise = np.random.default_rng(draw.seed).standard_exponential
    group_noise = noise(len(starts))
    # A group weighs from one to GROUP times its heaviest token, which rules out most without weighing them.
    least_scores = kept_weights(peaks) / group_noise
    contenders = np.flatnonzero(GROUP * least_scores >= least_scores.max())
    weights = kept_weights(np.concatenate([row[start : start + GROUP] for start in starts[contenders].tolist()]))
    winner = int((np.add.reduceat(weights, starts[: len(contenders)]) / group_noise[contenders]).argmax())
    members = weights[GROUP * winner :][:GROUP]
    return int(starts[contenders[winner]] + (members / noise(len(members))).argmax())


def _least_kept(weights: np.ndarray, top_k: int, top_p: float) -> float:
    """The weight of the last token that top-k and then top-p keep."""
    floor = 0.0
    if top_k > 0:
        floor = np.partition(weights, -top_k)[-top_k]
        weights = weights[weights >= floor]
    if top_p < 1:
        total = weights.sum()
        # Tokens under this bound weigh less together than what top_p leaves out, so they need no sorting.
        ranked = np.sort(weights[weights >= min(1, (1 - top_p) * total / len(weights))])[::-1]
        floor = max(floor, ranked[min(len(ranked) - 1, np.searchsorted(ranked.cumsum(), top_p * total))])
    return floor
