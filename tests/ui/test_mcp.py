"""MCP tools and documents in the page, and Triptych's own tools as an MCP server."""

import asyncio
import base64
import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from mcp import ClientSession
from mcp.client.streamable_http import streamable_http_client
from playwright.sync_api import expect

from tests.flows.test_tools_that_run import calling
from tests.support import mcp_server
from tests.support.apps import launched
from tests.support.documents import pdf, report
from tests.support.files import data_url, plain
from tests.support.pages import upload
from triptych.flows.tools.mcp_tools import close_mcp_servers

KEY = {"Authorization": "Bearer a-test-key"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("mcp")


@pytest.fixture(scope="module")
def with_tools(app, folder):
    with launched(mcp_config=mcp_server.config_file(folder, autoApprove=["trouble"]), tabs="chat") as running:
        yield running
    close_mcp_servers()


def test_the_settings_name_the_servers_tools(visit, with_tools):
    (tab := visit(at=with_tools)).set()
    expect(tab.root.get_by_text("From MCP servers")).to_contain_text("add")


def test_a_call_waits_for_approval_even_over_a_reload(visit, with_tools, script, folder):
    script(calling("add", a=2, b=3))
    tab = visit(at=with_tools)
    tab.send("Add them")
    tab.page.reload()
    expect(tab.root.locator(".approval")).to_contain_text('Run add with {"a": 2, "b": 3}?')
    tab.click("Decline")
    expect(tab.root.locator(".step summary")).to_have_text(["add was declined"])
    tab.send("Try again")  # which declines the second call
    assert (folder / "calls").read_text() == ""
    script("It is five.")
    tab.click("Run")
    expect(tab.answers.last).to_have_text("It is five.")
    expect(tab.root.locator(".step summary")).to_have_text(["add was declined"] * 2 + ["Result of add"])
    assert ((folder / "calls").read_text(), "<tool_response>\n5\n" in script.prompt) == ("2 3\n", True)
    tab.click("Undo")
    expect(tab.box).to_have_value("Try again")


def test_a_tool_that_the_file_approves_runs_unasked_up_to_the_limit(visit, with_tools, script):
    script(calling("trouble", kind="<b>fail</b>"))
    tab = visit(at=with_tools)
    tab.send("Go")
    expect(tab.root.locator(".step summary")).to_have_text(["trouble failed"] * 8)
    expect(tab.root.locator(".approval")).to_contain_text("<b>fail</b>")


def test_the_api_is_not_given_the_owners_tools(with_tools, script):
    script("Hello")
    with_tools.chat()
    assert "trouble" not in script.prompt


def test_a_document_is_attached_and_the_answer_says_which_pages(visit, script):
    script("Under the pot.")
    tab = visit()
    tab.attach(upload("estate.pdf", pdf(report(80))))
    tab.send("Where is the key to the boathouse?")
    expect(tab.questions.last.locator(".file")).to_have_text("estate.pdf")
    tab.send("And what colour is the pot?")
    expect(tab.root.locator(".sources")).to_contain_text(["From estate.pdf, pages", " 37"])
    assert "flowerpot" in script.prompt
    tab.root.locator(".sources summary").last.click()
    expect(tab.root.locator(".passage:visible", has_text="flowerpot").first).to_contain_text("estate.pdf, page 37")
    tab.attach(upload("locked.pdf", pdf(["x"], "secret")))
    tab.send("And this?")
    expect(tab.errors).to_contain_text("locked.pdf is encrypted")


@pytest.fixture(scope="module")
def offering(app):
    with launched(mcp_server=True, api_key="a-test-key", tabs="chat") as running:
        yield running


def test_our_own_tools_are_offered_to_whoever_has_the_key(offering, script):
    script("Hello there")

    async def use():
        async with (
            httpx.AsyncClient(headers=KEY, timeout=120) as http,
            streamable_http_client(f"{offering.url}/gradio_api/mcp/", http_client=http) as (reader, writer, _),
            ClientSession(reader, writer) as session,
        ):
            await session.initialize()
            assert [tool.name for tool in (await session.list_tools()).tools] == [
                "chat",
                "describe",
                "transcribe",
                "speak",
            ]
            said = await session.call_tool(
                "chat", {"message": "Hi", "history": [{"role": "system", "content": "Be nice."}]}
            )
            assert (said.content[0].text, "Be nice." in script.prompt) == ("Hello there", True)
            sound = (await session.call_tool("speak", {"text": "Good morning to you."})).content[0]
            assert base64.b64decode(sound.data).startswith(b"RIFF")
            heard = await session.call_tool("transcribe", {"audio": f"data:audio/wav;base64,{sound.data}"})
            assert "morning" in heard.content[0].text
            question = {
                "image": data_url(plain("red")),
                "question": "What colour is it?",
                "temperature": 0,
                "max_tokens": 9,
            }
            assert "red" in (await session.call_tool("describe", question)).content[0].text.lower()
            assert (await session.call_tool("transcribe", {"audio": __file__})).isError
            assert (
                "does not exist"
                in (await session.call_tool("chat", {"message": "Hi", "model": "no such"})).content[0].text
            )

    with ThreadPoolExecutor(1) as thread:  # Playwright may hold this one's event loop
        thread.submit(asyncio.run, use()).result()


def test_the_mcp_route_needs_the_flag_the_key_and_our_origin_and_names_no_local_file(app, offering):
    def status(at, headers, **arguments):
        call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "chat", "arguments": arguments}}
        return at.http.post("/gradio_api/mcp/", content=json.dumps(call), headers=headers).status_code

    assert status(app, KEY) == 404
    assert [status(offering, each) for each in ({}, {"Authorization": "Bearer wrong"})] == [401, 401]
    assert offering.http.get("/gradio_api/mcp/schema").status_code == 401
    assert status(offering, KEY | {"Origin": "https://stranger.test"}) == 403
    assert (
        status(offering, KEY, message="Hi", history=[{"path": __file__, "meta": {"_type": "gradio.FileData"}}]) == 400
    )
