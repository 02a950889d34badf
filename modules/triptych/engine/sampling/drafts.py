"""Speculation by prompt lookup: guess that the text goes on as it did the last time."""

import numpy as np

SHORTEST_MATCH = 2
LONGEST_MATCH = 8
FIRST_REACH = 3


class Drafter:
    """Proposes tokens for one sequence: more after hits, and only on better evidence after misses."""

    def __init__(self) -> None:
        self._match_needed = SHORTEST_MATCH + 1
        self._reach = FIRST_REACH

    def propose(self, tokens: np.ndarray, limit: int) -> np.ndarray:
        ends = np.flatnonzero(tokens[:-1] == tokens[-1])
        matched = 1
        while matched < min(LONGEST_MATCH, len(tokens)):
            longer = ends[ends >= matched]
            longer = longer[tokens[longer - matched] == tokens[-1 - matched]]
            if not len(longer):
                break
            ends, matched = longer, matched + 1
        if not len(ends) or matched < self._match_needed:
            return tokens[:0]
        return tokens[ends[-1] + 1 :][: min(self._reach, limit)]

    def record(self, proposed: int, accepted: int) -> None:
        if accepted == proposed:
            self._reach = max(self._reach, 2 * proposed + 1)
            self._match_needed = max(SHORTEST_MATCH, self._match_needed - 1)
        elif accepted:
            self._reach = max(FIRST_REACH, (self._reach + accepted) // 2)
        else:
            self._reach = FIRST_REACH
            self._match_needed = min(LONGEST_MATCH, self._match_needed + 1)
