"""How long a request waited for its first token, and how fast the rest came."""

import time

from triptych.types import Stats, Usage


class Stopwatch:
    def __init__(self) -> None:
        self._started = time.perf_counter()
        self._first_token: float | None = None

    def restart(self) -> None:
        self._started = time.perf_counter()

    def note_token(self) -> None:
        self._first_token = self._first_token or time.perf_counter()

    def stats(self, usage: Usage, choices: int) -> Stats:
        now = time.perf_counter()
        first = self._first_token or now
        later_tokens = usage.completion_tokens - choices
        rate = later_tokens / (now - first) if later_tokens > 0 and now - first > 1e-3 else 0.0
        return Stats(round((first - self._started) * 1000, 1), round((now - self._started) * 1000, 1), round(rate, 2))
