"""One MCP server. It is started when it is needed, and again after it has died or hung."""

import asyncio
import logging
import os
import tempfile
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from typing import IO, Any

import anyio
import httpx
from mcp import ClientSession, McpError, StdioServerParameters, stdio_client, types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from triptych.flows.tools.mcp_file import ServerEntry
from triptych.flows.tools.runnable import ToolError

LEAST_START_SECONDS = 30  # npx and uvx first download the server
PING_SECONDS = 2
MOST_LIST_PAGES = 100
# Each fault is reported to whoever made the call. The package would also print its traceback.
logging.getLogger("mcp.client").setLevel(logging.CRITICAL)


class Connection:
    """Every method runs on one event loop."""

    def __init__(self, name: str, entry: ServerEntry) -> None:
        self.name, self.entry = name, entry
        self.tools: list[types.Tool] = []
        self._holder: asyncio.Task[None] | None = None
        self._session: asyncio.Future[ClientSession]
        self._dismissed: asyncio.Event
        self._holders: set[asyncio.Task[None]] = set()  # also those that are still ending their server

    async def open(self) -> ClientSession:
        if not self._holder or self._holder.done() or self._dismissed.is_set():
            self._session, self._dismissed = asyncio.get_running_loop().create_future(), asyncio.Event()
            self._holder = asyncio.create_task(self._hold(self._session, self._dismissed))
            self._holders.add(self._holder)
            self._holder.add_done_callback(self._holders.discard)
        return await asyncio.shield(self._session)

    async def call(self, tool: str, arguments: dict[str, Any]) -> types.CallToolResult:
        session = await self.open()
        if not await self._answers(session, self._dismissed, patient=True):  # it has died since the last call
            session = await self.open()
        holder, dismissed, seconds = self._holder, self._dismissed, self.entry.timeout
        assert holder
        calling = asyncio.create_task(session.call_tool(tool, arguments))
        try:
            await asyncio.wait([calling, holder], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            if calling.done():
                return calling.result()
        except McpError as error:
            if error.error.code != types.CONNECTION_CLOSED:
                raise ToolError(error.error.message) from None
        except (anyio.ClosedResourceError, anyio.BrokenResourceError):
            pass
        finally:
            timed_out = calling.cancel() and not holder.done()
        if timed_out:
            await self._answers(session, dismissed, patient=False)  # other calls may be going on well
            raise ToolError(f"The server {self.name} did not answer in {seconds:g} seconds.")
        dismissed.set()
        raise ToolError(f"The server {self.name} stopped in the middle of the call.")

    async def close(self) -> None:
        if self._holder:
            self._dismissed.set()
            if not self._session.done():
                self._holder.cancel()
        await asyncio.gather(*self._holders, return_exceptions=True)

    async def _answers(self, session: ClientSession, dismissed: asyncio.Event, patient: bool) -> bool:
        """If not, it is ended. One that is busy with another call may be slow to answer, which `patient` forgives."""
        try:
            await asyncio.wait_for(session.send_ping(), PING_SECONDS)
            return True
        except Exception as error:
            refused = isinstance(error, McpError) and error.error.code == types.METHOD_NOT_FOUND
            if refused or (patient and isinstance(error, TimeoutError) and not dismissed.is_set()):
                return True
        dismissed.set()
        return False

    async def _hold(self, opened: asyncio.Future[ClientSession], dismissed: asyncio.Event) -> None:
        """The package's contexts must be left by the task that entered them."""
        cause = "it was closed"
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            try:
                async with AsyncExitStack() as stack:
                    reader, writer, *_ = await stack.enter_async_context(await self._transport(log, stack))
                    session = await stack.enter_async_context(ClientSession(reader, writer))
                    async with asyncio.timeout(max(LEAST_START_SECONDS, self.entry.timeout)):
                        has_tools = (await session.initialize()).capabilities.tools
                        self.tools = await _every_tool(session) if has_tools else []
                    opened.set_result(session)
                    await dismissed.wait()
            except Exception as error:
                cause = _in_words(error)
            finally:
                dismissed.set()
                if not opened.done():
                    log.seek(0)
                    said = log.read(10**6).strip().rpartition("\n")[2][:300]
                    message = f"The server {self.name} could not be started: {cause}."
                    opened.set_exception(ToolError(f"{message} It said: {said!r}" if said else message))
                    with suppress(ToolError):
                        opened.result()  # or asyncio would complain, if its caller has left

    async def _transport(self, log: IO[str], stack: AsyncExitStack) -> AbstractAsyncContextManager[Any]:
        entry = self.entry
        if entry.command:
            command, folder = os.path.expanduser(entry.command), entry.cwd and os.path.expanduser(entry.cwd)
            program = StdioServerParameters(command=command, args=entry.args, env=entry.env, cwd=folder)
            return stdio_client(program, log)  # type: ignore[arg-type]
        if entry.type == "sse" or (not entry.type and entry.url.rstrip("/").endswith("/sse")):
            return sse_client(entry.url, entry.headers)
        client = httpx.AsyncClient(headers=entry.headers, timeout=httpx.Timeout(30, read=None), follow_redirects=True)
        return streamable_http_client(entry.url, http_client=await stack.enter_async_context(client))


async def _every_tool(session: ClientSession) -> list[types.Tool]:
    tools, cursor = [], None
    for _ in range(MOST_LIST_PAGES):
        page = await session.list_tools(params=types.PaginatedRequestParams(cursor=cursor))
        tools += page.tools
        if not (cursor := page.nextCursor):
            break
    return tools


def _in_words(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, httpx.HTTPStatusError):  # its own words quote the URL, which may hold a key
        return f"it answered {error.response.status_code}"
    return "it did not answer" if isinstance(error, TimeoutError) else str(error).rstrip(".") or type(error).__name__
