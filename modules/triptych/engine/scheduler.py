"""Decides which tokens each step reads, and owns every sequence's state."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from triptych.engine.job import Job, Sequence
from triptych.engine.prefix_cache import Entry, PrefixCache
from triptych.engine.runner import CacheFullError, Feed, Runner
from triptych.engine.waiting import WaitingLine

WORTH_ADOPTING = 32  # tokens gained before a half-read prompt swaps its state for a copy of another's


@dataclass(frozen=True)
class Work:
    sequence: Sequence
    feed: Feed
    completes: bool  # reads the sequence's last token, so that a new one follows
    drafted: int = 0


class Scheduler:
    def __init__(self, runner: Runner, prefix_cache_bytes: int, speculation: bool, cache_bytes: float) -> None:
        self._runner = runner
        self._cache_bytes = cache_bytes
        self._draft_rows = runner.draft_rows if speculation else 0
        self._oldest_first = False
        self._crowded = False  # a job was preempted: admit none until another leaves
        self.prefix_cache = PrefixCache(prefix_cache_bytes, runner.rewinds)
        self.waiting = WaitingLine()
        self.running: list[Job] = []

    def plan(self) -> list[Work]:
        """One token, plus any draft, for each decoding sequence, then one chunk of prompts."""
        self._admit()
        sequences = [sequence for job in self.running for sequence in job.sequences]
        for sequence in sequences:
            if sequence.state is None:
                self._adopt_prefix(sequence, sequences)
                self._check_memory(sequences)
        draft_limit = self._draft_rows // max(1, len(sequences)) - 1
        work = [self._decode(sequence, draft_limit) for sequence in sequences if sequence.pending == 1]

        # Taking turns lets a short prompt pass a long one without ever starving it.
        reading = [sequence for sequence in sequences if sequence.pending > 1]
        self._oldest_first = not self._oldest_first
        if not self._oldest_first:
            reading.sort(key=lambda sequence: sequence.pending)
        budget = self._runner.chunk_tokens
        for sequence in reading:
            if budget <= 0:
                break
            self._adopt_prefix(sequence, sequences)
            work.append(self._prefill(sequence, budget))
            budget -= self._runner.chunk_tokens if work[-1].feed.span else len(work[-1].feed.tokens)

        for item in work:
            item.feed.state.reserve(item.feed.state.length + len(item.feed.tokens))
        self._check_memory(sequences)
        return work

    def make_room(self) -> bool:
        """Free cache memory: kept prefixes first, then a job, which is recomputed later."""
        if self.prefix_cache.evict():
            return True
        if len(self.running) < 2:
            return False
        job = self._newest_of_greediest()
        self.running.remove(job)
        self.forget(job)
        self.waiting.put_back(job)
        self._crowded = True
        return True

    def forget(self, job: Job) -> None:
        for sequence in job.sequences:
            sequence.state = None

    def snapshot(self, sequence: Sequence) -> None:
        """Keep a copy at a message's end, for states that cannot be cut back to it later."""
        if sequence.state and sequence.computed in self._checkpoints(sequence.job):
            self.prefix_cache.put(sequence.key, sequence.state.fork(sequence.computed))

    def retire(self, sequence: Sequence) -> None:
        job = sequence.job
        job.sequences.remove(sequence)
        self._shelve(sequence)
        if job.sequences:
            return
        (self.running if job in self.running else self.waiting).remove(job)
        self._crowded = False

    def remove(self, job: Job) -> None:
        for sequence in list(job.sequences):
            self.retire(sequence)

    def _admit(self) -> None:
        """Oldest first, but among the clients that have the fewest rows, so that a flood starves nobody."""
        while self.waiting:
            rows = self._rows_by_client()
            job = min(self.waiting.firsts(), key=lambda job: rows[job.client])
            if self.running and (self._crowded or rows.total() + job.width > self._runner.max_sequences):
                victim = self._newest_of_greediest()
                alone = sum(other.client == victim.client for other in self.running) == 1
                if rows[job.client] or (alone and victim.width <= job.width):
                    break
                if not alone:  # else the newcomer rides along, over the usual size of a batch
                    self.running.remove(victim)
                    for sequence in victim.sequences:
                        self._shelve(sequence)
                    self.waiting.put_back(victim)
                elif rows.total() >= 2 * self._runner.max_sequences or self._crowded:
                    break
            self.waiting.remove(job)
            self.running.append(job)

    def _rows_by_client(self) -> Counter[str]:
        return Counter(job.client for job in self.running for _ in range(job.width))

    def _newest_of_greediest(self) -> Job:
        rows = self._rows_by_client()
        return max(reversed(self.running), key=lambda job: rows[job.client])

    def _shelve(self, sequence: Sequence) -> None:
        if sequence.state:
            self.prefix_cache.put(sequence.key, sequence.state)
            sequence.state = None

    def _check_memory(self, sequences: list[Sequence]) -> None:
        in_use = sum(sequence.state.nbytes for sequence in sequences if sequence.state)
        while in_use + self.prefix_cache.nbytes > self._cache_bytes:
            if not self.prefix_cache.evict():
                raise CacheFullError

    def _adopt_prefix(self, sequence: Sequence, others: list[Sequence]) -> None:
        job = sequence.job
        before = sequence.computed
        # The last token is always computed, for its logits; scoring needs those of every token.
        usable = len(job.prompt_scores) if job.score_prompt and not job.prompt_read else len(sequence.tokens) - 1
        usable = next((span.start for span in job.prompt.spans if span.start < usable < span.end), usable)
        running = [Entry(other.key[: other.computed], other.state) for other in others if other.state]
        try:
            found = self.prefix_cache.take(sequence.key[:usable], running, before + WORTH_ADOPTING if before else 0)
        except CacheFullError:
            if job.prompt_read:
                raise
            found = None  # no room for a copy beside its original: reading the prompt afresh needs less
        sequence.state = found or sequence.state or self._runner.new_state()
        if not job.prompt_read:
            job.cached_tokens = min(usable, job.cached_tokens + sequence.computed - before)

    def _decode(self, sequence: Sequence, draft_limit: int) -> Work:
        job = sequence.job
        limit = min(draft_limit, job.sampling.max_tokens - sequence.generated - 1)
        if limit < 1 or not job.prompt_read or job.beams or sequence.constraint:
            return self._prefill(sequence, 1)
        draft = sequence.drafter.propose(sequence.tokens, limit)
        tokens = np.concatenate([sequence.tokens[-1:], draft])
        return Work(sequence, Feed(sequence.state, tokens, len(tokens), job.prompt), True, len(draft))

    def _prefill(self, sequence: Sequence, budget: int) -> Work:
        job, start = sequence.job, sequence.computed
        end = min(len(sequence.tokens), start + budget)
        if start < job.prompt_length:
            spans = [span for span in job.prompt.spans if span.start >= start]
            stops = [*self._checkpoints(job), *(span.start for span in spans[1:2])]
            end = min([end, *(stop for stop in stops if stop > start)])
            if spans and spans[0].start < end:
                end = max(end, spans[0].end)
        completes = end == len(sequence.tokens)
        wanted = end - start if job.score_prompt and not job.prompt_read else int(completes)
        return Work(sequence, Feed(sequence.state, sequence.tokens[start:end], wanted, job.prompt), completes)

    def _checkpoints(self, job: Job) -> list[int]:
        """The ends of the first message, often a shared system prompt, and of the last."""
        if self._runner.rewinds or job.prompt_read:
            return []
        ends = np.flatnonzero(np.isin(job.prompt.token_ids[:-1], job.sampling.stop_token_ids)) + 1
        return [int(ends[0]), int(ends[-1])] if len(ends) else [job.prompt_length - 1]
