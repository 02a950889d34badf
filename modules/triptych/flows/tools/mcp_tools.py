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
from concurrent.futures import Future
from pathlib import Path
from typing import TYPE_CHECKING, Any

from triptych.flows.tools.mcp_file import ServerEntry, read_mcp_file
from triptych.flows.tools.runnable import Runnable, ToolError
from triptych.streams.stream import Stream
from triptych.threads import outcome

if TYPE_CHECKING:
    from triptych.flows.tools.mcp_connection import Connection

logger = logging.getLogger(__name__)

LONGEST_RESULT = 20_000  # characters
RETRY_SECONDS = 30

_opened: dict[Path, "McpServers"] = {}
_opening = threading.Lock()


class McpServers:
    def __init__(self, entries: dict[str, ServerEntry]) -> None:
        from triptych.flows.tools.mcp_connection import Connection

        self.entries = entries
        self._connections = [Connection(name, entry) for name, entry in entries.items()]
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="triptych-mcp", daemon=True).start()
        self._listed, self._tried = self._begin(self._list()), time.monotonic()

    def tools(self) -> list[Runnable]:
        """Waits only for the first start. A server that failed it is tried again meanwhile, and joins once it is up."""
        outcome(self._listed)
        if time.monotonic() - self._tried > RETRY_SECONDS:
            self._tried = time.monotonic()
            self._begin(self._list())
        offered = [(each, tool) for each in self._connections for tool in each.tools]
        offered = [(each, tool) for each, tool in offered if tool.name not in each.entry.disabled_tools]
        uses = Counter(tool.name for _, tool in offered)
        return [
            Runnable(
                re.sub(r"[^\w.:-]", "_", f"{each.name}_" * (uses[tool.name] > 1) + tool.name, flags=re.ASCII)[-128:],
                tool.description or "",
                tool.inputSchema,
                functools.partial(self._call, each, tool.name),
                needs_approval=not each.entry.approves(tool.name),
            )
            for each, tool in offered
        ]

    @property
    def absent(self) -> list[str]:
        """The servers that have given no tools."""
        return [each.name for each in self._connections if not each.tools]

    def close(self) -> None:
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

    def _call(self, connection: "Connection", tool: str, arguments: dict[str, Any], stream: Stream) -> str:
        if not self._loop.is_running():
            raise ToolError(f"The server {connection.name} was closed.")
        calling = self._begin(connection.call(tool, arguments))
        stream.on_end(calling.cancel)
        result = outcome(calling)
        text = "\n".join(map(_as_text, result.content)) or json.dumps(result.structuredContent)
        if len(text) > LONGEST_RESULT:
            text = f"{text[:LONGEST_RESULT]}\n[{len(text) - LONGEST_RESULT:,} more characters are left out]"
        if result.isError:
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


def _as_text(block: Any) -> str:
    said = getattr(block, "text", None) or getattr(getattr(block, "resource", None), "text", None)
    return "" if block.type == "text" and not said else said or f"[{getattr(block, 'uri', block.type)}: not shown]"
