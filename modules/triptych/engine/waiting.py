"""The jobs that wait for a place in the batch. However many one client queues, a step costs no more."""

import itertools
from collections import OrderedDict
from collections.abc import Iterator

from triptych.engine.job import Job


class WaitingLine:
    """The engine's thread changes it; any thread may read it."""

    def __init__(self) -> None:
        self._lines: dict[str, OrderedDict[Job, int]] = {}  # each client's jobs in order, with their tickets
        self._tickets = itertools.count(1)
        self._length = 0

    def append(self, job: Job) -> None:
        self._lines.setdefault(job.client, OrderedDict())[job] = next(self._tickets)
        self._length += 1

    def put_back(self, job: Job) -> None:
        """Ahead of all others, for a job that was running."""
        self.append(job)
        line = self._lines[job.client]
        line[job] *= -1
        line.move_to_end(job, last=False)

    def remove(self, job: Job) -> None:
        del self._lines[job.client][job]
        self._length -= 1
        if not self._lines[job.client]:
            del self._lines[job.client]

    def firsts(self) -> list[Job]:
        """Each client's next job, the oldest first."""
        heads = [next(iter(line.items())) for line in self._lines.values()]
        return [job for job, _ in sorted(heads, key=lambda head: head[1])]

    def place_of(self, job: Job) -> int:
        """From 1, or 0 for a job that is not waiting. Clients take turns, so another's flood counts only in part."""
        line = self._lines.get(job.client, OrderedDict())
        own = list(line.values())
        if (ticket := line.get(job)) not in own:
            return 0
        turns = own.index(ticket) + 1
        ahead = [list(itertools.islice(each.values(), turns)) for each in list(self._lines.values())]
        return sum(other <= ticket for tickets in ahead for other in tickets)

    def __iter__(self) -> Iterator[Job]:
        return iter([job for line in list(self._lines.values()) for job in list(line)])

    def __len__(self) -> int:
        return self._length
