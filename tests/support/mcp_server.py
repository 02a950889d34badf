"""A real MCP server, over stdio or HTTP, with tools that work, fail, hang and die.

With version 2 of the mcp package first on its path, it speaks only the protocol of 2026-07-28.
"""

import json
import os
import sys
import time
from pathlib import Path
from typing import Annotated

import anyio
from mcp import types
from pydantic import BaseModel, Field

port = int(sys.argv[2]) if __name__ == "__main__" and len(sys.argv) > 2 else 0
try:
    from mcp.server.mcpserver import Context, MCPServer
except ImportError:
    from mcp.server.fastmcp import Context, FastMCP

    server, options, is_stateless = FastMCP("test", port=port, log_level="ERROR"), {}, False
    server.settings.stateless_http = bool(os.getenv("NO_SESSIONS"))
else:
    from mcp.server import runner, streamable_http_manager

    server, options, is_stateless = MCPServer("test", log_level="ERROR"), {"port": port} if port else {}, True
    streamable_http_manager.HANDSHAKE_PROTOCOL_VERSIONS = ()
    streamable_http_manager.StreamableHTTPSessionManager._handle_stateful_request = None
    runner._serve_legacy_stream = lambda *streams, session_id, init_options, **rest: runner._serve_modern_stream(
        *streams, **rest
    )


class Weather(BaseModel):
    degrees: int


def log(*words):
    if path := os.getenv("CALL_LOG"):
        with open(path, "a") as file:
            print(*words, file=file)


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    log(a, b)
    return a + b


@server.tool()
def trouble(kind: str) -> str:
    """For tests of faults."""
    if kind == "die":
        os._exit(1)
    if kind == "hang":
        log("hangs")
        time.sleep(600)  # on the server's own loop, so that it answers nothing else either
    if kind == "pid":
        return str(os.getpid())
    if kind == "long":
        return "x" * 50_000
    raise ValueError("the printer is on fire")


async def hold(until: str) -> str:
    """Goes on once that file exists."""
    log("began")
    try:
        while not Path(until).exists():
            await anyio.sleep(0.02)
    except anyio.get_cancelled_exc_class():
        log("cancelled")
        raise
    log("ended")
    return "It is done."


def echo(texts: list[str], data: dict) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(type="text", text=t) for t in texts], structuredContent=data)


def route(city: Annotated[str, Field(json_schema_extra={"x-mcp-header": "City"})]) -> str:
    return city


async def grow(context: Context) -> str:
    server.add_tool(lambda: "new", "sprout")
    await (context.notify_tools_changed() if is_stateless else context.session.send_tool_list_changed())
    return "grown"


if os.getenv("MORE_TOOLS"):
    for each in (hold, echo, route, grow):
        server.add_tool(each)
    server._tool_manager.get_tool("echo").output_schema = Weather.model_json_schema()  # which its results miss


def entry_for(folder, more=False):
    """Its calls are logged in the folder."""
    (folder / "calls").touch()
    env = {"CALL_LOG": str(folder / "calls"), "MORE_TOOLS": "yes" * more}
    return {"command": sys.executable, "args": [__file__], "env": env}


def config_file(folder, more=False, **entry):
    (folder / "mcp.json").write_text(json.dumps({"mcpServers": {"sums": entry_for(folder, more) | entry}}))
    return folder / "mcp.json"


if __name__ == "__main__":
    server.run(sys.argv[1] if len(sys.argv) > 1 else "stdio", **options)
