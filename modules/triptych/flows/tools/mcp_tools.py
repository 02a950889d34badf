"""The tools of the servers in the owner's file. All who name one file share its servers."""

import asyncio
import atexit
import functools
import json
import logging
import re
import threading
import time
from collections import Counter
from collections.abc import Coroutine
from concurrent.futures import Future, wait
from pathlib import Path
from typing import TYPE_CHECKING, Any

from triptych.concurrency.threads import POLL_SECONDS, outcome
from triptych.flows.tools.mcp_file import ServerEntry, read_mcp_file
from triptych.flows.tools.runnable import OutcomeUnknown, Runnable, ToolError
from triptych.streams.stream import Stream

if TYPE_CHECKING:
    from triptych.flows.tools.mcp_connection import Connection

logger = logging.getLogger(__name__)

LONGEST_RESULT = 20_000  # characters
RETRY_SECONDS = 30
REFRESH_SECONDS = 2
Json = dict[str, Any]

_opened: dict[Path, "McpServers"] = {}
_opening = threading.Lock()


class McpServers:
    def __init__(self, entries: dict[str, ServerEntry]) -> None:
        from triptych.flows.tools.mcp_connection import Connection

        self.entries = entries
        self._connections = [Connection(name, entry) for name, entry in entries.items()]
        self._refreshing: dict[Connection, Future[None]] = {}
        self._is_closed = False
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="triptych-mcp", daemon=True).start()
        self._listed, self._tried = self._begin(self._list()), time.monotonic()

    def tools(self, owner: bool = True) -> list[Runnable]:
        """Waits for the first start, and briefly for a changed list. A server that failed joins once it is up."""
        outcome(self._listed)
        if self._is_closed:
            return []
        if time.monotonic() - self._tried > RETRY_SECONDS:
            self._tried = time.monotonic()
            self._begin(self._list())
        connections = self._open_to(owner)
        wait([self._refresh(each) for each in connections], REFRESH_SECONDS)
        offered = [(each, tool) for each in connections for tool in each.tools]
        offered = [(each, tool) for each, tool in offered if tool["name"] not in each.entry.disabled_tools]
        uses = Counter(tool["name"] for _, tool in offered)
        return [self._runnable(each, tool, is_ambiguous=uses[tool["name"]] > 1) for each, tool in offered]

    def absent(self, owner: bool = True) -> list[str]:
        """The servers that have given no tools."""
        return [each.name for each in self._open_to(owner) if not each.tools]

    def close(self) -> None:
        self._is_closed = True
        for closing in [self._begin(each.close()) for each in self._connections]:
            closing.result()
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _begin(self, work: Coroutine[Any, Any, Any]) -> Future[Any]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    async def _list(self) -> None:
        openings = (each.open() for each in self._connections if not each.tools)
        for result in await asyncio.gather(*openings, return_exceptions=True):
            if isinstance(result, Exception):
                logger.warning("%s Its tools are left out.", result)

    def _open_to(self, owner: bool) -> list["Connection"]:
        return [each for each in self._connections if owner or each.entry.public]

    def _refresh(self, connection: "Connection") -> Future[None]:
        """Those who ask meanwhile share one listing, or a slow server's would pile up."""
        if connection not in self._refreshing or self._refreshing[connection].done():
            self._refreshing[connection] = self._begin(connection.refresh())
        return self._refreshing[connection]

    def _runnable(self, connection: "Connection", tool: Json, is_ambiguous: bool) -> Runnable:
        name = f"{connection.name}_{tool['name']}" if is_ambiguous else tool["name"]
        return Runnable(
            re.sub(r"[^\w.:-]", "_", name, flags=re.ASCII)[-128:],
            str(tool.get("description") or ""),
            tool["inputSchema"] if isinstance(tool.get("inputSchema"), dict) else {"type": "object"},
            functools.partial(self._call, connection, tool),
            needs_approval=not connection.entry.approves(tool["name"]),
        )

    def _call(self, connection: "Connection", tool: Json, arguments: Json, stream: Stream) -> str:
        if self._is_closed:
            raise ToolError(f"The server {connection.name} was closed.")
        # What JSON in UTF-8 cannot carry would otherwise break the transport, under every call.
        json.dumps(arguments, ensure_ascii=False, allow_nan=False).encode()
        calling = self._begin(connection.call(tool, arguments))
        stream.on_end(calling.cancel)
        while not calling.done() and self._loop.is_running():
            wait([calling], POLL_SECONDS)
        if not calling.done():
            raise OutcomeUnknown(f"The server {connection.name} was closed in the middle of the call.")
        text = _in_words(result := calling.result())
        if len(text) > LONGEST_RESULT:
            text = f"{text[:LONGEST_RESULT]}\n[{len(text) - LONGEST_RESULT:,} more characters are left out]"
        if result.get("isError"):
            raise ToolError(text)
        return text


def mcp_servers(path: str | Path) -> McpServers:
    """They start in the background. A file that has changed replaces them."""
    entries, key = read_mcp_file(path), Path(path).expanduser().resolve()
    with _opening:
        if key in _opened and _opened[key].entries != entries:
            _opened.pop(key).close()
        if key not in _opened:
            _opened[key] = McpServers(entries)
        return _opened[key]


@atexit.register
def close_mcp_servers() -> None:
    with _opening:
        while _opened:
            _opened.popitem()[1].close()


def _in_words(result: Json) -> str:
    texts = [_as_text(block) for block in result.get("content") or () if isinstance(block, dict)]
    if (data := result.get("structuredContent")) is None:
        return "\n".join(texts)
    # Most servers repeat the data as text: whole or an item a block, and a bare value under "result".
    bare = data["result"] if isinstance(data, dict) and list(data) == ["result"] else data
    values = list(map(_parsed, texts))
    if texts and texts in ([bare], bare):
        return "\n".join(texts)
    if texts and values in ([data], [bare], bare):
        return "\n".join(_readable(value) if "\\u" in text else text for text, value in zip(texts, values, strict=True))
    others = [text for text, value in zip(texts, values, strict=True) if text and value != data]
    return "\n".join([*others, _readable(data)])


def _as_text(block: Json) -> str:
    inner = block["resource"] if isinstance(block.get("resource"), dict) else block
    said = inner.get("text")
    return said if isinstance(said, str) else f"[{inner.get('uri', block.get('type'))}: not shown]"


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _readable(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
