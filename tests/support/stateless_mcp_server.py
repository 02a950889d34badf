"""Stands in for mcp_server.py under version 2 of the mcp package, which cannot be installed beside Gradio's.

It speaks only the protocol of 2026-07-28, and refuses what that forbids.
"""

import asyncio
import base64
import json
import os
import sys
from pathlib import Path

import uvicorn
from starlette.requests import Request
from starlette.responses import JSONResponse, StreamingResponse

VERSION = "2026-07-28"
tools = {name: {} for name in ("add", "hold", "echo", "grow")}
tools["route"] = {"city": {"type": "string", "x-mcp-header": "City"}}


def log(word):
    with open(os.environ["CALL_LOG"], "a") as file:
        print(word, file=file)


async def call(name, arguments):
    if name == "echo":
        content = [{"type": "text", "text": each} for each in arguments["texts"]]
        return {"content": content, "structuredContent": arguments["data"]}
    if name == "grow":
        tools["sprout"] = {}
    if name == "hold":
        log("began")
        try:
            while not Path(arguments["until"]).exists():
                await asyncio.sleep(0.02)
        except asyncio.CancelledError:
            log("cancelled")
            raise
    said = sum(arguments.values()) if name == "add" else arguments.get("city", "new")
    return {"content": [{"type": "text", "text": str(said)}]}


def refusal(message):
    meta = message.get("params", {}).get("_meta", {})
    is_enveloped = "io.modelcontextprotocol/clientCapabilities" in meta
    if not is_enveloped or meta.get("io.modelcontextprotocol/protocolVersion") != VERSION:
        return {"code": -32022, "message": "Unsupported protocol version", "data": {"supported": [VERSION]}}
    if message["method"] not in ("server/discover", "tools/list", "tools/call"):
        return {"code": -32601, "message": "Method not found"}


async def reply_to(message):
    reply = {"jsonrpc": "2.0", "id": message["id"]}
    if error := refusal(message):
        return reply | {"error": error}
    if message["method"] == "tools/call":
        result = await call(message["params"]["name"], message["params"]["arguments"])
    elif message["method"] == "tools/list":
        listed = [{"name": name, "inputSchema": {"type": "object", "properties": own}} for name, own in tools.items()]
        result = {"tools": listed, "ttlMs": 0, "cacheScope": "private"}
    else:
        result = {"supportedVersions": [VERSION], "capabilities": {"tools": {}}, "ttlMs": 0, "cacheScope": "private"}
    return reply | {"result": result | {"resultType": "complete"}}


async def over_stdio():
    async def answer(message):
        print(json.dumps(await reply_to(message)), flush=True)

    tasks = {}
    while line := await asyncio.to_thread(sys.stdin.readline):
        if "id" in (message := json.loads(line)):
            tasks[message["id"]] = asyncio.create_task(answer(message))
        elif message["method"] == "notifications/cancelled":
            tasks[message["params"]["requestId"]].cancel()


async def over_http(scope, receive, send):
    def header(name):
        value = request.headers.get(name)
        return base64.b64decode(value[9:-2]).decode() if value and value.startswith("=?base64?") else value

    async def events():
        yield f"data: {json.dumps(await reply_to(message))}\n\n"

    request = Request(scope, receive)
    params = (message := await request.json()).get("params", {})
    wanted = {"mcp-protocol-version": VERSION, "mcp-method": message["method"], "mcp-name": params.get("name")}
    wanted["mcp-param-city"] = params.get("arguments", {}).get("city")
    mismatch = any(header(name) != value for name, value in wanted.items()) and {"code": -32020, "message": "Headers"}
    if error := mismatch or refusal(message):
        response = JSONResponse({"jsonrpc": "2.0", "id": message.get("id"), "error": error}, 400)
    elif message["method"] == "tools/call":
        response = StreamingResponse(events(), media_type="text/event-stream")
    else:
        response = JSONResponse(await reply_to(message))
    await response(scope, receive, send)


if __name__ == "__main__":
    if len(sys.argv) > 2:
        uvicorn.run(over_http, port=int(sys.argv[2]), lifespan="off", log_level="error")
    else:
        asyncio.run(over_stdio())
