"""Ends a call to --mcp-server whose client has cancelled it or hung up.

Gradio turns the call into an event, which it would let run on. It passes the call's headers along, so one of them
tells the event's stream which call it serves.
"""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import Message, Scope, Send

from triptych.errors import InvalidRequestError
from triptych.streams.channel import Channel
from triptych.streams.stream import Stream
from triptych.web.callers import caller_of

CALL, SESSION = "x-triptych-call", "mcp-session-id"

# By the value of its header: how its client names a call, and a channel that ends with it.
_open: dict[str, tuple[tuple[str, ...], Channel]] = {}


@contextmanager
def watching(scope: Scope, message: Any, send: Send) -> Iterator[Send]:
    """Around the serving of one JSON-RPC message."""

    async def send_with_session(reply: Message) -> None:
        if reply["type"] == "http.response.start":
            MutableHeaders(scope=reply)[SESSION] = secrets.token_hex(16)  # only to tell clients' request ids apart
        await send(reply)

    message = message if isinstance(message, dict) else {}
    client = caller_of(scope).salt, Headers(scope=scope).get(SESSION, "")
    if message.get("method") == "notifications/cancelled" and isinstance(params := message.get("params"), dict):
        for name, call in list(_open.values()):
            if name == (*client, str(params.get("requestId"))):
                call.cancel()
    token = MutableHeaders(scope=scope)[CALL] = secrets.token_hex(16)
    _open[token] = (*client, str(message.get("id", ""))), Channel()
    try:
        yield send_with_session if message.get("method") == "initialize" else send
    finally:
        _open.pop(token)[1].cancel()


def end_with_its_call(scope: Scope, stream: Stream) -> None:
    """Nothing for an event that no MCP call made."""

    def end() -> None:
        stream.fail(InvalidRequestError("The call was cancelled."))

    if token := Headers(scope=scope).get(CALL):
        found[1].on_end(end) if (found := _open.get(token)) else end()
