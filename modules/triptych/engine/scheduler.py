"""Decides which tokens each step reads, and owns every sequence's state."""

import logging
import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from triptych.engine.draft_model import DraftModel
from triptych.engine.job import Job, Sequence
from triptych.engine.kv.blocks import outside_spans, shared_length
from triptych.engine.kv.cache import CacheFullError, State
from triptych.engine.kv.disk import DiskCache
from triptych.engine.runner import Feed, Runner
from triptych.engine.waiting import WaitingLine

logger = logging.getLogger(__name__)

WORTH_KEEPING = 48  # tokens read afresh, by a job that nothing follows
MOST_SCORED = 256  # tokens of a prompt in one step, since each has a row of logits that no budget counts
UNKNOWN = np.zeros(1, np.int64)
WORTH_ADOPTING = 32  # tokens gained before a half-read prompt swaps its state for another's


@dataclass(slots=True)
class Work:
    sequence: Sequence
    feed: Feed
    completes: bool  # reads the sequence's last token, so that a new one follows


class PlanningError(Exception):
    """One job's part of a step could not be planned."""

    def __init__(self, job: Job, error: Exception) -> None:
        super().__init__(error)
        self.job, self.error = job, error


class Scheduler:
    def __init__(
        self, runner: Runner, speculation: bool, draft_model: DraftModel | None, disk: DiskCache | None = None
    ) -> None:
        self.draft_model = draft_model
        self._runner = runner
        self._cache = runner.cache
        self._disk = disk
        self._draft_rows = runner.draft_rows if speculation else 0
        self._oldest_first = False
        # Set when a job is preempted, and raised as jobs end. To admit all again would plan the step once for each.
        self._most_jobs = math.inf
        self.waiting = WaitingLine()
        self.running: list[Job] = []
        self.prefill_tokens = 0  # in the step that was planned last

    def plan(self) -> list[Work]:
        """One token, plus any draft, for each decoding sequence, then one chunk of prompts."""
        self._admit()
        sequences = [sequence for job in self.running for sequence in job.sequences]
        ready = [sequence for sequence in sequences if not sequence.drawn]
        adopted = set()
        for sequence in ready:
            if sequence.state and sequence.state.stretched != self._is_stretched(sequence):
                self._free(sequence)
            if sequence.state is None:
                with _planning(sequence.job):
                    self._adopt_prefix(sequence, sequences)
                adopted.add(sequence)
        work = [self._run_ahead(sequence) for sequence in sequences if sequence.drawn and self._can_run_ahead(sequence)]
        draft_limit = self._draft_limit(len(sequences))
        for sequence in ready:
            if sequence.pending == 1:
                with _planning(sequence.job):
                    work.append(self._decode(sequence, draft_limit))

        # Taking turns lets a short prompt pass a long one without ever starving it.
        reading = [sequence for sequence in ready if sequence.pending > 1]
        self._oldest_first = not self._oldest_first
        if not self._oldest_first:
            reading.sort(key=lambda sequence: sequence.pending)
        budget = self._runner.chunk_tokens
        for sequence in reading:
            if budget <= 0:
                break
            with _planning(sequence.job):
                if sequence not in adopted:
                    self._adopt_prefix(sequence, sequences)
                if self._follows(sequence, work):
                    continue
                self._note_shared_opening(sequence, reading)
                work.append(self._prefill(sequence, budget))
            budget -= self._runner.chunk_tokens if work[-1].feed.span else len(work[-1].feed.tokens)

        for item in work:
            self._reserve(item)
        self.prefill_tokens = sum(len(item.feed.tokens) for item in work if item.sequence in reading)
        return work

    def expects_drafts(self) -> bool:
        """A draft follows from the last token, and so gains more than a step that is launched before that is known."""
        if self._draft_limit(sum(len(job.sequences) for job in self.running)) < 1:
            return False
        sequences = (each for job in self.running for each in job.sequences if self._may_draft(each))
        return any(self.draft_model or len(each.drafter.propose(each.tokens, 1)) for each in sequences)

    def make_room(self) -> bool:
        """Free cache memory: kept prefixes first, then a job, which is recomputed later."""
        if self._cache.evict():
            return True
        if len(self.running) < 2:
            return False
        job = self._newest_of_greediest()
        self.running.remove(job)
        self.forget(job)
        self.waiting.put_back(job)
        self._most_jobs = len(self.running)
        return True

    def forget(self, job: Job) -> None:
        for sequence in job.sequences:
            self._free(sequence)

    def rebranch(self, job: Job, survivors: list[tuple[int, int]]) -> None:
        """Replace a job's beams, given each new one's parent and token. A parent's first child gets its state."""
        parents, children = job.sequences, []
        for index, (parent, token) in enumerate(survivors):
            children.append(child := parents[parent].branch(index))
            child.state, parents[parent].state = parents[parent].state, None
            child.append(token)
        self.forget(job)
        job.sequences = children

    def snapshot(self, sequence: Sequence) -> None:
        """For states that cannot be cut back later: keep a copy at a message's end, and the longest that fits."""
        state, job = sequence.state, sequence.job
        if not state or self._cache.rewinds:
            return
        if state.length in self._checkpoints(job) or self._cache.outgrows_keeping(state, self._runner.chunk_tokens):
            self._keep_state(self._cache.fork(state, state.length), sequence)

    def settle_draft(self, sequence: Sequence, proposed: int, accepted: int) -> None:
        if sequence.state:
            self._cache.take_back(sequence.state, len(sequence.tokens) - 1)
        if not (self.draft_model and self.draft_model.record(sequence, accepted)):
            sequence.drafter.record(proposed, accepted)

    def retire(self, sequence: Sequence) -> None:
        job = sequence.job
        job.sequences.remove(sequence)
        if job.is_last and 0 < job.cached_tokens > job.prompt_length - WORTH_KEEPING:
            self._free(sequence)
        self._keep(sequence)
        if job.sequences:
            return
        (self.running if job in self.running else self.waiting).remove(job)
        self._most_jobs = self._most_jobs + 1 if self.waiting else math.inf
        if not (self.running or self.waiting):
            self._cache.rest()

    def remove(self, job: Job) -> None:
        for sequence in list(job.sequences):
            self.retire(sequence)

    def _admit(self) -> None:
        """Oldest first, but among the clients that have the fewest rows, so that a flood starves nobody."""
        while self.waiting:
            rows = self._rows_by_client()
            job = min(self.waiting.firsts(), key=lambda job: rows[job.client])
            crowded = len(self.running) >= self._most_jobs
            if self.running and (crowded or rows.total() + job.width > self._runner.max_sequences):
                victim = self._newest_of_greediest()
                alone = sum(other.client == victim.client for other in self.running) == 1
                if rows[job.client] or (alone and victim.width <= job.width):
                    break
                if not alone:  # else the newcomer rides along, over the usual size of a batch
                    self.running.remove(victim)
                    for sequence in victim.sequences:
                        self._keep(sequence)
                    self.waiting.put_back(victim)
                elif rows.total() >= 2 * self._runner.max_sequences or crowded:
                    break
            self.waiting.remove(job)
            self.running.append(job)

    def _rows_by_client(self) -> Counter[str]:
        return Counter(job.client for job in self.running for _ in range(job.width))

    def _newest_of_greediest(self) -> Job:
        rows = self._rows_by_client()
        return max(reversed(self.running), key=lambda job: rows[job.client])

    def _keep(self, sequence: Sequence) -> None:
        state, sequence.state = sequence.state, None
        try:
            if self.draft_model:
                self.draft_model.release(sequence)
            if state:
                self._keep_state(state, sequence)
        except Exception:  # which costs a later request some time, and so must fail none
            logger.warning("A prefix could not be kept.", exc_info=True)

    def _keep_state(self, state: State, sequence: Sequence) -> None:
        tail = self._cache.keep(state, sequence.job.cache_seed, sequence.keys)
        if tail and self._disk and sequence.job.on_disk:
            self._disk.writer.note(tail)

    def _free(self, sequence: Sequence) -> None:
        if self.draft_model:
            self.draft_model.release(sequence, keep=False)
        if sequence.state:
            self._cache.free(sequence.state)
            sequence.state = None

    def _is_stretched(self, sequence: Sequence) -> bool:
        return len(sequence.tokens) > self._runner.rope_switch

    def _adopt_prefix(self, sequence: Sequence, others: list[Sequence]) -> None:
        """Go on from the longest start of its tokens that is kept, or that a running sequence has."""
        job, cache = sequence.job, self._cache
        before, keys, stretched = sequence.computed, sequence.keys, self._is_stretched(sequence)
        # The last token is always computed, for its logits; scoring needs those of every token.
        usable = len(job.prompt_scores) if job.score_prompt and not job.prompt_read else len(sequence.tokens) - 1
        usable = 0 if job.reads_all and not job.prompt_read else outside_spans(keys, usable)
        source, length = self._longest_running(sequence, usable, others, before + WORTH_ADOPTING if before else 0)
        is_new = not (sequence.state or job.prompt_read)
        kept = self._disk if self._disk and job.on_disk and is_new else cache
        found = kept.resume(job.cache_seed, keys[:usable], stretched, length) if length < usable else None
        if found := found or (source and cache.fork(source, length)):
            self._free(sequence)
        sequence.state = found or sequence.state or cache.new_state(stretched)
        if not job.prompt_read:
            job.cached_tokens = min(usable, job.cached_tokens + sequence.computed - before)

    def _longest_running(
        self, sequence: Sequence, usable: int, others: list[Sequence], more_than: int
    ) -> tuple[State | None, int]:
        """The state that shares most of the sequence's first `usable` tokens, and how many."""
        best, length, keys = None, more_than, sequence.keys[:usable]
        for other in others:
            state = other.state
            if not state or length >= min(usable, state.length, len(other.tokens)):
                continue
            if (other.job.cache_seed, state.stretched) != (sequence.job.cache_seed, self._is_stretched(sequence)):
                continue
            # Most differ at the first token that would make them better, and so need no comparing.
            if other.tokens[length] == sequence.tokens[length]:
                shared = shared_length(other.keys[: state.length], keys)
                if shared > length and self._cache.resumable(state, shared):
                    best, length = state, shared
        return best, length

    def _follows(self, sequence: Sequence, work: list[Work]) -> bool:
        """Whether another is about to read the same tokens, which this one can then adopt."""
        start, job = sequence.computed, sequence.job
        if job.score_prompt or job.reads_all or job.prompt_read:
            return False
        opening = sequence.keys[: start + WORTH_ADOPTING + 1]
        leaders = (each.sequence for each in work if each.sequence.computed == start and not each.feed.drafted)
        return sequence.pending > WORTH_ADOPTING + 1 and any(
            leader.job.cache_seed == job.cache_seed and shared_length(leader.keys, opening) == len(opening)
            for leader in leaders
        )

    def _note_shared_opening(self, sequence: Sequence, others: list[Sequence]) -> None:
        """A state that cannot be cut back is of use to the other rows of a batch only if it is copied just there."""
        job = sequence.job
        if self._cache.rewinds or job.shared_opening is not None:
            return
        if others := [other for other in others if other is not sequence and other.job.cache_seed == job.cache_seed]:
            lengths = [shared_length(other.keys, sequence.keys) for other in others]
            length = outside_spans(sequence.keys, min(sorted(lengths)[(len(lengths) - 1) // 2], job.prompt_length - 1))
            job.shared_opening = length if length > sequence.computed + WORTH_ADOPTING // 4 else 0

    def _reserve(self, work: Work) -> None:
        while True:
            try:
                return self._cache.reserve(work.feed.state, work.feed.state.length + len(work.feed.tokens))
            except CacheFullError:
                if not self._cache.evict():
                    raise
            except Exception as error:
                raise PlanningError(work.sequence.job, error) from error

    def _can_run_ahead(self, sequence: Sequence) -> bool:
        """Else it sits out one step. New samples have yet to share the state that read their prompt."""
        job, length = sequence.job, len(sequence.tokens)
        if length + 1 - job.prompt_length >= job.sampling.max_tokens or length == self._runner.rope_switch:
            return False
        return bool(sequence.state and job.sequences[-1].state)

    def _run_ahead(self, sequence: Sequence) -> Work:
        job = sequence.job
        feed: Feed = Feed(sequence.state, UNKNOWN, 1, job.prompt, 0, job.adapter, sequence.drawn, job.taps)
        return Work(sequence, feed, True)

    def _draft_limit(self, sequences: int) -> int:
        return self._draft_rows // max(1, sequences) - 1

    def _may_draft(self, sequence: Sequence) -> bool:
        return sequence.job.prompt_read and not sequence.job.beams and not sequence.constraint

    def _decode(self, sequence: Sequence, draft_limit: int) -> Work:
        job = sequence.job
        limit = min(draft_limit, job.sampling.max_tokens - sequence.generated - 1)
        if not self._is_stretched(sequence):
            limit = min(limit, self._runner.rope_switch - len(sequence.tokens))
        if limit < 1 or not self._may_draft(sequence):
            return self._prefill(sequence, 1)
        draft = sequence.drafter.propose(sequence.tokens, limit)
        if self.draft_model and not len(draft):  # looking up is free, so it goes first
            draft = self.draft_model.propose(sequence, limit)
        tokens = np.concatenate([sequence.tokens[-1:], draft])
        feed: Feed = Feed(sequence.state, tokens, len(tokens), job.prompt, len(draft), job.adapter, taps=job.taps)
        return Work(sequence, feed, True)

    def _prefill(self, sequence: Sequence, budget: int) -> Work:
        job, start = sequence.job, sequence.computed
        is_scored = job.score_prompt and not job.prompt_read
        end = min(len(sequence.tokens), start + (min(budget, MOST_SCORED) if is_scored else budget))
        if start < job.prompt_length:
            spans = [span for span in job.prompt.spans if span.start >= start]
            stops = [*self._checkpoints(job), *(span.start for span in spans[1:2])]
            end = min([end, *(stop for stop in stops if stop > start)])
            if spans and spans[0].start < end:
                end = max(end, spans[0].end)
        completes = end == len(sequence.tokens)
        logit_rows = end - start if is_scored else int(completes)
        tokens = sequence.tokens[start:end]
        feed: Feed = Feed(sequence.state, tokens, logit_rows, job.prompt, adapter=job.adapter, taps=job.taps)
        return Work(sequence, feed, completes)

    def _checkpoints(self, job: Job) -> list[int]:
        """The ends of the first message, often a system prompt, of the last, and of an opening that others share."""
        if self._cache.rewinds or job.prompt_read:
            return []
        ends = np.flatnonzero(np.isin(job.prompt.token_ids[:-1], job.sampling.stop_token_ids)) + 1
        shared = [job.shared_opening] if job.shared_opening else []
        return [int(ends[0]), int(ends[-1]), *shared] if len(ends) else [job.prompt_length - 1, *shared]


@contextmanager
def _planning(job: Job) -> Iterator[None]:
    try:
        yield
    except CacheFullError:
        raise
    except Exception as error:
        raise PlanningError(job, error) from error
