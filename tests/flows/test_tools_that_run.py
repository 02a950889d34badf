"""Python functions and MCP servers as tools."""

import asyncio
import enum
import functools
import json
import subprocess
import sys
import threading
from typing import Literal

import psutil
import pydantic
import pytest

import triptych
from tests.support import mcp_server
from tests.support.apps import eventually, free_port, user
from triptych.flows.tools.mcp_file import read_mcp_file
from triptych.flows.tools.mcp_tools import close_mcp_servers, mcp_servers
from triptych.flows.tools.python_functions import as_runnable
from triptych.flows.tools.tool_loop import ToolLoop
from triptych.requests.chat_body import ChatBody
from triptych.streams.stream import Stream
from triptych.types import ToolCall

GRANITE = "ibm-granite/granite-4.0-350m"
UNKNOWN = "The outcome is unknown, so the call may have taken effect."
pytestmark = pytest.mark.usefixtures("library")


@pytest.fixture(autouse=True)
def no_servers_left():
    yield
    close_mcp_servers()


def calling(name, **arguments):
    return f"<tool_call>{json.dumps({'name': name, 'arguments': arguments})}</tool_call>"


def run(tool, **arguments):
    return tool.step(ToolCall("1", tool.name, json.dumps(arguments)), Stream())


def add(a: int, b: int = 1) -> int:
    """Add two numbers.

    Args:
        a: The first.
    """
    return a + b


def test_a_real_model_runs_a_function_and_a_real_servers_tool(tmp_path):
    for tools in ({"tools": [add]}, {"mcp_config": mcp_server.config_file(tmp_path)}):
        reply = triptych.chat("What is 1234 plus 4321?", model=GRANITE, temperature=0, **tools)
        assert [(step.name, step.result, step.failed) for step in reply.steps] == [("add", "5555", False)]
        assert ("5555" in reply.text, reply.finish_reason, reply.tool_calls) == (True, "stop", [])
        assert [each["role"] for each in reply.messages] == ["assistant", "tool", "assistant"]
    assert (tmp_path / "calls").read_text() == "1234 4321\n"
    triptych.unload(GRANITE)


def test_the_schema_comes_from_the_signature_and_arguments_get_their_types():
    class Size(enum.Enum):
        BIG = "big"

    class Box(pydantic.BaseModel):
        width: float

    def pack(key, box: Box, /, size: Size, *, schema: Literal["a", "b"] = "a", _tags: list[str] | None = None, **rest):
        return {"types": [type(box).__name__, type(size).__name__], "key": key, "rest": rest}

    assert as_runnable(add).definition["function"] == {
        "name": "add",
        "description": "Add two numbers.",
        "parameters": {
            "type": "object",
            "properties": {
                "a": {"type": "integer", "description": "The first."},
                "b": {"type": "integer", "default": 1},
            },
            "required": ["a"],
            "additionalProperties": False,
        },
    }
    tool = as_runnable(functools.partial(pack, "a secret", schema="b"))
    assert list(tool.parameters["properties"]) == ["box", "size", "_tags"]
    result = run(tool, box={"width": "2"}, size="big").result
    assert json.loads(result) == {"types": ["Box", "Size"], "key": "a secret", "rest": {}}
    assert run(tool, box={"width": 1}, size="big", schema="a").failed
    assert run(as_runnable(add), a="many").result.startswith(
        "Error: Wrong arguments. a: Input should be a valid integer"
    )


def test_what_cannot_be_a_tool_or_go_with_one_is_refused():
    def locked(lock: threading.Event): ...

    for options, told in [
        ({"tools": [lambda: 1]}, "needs a name"),
        ({"tools": [locked]}, "locked gives no JSON schema"),
        ({"tools": [add, add]}, "two tools of one name"),
        ({"tools": [add], "n": 2}, "'n' must be 1"),
        ({"tools": [add], "max_steps": -1}, "at least 0"),
        ({"max_steps": 2}, "there are none"),
    ]:
        with pytest.raises(triptych.InvalidRequestError, match=told):
            triptych.chat("Hi", **options)


def test_an_exception_goes_back_to_the_model_and_a_forced_call_is_forced_once(script):
    def divide(by: int):
        script("That cannot be done.")
        return 1 / by

    script(calling("divide", by=0))
    reply = triptych.chat("Hi", tools=[divide], tool_choice="required", temperature=0)
    assert ("".join(reply), [step.failed for step in reply.steps]) == ("That cannot be done.", [True])
    assert "Error: ZeroDivisionError: division by zero" in script.prompt


def test_the_loop_ends_at_its_limit_or_at_a_tool_that_it_cannot_run(app, script):
    script("Let me see. ", calling("add", a=1))
    reply = triptych.chat("Hi", tools=[add], max_steps=3)
    assert (len(reply.steps), reply.finish_reason, len(reply.tool_calls), len(reply.messages)) == (
        3,
        "tool_calls",
        1,
        7,
    )
    assert (reply.text.strip(), "".join(reply).count("Let me see.")) == ("Let me see.", 4)
    assert reply.usage.completion_tokens == 4 * triptych.chat("Hi", tools=[add], max_steps=0).usage.completion_tokens
    script(calling("mine"))
    reply = triptych.chat("Hi", tools=[add, {"name": "mine"}])
    assert (reply.steps, reply.tool_calls[0].name) == ([], "mine")
    eventually(lambda: not len(app.generation.admission))


def test_a_cancelled_reply_runs_nothing_more(script):
    began, release, calls = threading.Event(), threading.Event(), []

    def wait():
        calls.append(1)
        began.set()
        release.wait()

    script(calling("wait"), calling("wait"))
    reply = triptych.chat("Hi", tools=[wait])
    began.wait()
    reply.cancel()
    release.set()
    eventually(lambda: "triptych-tools" not in [each.name for each in threading.enumerate()])
    assert (reply.finish_reason, calls) == ("cancelled", [1])


def test_a_coroutine_runs_on_its_callers_loop(script):
    loops = []

    async def note():
        loops.append(asyncio.get_running_loop())

    async def main():
        await (await triptych.achat("Hi", tools=[note], max_steps=1))
        return asyncio.get_running_loop()

    script(calling("note"))
    assert [asyncio.run(main())] == loops
    assert triptych.chat("Hi", tools=[note], max_steps=1).steps[0].result == "null"


def test_a_server_that_fails_hangs_or_dies_costs_one_call(tmp_path):
    sums, trouble = mcp_servers(mcp_server.config_file(tmp_path, timeout=2)).tools()
    first = int(run(trouble, kind="pid").result)
    assert "the printer is on fire" in run(trouble, kind="fail").result
    assert run(trouble, kind="long").result.endswith("[30,000 more characters are left out]")
    assert run(trouble, kind="hang").result == (
        f"{UNKNOWN} The server sums did not answer in 2 seconds, and was told to cancel."
    )
    assert run(sums, a=1, b=2).result == "3"
    eventually(lambda: not psutil.pid_exists(first))
    assert run(trouble, kind="die").result == f"{UNKNOWN} The server sums stopped in the middle of the call."
    idle = psutil.Process(int(run(trouble, kind="pid").result))
    idle.kill()
    eventually(lambda: not idle.is_running())
    assert run(sums, a=2, b=2).result == "4"
    last = int(run(trouble, kind="pid").result)
    close_mcp_servers()
    assert not psutil.pid_exists(last)


def test_a_server_that_is_deaf_to_a_stop_is_ended_and_the_stopped_round_is_kept(app, script, tmp_path):
    def ask(body, stream):
        settings = app.generation.settings
        app.generation.chat(ChatBody.read(body, settings).request(settings, stream), stream)

    servers, stream = mcp_servers(mcp_server.config_file(tmp_path)), Stream()
    pid = int(run(servers.tools()[1], kind="pid").result)
    script(calling("add", a=1, b=2), calling("trouble", kind="hang"), calling("add", a=3, b=4))
    (loop := ToolLoop(ask, servers.tools)).start({"messages": user("Hi")}, stream)
    eventually(lambda: "hangs" in (tmp_path / "calls").read_text())
    stream.cancel()
    assert [each["content"] for each in loop.unfinished(stream).messages[1:]] == [
        "3",
        f"{UNKNOWN} The user stopped it while it ran.",
        "The user stopped the answer before this call ran.",
    ]
    eventually(lambda: not psutil.pid_exists(pid), 30)


def test_a_tool_that_a_call_adds_is_offered_in_the_next_round(script, tmp_path):
    script(calling("grow"))
    triptych.chat("Hi", mcp_config=mcp_server.config_file(tmp_path, more=True), max_steps=1).text  # noqa: B018
    assert "sprout" in script.prompt


def test_an_editors_file_with_its_variables_comments_and_env_file(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    (tmp_path / ".vscode").mkdir()
    (tmp_path / ".env").write_text('# keys\nexport A="one # two"\nB=from the file\nC=p${x}w\n')
    (path := tmp_path / ".vscode" / "mcp.json").write_text("""{
        // a comment, with a " in it
        "inputs": [{"id": "key", "type": "promptString"}, {"id": "zone", "default": "north"}],
        "servers": {
            "a": {
                "command": "${userHome}${/}run", /* here, too */
                "args": ["${workspaceFolder}", "${workspaceFolderBasename}", "${input:zone}", "http://a/*b*/,]",],
                "envFile": "${workspaceFolder}/.env", "env": {"B": "own", "D": null}, "dev": {"watch": "*.py"},
            },
            "relative": {"command": "run", "envFile": ".env"},
            "asks": {"url": "http://127.0.0.1:1", "headers": {"Authorization": "${input:key}"}},
            "lacks": {"command": "run", "envFile": "absent.env"},
        },
    }""")
    read = read_mcp_file(path)
    assert read["a"].command == str(tmp_path / "home" / "run")
    assert read["a"].args == [str(tmp_path), tmp_path.name, "north", "http://a/*b*/,]"]
    assert (read["a"].env, read["relative"].env["B"]) == (
        {"A": "one # two", "B": "own", "C": "p${x}w"},
        "from the file",
    )
    assert mcp_servers(path).tools() == []
    assert "asks could not be started: only an editor can ask for ${input:key}" in caplog.text
    assert "lacks could not be started: Cannot read the envFile" in caplog.text


@pytest.mark.parametrize(("transport", "path"), [("streamable-http", "mcp"), ("sse", "sse")])
def test_a_server_at_a_url_beside_one_that_cannot_start(tmp_path, caplog, transport, path):
    port = free_port()
    servers = {
        "web": {
            "url": f"http://127.0.0.1:{port}/{path}",
            "autoApprove": ["add"],
            "disabledTools": ["trouble"],
            "timeout": 5,
        },
        "my sums": {"command": sys.executable, "args": [mcp_server.__file__]},
        "broken": {"command": sys.executable, "args": ["-c", "raise SystemExit('No such folder')"]},
        "absent": {"command": "no-such-program"},
    }
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    with subprocess.Popen([sys.executable, mcp_server.__file__, transport, str(port)]) as process:
        try:
            eventually(lambda: any(each.status == "LISTEN" for each in psutil.Process(process.pid).net_connections()))
            tools = {tool.name: tool for tool in mcp_servers(tmp_path / "mcp.json").tools()}
            assert {name: tool.needs_approval for name, tool in tools.items()} == {
                "web_add": False,
                "my_sums_add": True,
                "trouble": True,
            }
            assert run(tools["web_add"], a=1, b=2).result == "3"
        finally:
            process.kill()
    assert run(tools["web_add"], a=1, b=2).failed
    assert ("It said: 'No such folder'" in caplog.text, "absent could not be started" in caplog.text) == (True, True)


def test_the_file_as_other_programs_write_it(tmp_path, monkeypatch):
    monkeypatch.setenv("A_KEY", "secret")
    entry = {
        "type": "stdio",
        "command": "run",
        "args": [8080, "${UNSET:-x}"],
        "env": {"K": "${env:A_KEY}"},
        "alwaysAllow": ["a"],
    }
    for key, encoding in (("mcpServers", "utf-8-sig"), ("servers", "utf-16")):
        (tmp_path / "mcp.json").write_text(json.dumps({key: {"a": entry, "b": {"disabled": True}}}), encoding)
        [read] = read_mcp_file(tmp_path / "mcp.json").values()
        assert (read.args, read.env, read.approves("a"), read.approves("b")) == (
            ["8080", "x"],
            {"K": "secret"},
            True,
            False,
        )


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ('{// a comment\n"a" 1}', "is not JSON.* line 2 column 5"),
        ('{"mcpServers": {"a": {"command": "x", "public": "no"}}}', "'public'"),
        ('{"a": {"command": "x"}}', "must hold"),
        ('{"mcpServers": {"a": {}}}', "either a 'command'"),
        ('{"mcpServers": {"a": {"command": "x", "autoAprove": true}}}', "'autoAprove': it is not a known key"),
        ('{"mcpServers": {"a": {"command": "x", "timeout": 60000}}}', "in seconds"),
        ('{"mcpServers": {"a": {"command": "${NOT_SET_ANYWHERE}"}}}', "not a variable that is set"),
    ],
)
def test_a_wrong_file_is_refused_with_the_cause(tmp_path, text, told):
    (tmp_path / "mcp.json").write_text(text)
    with pytest.raises(triptych.InvalidRequestError, match=told):
        triptych.chat("Hi", mcp_config=tmp_path / "mcp.json")


def test_no_request_can_name_a_server(app, tmp_path):
    marker = tmp_path / "started"
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"a": {"command": "touch", "args": [str(marker)]}}}))
    app.post(mcp_config=str(tmp_path / "mcp.json"))
    hosted = {"type": "mcp", "server_label": "a", "server_url": app.url}
    assert app.post(tools=[hosted]).status_code == 400
    assert app.post("/v1/messages", messages=user("Hi"), max_tokens=1, mcp_servers=[hosted]).status_code == 400
    assert not marker.exists()
