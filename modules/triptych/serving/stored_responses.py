"""Stored responses: in memory, bounded in size and age, and each visible only to the client that made it."""

import time
from collections.abc import Callable
from typing import Protocol

from triptych.concurrency.quotas import FairStore

MAX_BYTES = 256 * 10**6
MAX_AGE_SECONDS = 3600
ENTRY_OVERHEAD = 500


class Store(Protocol):
    """Methods may block, since a cluster's store is in another process."""

    def put(self, client: str, response_id: str, record: bytes) -> None: ...

    def get(self, client: str, response_id: str) -> bytes | None: ...

    def delete(self, client: str, response_id: str) -> bool: ...


class MemoryStore:
    def __init__(self, max_bytes: int = MAX_BYTES, clock: Callable[[], float] = time.monotonic) -> None:
        self._records: FairStore[bytes] = FairStore(max_bytes, MAX_AGE_SECONDS, clock)

    def put(self, client: str, response_id: str, record: bytes) -> None:
        self._records.put(client, response_id, record, len(record) + ENTRY_OVERHEAD)

    def get(self, client: str, response_id: str) -> bytes | None:
        return self._records.get(client, response_id)

    def delete(self, client: str, response_id: str) -> bool:
        return self._records.pop(client, response_id) is not None
