"""What holds for MCP servers of each protocol, over each transport.

The heavy cases need `pip install --target FOLDER "mcp>=2"`, and that folder as MCP2_PACKAGES.
"""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from tests.flows.test_tools_that_run import run
from tests.support import mcp_server
from tests.support.apps import eventually, free_port
from triptych.flows.tools.mcp_tools import close_mcp_servers, mcp_servers
from triptych.streams.stream import Stream
from triptych.types import ToolCall

UNKNOWN = "The outcome is unknown, so the call may have taken effect."
KINDS = [
    *(f"handshake {transport}" for transport in ("stdio", "streamable-http", "sse")),
    "sessionless streamable-http",
    *(f"stateless {transport}" for transport in ("stdio", "streamable-http")),
    *(pytest.param(f"mcp2 {transport}", marks=pytest.mark.heavy) for transport in ("stdio", "streamable-http")),
]


class Served:
    def __init__(self, folder):
        self.folder = folder

    @property
    def tools(self):
        return {tool.name: tool for tool in mcp_servers(self.folder / "mcp.json").tools()}

    @property
    def log(self):
        return (self.folder / "calls").read_text().split()


@pytest.fixture(scope="module", params=KINDS)
def started(request, tmp_path_factory):
    (kind, transport), folder = request.param.split(), tmp_path_factory.mktemp("mcp")
    entry = mcp_server.entry_for(folder, more=True)
    if kind == "stateless":
        entry["args"] = [str(Path(mcp_server.__file__).with_name("stateless_mcp_server.py"))]
    if kind == "sessionless":
        entry["env"]["NO_SESSIONS"] = "yes"
    if kind == "mcp2":
        entry["env"]["PYTHONPATH"] = os.getenv("MCP2_PACKAGES") or pytest.skip("needs MCP2_PACKAGES")
    with ExitStack() as stack:
        if transport != "stdio":
            command = [sys.executable, *entry["args"], transport, str(port := free_port())]
            process = stack.enter_context(subprocess.Popen(command, env=os.environ | entry["env"]))
            stack.callback(process.kill)
            eventually(lambda: any(each.status == "LISTEN" for each in psutil.Process(process.pid).net_connections()))
            entry = {"url": f"http://127.0.0.1:{port}/{'sse' if transport == 'sse' else 'mcp'}"}
        (folder / "mcp.json").write_text(json.dumps({"mcpServers": {"it": entry | {"timeout": 2}}}))
        stack.callback(close_mcp_servers)
        yield Served(folder)


@pytest.fixture
def served(started):
    (started.folder / "calls").write_text("")
    return started


def test_a_tool_is_listed_and_called(served):
    assert run(served.tools["add"], a=1, b=2).result == "3"
    assert [run(served.tools["route"], city=each).result for each in ("Oslo", " 東京")] == ["Oslo", " 東京"]
    assert run(served.tools["route"], city="\ud800").failed
    assert run(served.tools["add"], a=2, b=2).result == "4"


def test_a_call_that_times_out_is_cancelled_and_its_outcome_is_unknown(served):
    step = run(served.tools["hold"], until=str(served.folder / "never"))
    assert step.result == f"{UNKNOWN} The server it did not answer in 2 seconds, and was told to cancel."
    eventually(lambda: served.log == ["began", "cancelled"], 10)
    assert run(served.tools["add"], a=1, b=2).result == "3"


def test_a_call_that_is_stopped_is_cancelled_and_its_outcome_is_unknown(served):
    call, stream = ToolCall("1", "hold", json.dumps({"until": str(served.folder / "never")})), Stream()
    with ThreadPoolExecutor(1) as thread:
        step = thread.submit(served.tools["hold"].step, call, stream)
        eventually(lambda: served.log)
        stream.cancel()
    assert step.result().result.startswith(UNKNOWN)
    eventually(lambda: served.log == ["began", "cancelled"], 10)


def test_text_and_data_both_reach_the_model_readable_and_once_whatever_the_output_schema(served):
    data, spelt = {"city": "東京"}, '{"city": "東京"}'
    for texts, given, result in [
        (["Found one."], data, f"Found one.\n{spelt}"),
        ([], data, spelt),
        ([json.dumps(data)], data, spelt),
        (["Found one.", json.dumps(data)], data, f"Found one.\n{spelt}"),
        (["5"], {"result": 5}, "5"),
        (["a", "b"], {"result": ["a", "b"]}, "a\nb"),
        ([], {"result": []}, '{"result": []}'),
    ]:
        step = run(served.tools["echo"], texts=texts, data=given)
        assert (step.result, step.failed) == (result, False)


def test_a_changed_list_of_tools_is_seen(served):
    assert "sprout" not in served.tools
    run(served.tools["grow"])
    assert run(eventually(lambda: served.tools.get("sprout"), 10)).result == "new"
