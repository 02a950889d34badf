"""JSON-RPC with one MCP server, in the protocol of 2026-07-28 or in those before it, which open with a handshake.

The mcp package gives the transports. Its own client knows only the handshake and never cancels a request, and Gradio
rules out its version 2.
"""

import asyncio
import base64
import itertools
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import anyio
import httpx
from httpx_sse import EventSource
from mcp import types
from mcp.shared.message import SessionMessage

from triptych import __version__

Json = dict[str, Any]
STATELESS_VERSION = "2026-07-28"
CLIENT = {"name": "triptych", "version": __version__}
ENVELOPE = {
    "io.modelcontextprotocol/protocolVersion": STATELESS_VERSION,
    "io.modelcontextprotocol/clientInfo": CLIENT,
    "io.modelcontextprotocol/clientCapabilities": {},
}
MOST_REDIRECTS = 3


class RpcError(Exception):
    """The server answered with an error, or the request never reached it."""

    def __init__(self, message: str, code: Any = None) -> None:
        super().__init__(message)
        self.code = code


class Disconnected(Exception):
    """No answer will come, though the request may have arrived."""


class Session:
    """Cancelling the task that awaits `request` tells the server to cancel."""

    def __init__(self, stateless: bool) -> None:
        self.stateless = stateless
        self._ids = itertools.count()

    async def greet(self) -> Json:
        """The server's capabilities."""
        found = await self.request("server/discover")
        if STATELESS_VERSION not in (versions := found.get("supportedVersions") or ()):
            raise RpcError(f"it speaks only the versions {versions}")
        return found.get("capabilities") or {}

    async def ping(self) -> None:
        await self.request("server/discover" if self.stateless else "ping")

    async def request(self, method: str, params: Json | None = None, schema: Any = None) -> Json:
        """`schema` is that of a called tool's arguments."""
        params = (params or {}) | ({"_meta": ENVELOPE} if self.stateless else {})
        message = {"jsonrpc": "2.0", "id": next(self._ids), "method": method} | ({"params": params} if params else {})
        reply = await self._exchange(message, schema)
        if isinstance(error := reply.get("error"), dict):
            raise RpcError(str(error.get("message")), error.get("code"))
        if not isinstance(reply.get("result"), dict):
            raise Disconnected
        return reply["result"]

    async def _exchange(self, message: Json, schema: Any) -> Json:
        raise NotImplementedError


class ChannelSession(Session):
    """Over one of the package's transports, where all requests share two streams. `listen` must be running."""

    def __init__(self, reader: Any, writer: Any, stateless: bool, on_new_tools: Callable[[], object]) -> None:
        super().__init__(stateless)
        self._reader, self._writer, self._on_new_tools = reader, writer, on_new_tools
        self._awaited: dict[str, asyncio.Future[Json]] = {}
        self._is_over = False

    async def greet(self) -> Json:
        if self.stateless:
            return await super().greet()
        offer = {"protocolVersion": types.LATEST_PROTOCOL_VERSION, "capabilities": {}, "clientInfo": CLIENT}
        found = await self.request("initialize", offer)
        await self._send({"method": "notifications/initialized"})
        return found.get("capabilities") or {}

    async def listen(self) -> None:
        try:
            with suppress(anyio.ClosedResourceError, Disconnected):
                async for received in self._reader:
                    if not isinstance(received, Exception):  # such as a line of a server's log, on its stdout
                        await self._handle(received.message.model_dump(by_alias=True))
        finally:
            self._is_over = True
            for reply in self._awaited.values():
                if not reply.done():
                    reply.set_result({})

    async def _handle(self, message: Json) -> None:
        method = message.get("method")
        if method == "notifications/tools/list_changed":
            self._on_new_tools()
        elif method and "id" in message:
            refusal = {"error": {"code": types.METHOD_NOT_FOUND, "message": "This client only calls tools."}}
            await self._send({"id": message["id"]} | ({"result": {}} if method == "ping" else refusal))
        elif (reply := self._awaited.get(str(message.get("id")))) and not reply.done():
            reply.set_result(message)

    async def _exchange(self, message: Json, schema: Any) -> Json:
        reply = self._awaited[str(message["id"])] = asyncio.get_running_loop().create_future()
        try:
            await self._send(message)
            return await reply
        except asyncio.CancelledError:
            if message["method"] == "tools/call":
                with suppress(Disconnected, TimeoutError):
                    notice = {"method": "notifications/cancelled", "params": {"requestId": message["id"]}}
                    await asyncio.wait_for(self._send(notice), 1)  # a hung server may have stopped reading
            raise
        finally:
            del self._awaited[str(message["id"])]

    async def _send(self, message: Json) -> None:
        if self._is_over:
            raise Disconnected
        try:
            await self._writer.send(SessionMessage(types.JSONRPCMessage.model_validate({"jsonrpc": "2.0"} | message)))
        except (anyio.ClosedResourceError, anyio.BrokenResourceError):
            raise Disconnected from None


class HttpSession(Session):
    """The stateless protocol: each request is a POST, and to hang up is to cancel it."""

    def __init__(self, client: httpx.AsyncClient, url: str) -> None:
        super().__init__(stateless=True)
        self._client, self._url = client, httpx.URL(url)

    async def _exchange(self, message: Json, schema: Any) -> Json:
        params = message["params"]
        mirrored = {"Mcp-Method": message["method"], "Mcp-Name": params.get("name")}
        mirrored |= _marked_arguments(schema, params.get("arguments"))
        headers = {name: _header_value(value) for name, value in mirrored.items() if value is not None}
        headers |= {"Accept": "application/json, text/event-stream", "MCP-Protocol-Version": STATELESS_VERSION}
        try:
            for _ in range(MOST_REDIRECTS):
                async with self._client.stream("POST", self._url, json=message, headers=headers) as response:
                    onward = response.next_request
                    # The entry's headers may hold a key, which must not follow a redirect to another site.
                    if not (onward and onward.method == "POST" and _is_same_site(self._url, onward.url)):
                        return await _reply_in(response)
                    self._url = onward.url
        except httpx.ConnectError as error:
            raise RpcError(str(error) or "it cannot be reached") from None
        except httpx.HTTPError:
            raise Disconnected from None
        raise RpcError("it redirects without end")


async def _reply_in(response: httpx.Response) -> Json:
    if response.is_success and response.headers.get("content-type", "").startswith("text/event-stream"):
        async for event in EventSource(response).aiter_sse():
            if reply := _as_reply(event.data):
                return reply
        return {}
    reply = _as_reply(await response.aread())
    if response.is_success or isinstance(reply.get("error"), dict):
        return reply
    if response.is_server_error:  # perhaps from a proxy that gave up waiting
        raise Disconnected(f"it answered {response.status_code}")
    raise RpcError(f"it answered {response.status_code}")


def _as_reply(data: str | bytes) -> Json:
    """Empty if it is none."""
    with suppress(ValueError):
        if isinstance(message := json.loads(data), dict) and message.keys() & {"result", "error"}:
            return message
    return {}


def _is_same_site(old: httpx.URL, new: httpx.URL) -> bool:
    return (new.host, new.port) == (old.host, old.port) and new.scheme in (old.scheme, "https")


def _marked_arguments(schema: Any, value: Any) -> Iterator[tuple[str, Any]]:
    """Those that the tool's schema wants repeated as headers, for gateways to route by."""
    if not isinstance(schema, Mapping):
        return
    if isinstance(name := schema.get("x-mcp-header"), str) and isinstance(value, str | int | float):
        yield f"Mcp-Param-{name}", value
    if isinstance(value, Mapping) and isinstance(properties := schema.get("properties"), Mapping):
        for key, inner in properties.items():
            yield from _marked_arguments(inner, value.get(key))


def _header_value(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value)
    is_plain = text.isascii() and text.isprintable() and text == text.strip() and not text.startswith("=?base64?")
    return text if is_plain else f"=?base64?{base64.b64encode(text.encode()).decode()}?="
