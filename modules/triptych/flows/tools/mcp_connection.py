"""One MCP server. It is started when it is needed, and again after it has died or hung."""

import asyncio
import logging
import os
import tempfile
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack, suppress
from typing import IO, Any

import httpx
from mcp import StdioServerParameters, stdio_client
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import METHOD_NOT_FOUND

from triptych.flows.tools.mcp_file import ServerEntry
from triptych.flows.tools.mcp_session import ChannelSession, Disconnected, HttpSession, Json, RpcError, Session
from triptych.flows.tools.runnable import OutcomeUnknown, ToolError

logger = logging.getLogger(__name__)

LEAST_START_SECONDS = 30  # npx and uvx first download the server
PING_SECONDS = 2
MOST_LIST_PAGES = 100
MOST_RETRIES = 10  # of one call, at its server's wish
# Each fault is reported to whoever made the call. The package would also print its traceback.
logging.getLogger("mcp.client").setLevel(logging.CRITICAL)


class Connection:
    """Every method runs on one event loop."""

    def __init__(self, name: str, entry: ServerEntry) -> None:
        self.name, self.entry = name, entry
        self.tools: list[Json] = []
        self._holder: asyncio.Task[None] | None = None
        self._session: asyncio.Future[Session]
        self._dismissed: asyncio.Event
        self._holders: set[asyncio.Task[None]] = set()  # also those that are still ending their server
        self._calls: set[asyncio.Task[Any]] = set()
        self._listing = asyncio.Lock()
        self._is_list_stale = self._is_closed = False
        self._session_id: Callable[[], str | None] | None = None  # of a handshake over streamable HTTP

    @property
    def _is_sessionless(self) -> bool:
        """Such a server takes each request for a new client's, so neither side's notifications find their way."""
        return bool(self._session_id and not self._session_id())

    async def open(self) -> Session:
        if self._is_closed:
            raise ToolError(f"The server {self.name} was closed.")
        if not self._holder or self._holder.done() or self._dismissed.is_set():
            self._session, self._dismissed = asyncio.get_running_loop().create_future(), asyncio.Event()
            self._holder = _start(self._hold(self._session, self._dismissed), self._holders)
        return await asyncio.shield(self._session)

    async def refresh(self) -> None:
        """Lists the tools again if they may have changed. A stateless server says so only to subscribers."""
        async with self._listing:
            if not self._holder or self._dismissed.is_set() or not self._session.done():
                return
            if (session := self._session.result()).stateless or self._is_sessionless or self._is_list_stale:
                try:
                    await asyncio.wait_for(self._list(session), self.entry.timeout)
                except (RpcError, Disconnected, TimeoutError):
                    self._is_list_stale = True

    async def call(self, tool: Json, arguments: Json) -> Json:
        try:
            session = await self.open()
            if not await self._answers(session, self._dismissed, patient=True):  # it has died since the last call
                session = await self.open()
        except ToolError as error:
            logger.warning("%s", error)  # what a server says as it fails may hold a key, and a visitor may be calling
            raise ToolError(f"The server {self.name} could not be started.") from None
        holder, dismissed, seconds = self._holder, self._dismissed, self.entry.timeout
        assert holder
        calling, is_late = _start(_call(session, tool, arguments), self._calls), False
        try:
            await asyncio.wait([calling, holder], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            if calling.done() and not calling.cancelled():
                return calling.result()
            is_late = True
        except RpcError as error:
            raise ToolError(str(error)) from None
        except Disconnected:
            pass
        finally:
            if was_abandoned := calling.cancel() and not holder.done():
                await asyncio.wait([calling])
                # A server that is deaf to the cancellation is ended, though a Stop must not cost others their calls.
                await self._answers(session, dismissed, patient=not is_late and bool(self._calls - {calling}))
                if self._is_sessionless and not self._calls - {calling}:
                    dismissed.set()  # to hang up is all that it notices
        if was_abandoned:
            raise OutcomeUnknown(
                f"The server {self.name} did not answer in {seconds:g} seconds, and was told to cancel."
            )
        await self._answers(session, dismissed, patient=True)
        raise OutcomeUnknown(f"The server {self.name} stopped in the middle of the call.")

    async def close(self) -> None:
        self._is_closed = True
        if calls := list(self._calls):
            for each in calls:
                each.cancel()
            await asyncio.wait(calls)
        if self._holder:
            if calls and self._session.done() and not self._dismissed.is_set():  # so that the cancellations arrive
                await self._answers(self._session.result(), self._dismissed, patient=False)
            self._dismissed.set()
            if not self._session.done():
                self._holder.cancel()
        await asyncio.gather(*self._holders, return_exceptions=True)

    async def _answers(self, session: Session, dismissed: asyncio.Event, patient: bool) -> bool:
        """If not, it is ended. One that is busy with another call may be slow to answer, which `patient` forgives."""
        try:
            await asyncio.wait_for(session.ping(), PING_SECONDS)
            return True
        except RpcError as error:
            if error.code == METHOD_NOT_FOUND:
                return True
        except TimeoutError:
            if patient and not dismissed.is_set():
                return True
        except Disconnected:
            pass
        dismissed.set()
        return False

    async def _hold(self, opened: asyncio.Future[Session], dismissed: asyncio.Event) -> None:
        causes: list[str] = []
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            try:
                for stateless in self._protocols():
                    try:
                        return await self._serve(stateless, log, opened, dismissed)
                    except Exception as error:
                        causes.append(_in_words(cause := _innermost(error)))
                        is_refusal = isinstance(cause, RpcError) or (self.entry.url and stateless)
                        if opened.done() or not is_refusal:
                            return
            finally:
                dismissed.set()
                if not opened.done():
                    log.seek(0)
                    said = log.read(10**6).strip().rpartition("\n")[2][:300]
                    why = "; ".join(dict.fromkeys(causes)) or self.entry.obstacle or "it was closed"
                    message = f"The server {self.name} could not be started: {why}."
                    opened.set_exception(ToolError(f"{message} It said: {said!r}" if said else message))
                    with suppress(ToolError):
                        opened.result()  # or asyncio would complain, if its caller has left

    def _protocols(self) -> tuple[bool, ...]:
        """Whether each to be tried is stateless.

        A program gets the handshake first: a new one must refuse it, while an old one may die of an unknown request.
        """
        if self.entry.obstacle:
            return ()
        return (False,) if self.entry.is_sse else (False, True) if self.entry.command else (True, False)

    async def _serve(
        self, stateless: bool, log: IO[str], opened: asyncio.Future[Session], dismissed: asyncio.Event
    ) -> None:
        """The package's contexts must be left by the task that entered them."""
        async with AsyncExitStack() as stack:
            session = await self._connect(stateless, log, stack)
            async with asyncio.timeout(max(LEAST_START_SECONDS, self.entry.timeout)):
                if "tools" in await session.greet():
                    await self._list(session)
            opened.set_result(session)
            await dismissed.wait()

    async def _connect(self, stateless: bool, log: IO[str], stack: AsyncExitStack) -> Session:
        entry, self._session_id = self.entry, None
        transport: Any
        if entry.command:
            command, folder = os.path.expanduser(entry.command), entry.cwd and os.path.expanduser(entry.cwd)
            program = StdioServerParameters(command=command, args=entry.args, env=entry.env, cwd=folder)
            transport = stdio_client(program, log)  # type: ignore[arg-type]
        elif entry.is_sse:
            transport = sse_client(entry.url, entry.headers)
        else:
            client = httpx.AsyncClient(headers=entry.headers, timeout=httpx.Timeout(30, read=None))
            await stack.enter_async_context(client)
            if stateless:
                return HttpSession(client, entry.url)
            transport = streamable_http_client(entry.url, http_client=client)
        reader, writer, *more = await stack.enter_async_context(transport)
        self._session_id = more[0] if more else None
        session = ChannelSession(reader, writer, stateless, self._note_new_tools)
        stack.callback(asyncio.create_task(session.listen()).cancel)
        return session

    def _note_new_tools(self) -> None:
        self._is_list_stale = True

    async def _list(self, session: Session) -> None:
        self._is_list_stale = False
        tools: list[Any] = []
        cursor = None
        for _ in range(MOST_LIST_PAGES):
            page = await session.request("tools/list", cursor and {"cursor": cursor})
            tools += page.get("tools") or ()
            if not (cursor := page.get("nextCursor")):
                break
        self.tools = [each for each in tools if isinstance(each, dict) and isinstance(each.get("name"), str)]


async def _call(session: Session, tool: Json, arguments: Json) -> Json:
    """A stateless server may put a call off, and hand out the state with which to go on."""
    params = {"name": tool["name"], "arguments": arguments}
    for _ in range(MOST_RETRIES):
        result = await session.request("tools/call", params, tool.get("inputSchema"))
        if result.get("resultType") != "input_required":
            return result
        if result.get("inputRequests"):
            raise ToolError("The tool asks its client for more input, which Triptych cannot give.")
        params |= {"requestState": result.get("requestState")}
        await asyncio.sleep(0.2)
    raise OutcomeUnknown("The server kept putting the call off.")


def _start(work: Coroutine[Any, Any, Any], tasks: set[asyncio.Task[Any]]) -> asyncio.Task[Any]:
    tasks.add(task := asyncio.create_task(work))
    task.add_done_callback(tasks.discard)
    return task


def _innermost(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def _in_words(error: BaseException) -> str:
    if isinstance(error, httpx.HTTPStatusError):  # its own words quote the URL, which may hold a key
        return f"it answered {error.response.status_code}"
    if isinstance(error, Disconnected):
        return str(error) or "it hung up"
    return "it did not answer" if isinstance(error, TimeoutError) else str(error).rstrip(".") or type(error).__name__
