"""A real MCP server, over stdio or HTTP, with tools that work, fail, hang and die."""

import json
import os
import sys
import time

from mcp.server.fastmcp import FastMCP

port = int(sys.argv[2]) if __name__ == "__main__" and len(sys.argv) > 2 else 0
server = FastMCP("test", port=port, log_level="ERROR")


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    if log := os.getenv("CALL_LOG"):
        with open(log, "a") as file:
            print(a, b, file=file)
    return a + b


@server.tool()
def trouble(kind: str) -> str:
    """For tests of faults."""
    if kind == "die":
        os._exit(1)
    if kind == "hang":
        time.sleep(600)  # on the server's own loop, so that it answers nothing else either
    if kind == "pid":
        return str(os.getpid())
    if kind == "long":
        return "x" * 50_000
    raise ValueError("the printer is on fire")


def config_file(folder, **entry):
    """Its calls of `add` are logged beside it."""
    own = {"command": sys.executable, "args": [__file__], "env": {"CALL_LOG": str(folder / "calls")}}
    (folder / "calls").touch()
    (folder / "mcp.json").write_text(json.dumps({"mcpServers": {"sums": own | entry}}))
    return folder / "mcp.json"


if __name__ == "__main__":
    server.run(sys.argv[1] if len(sys.argv) > 1 else "stdio")
