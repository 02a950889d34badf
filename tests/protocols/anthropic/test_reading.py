"""What a Messages body comes to, and which are refused."""

import pytest

from tests.support.apps import user
from tests.support.routes import without_models
from triptych.protocols.anthropic import signatures
from triptych.protocols.anthropic.reading import MessageInput
from triptych.settings import read_settings
from triptych.streams.stream import Stream
from triptych.types import Document, Message

LIMITS = read_settings()
CALL = {"type": "tool_use", "id": "a", "name": "search", "input": {}}


def read(messages, **body):
    return MessageInput.read({"messages": messages, **body}, LIMITS).request(LIMITS, Stream())


def text(words):
    return {"type": "text", "text": words}


def tool(name, **more):
    return {"name": name, "input_schema": {"type": "object"}, **more}


def turn(role, *blocks, **more):
    return {"role": role, "content": list(blocks), **more}


def result(*blocks):
    return {"type": "tool_result", "tool_use_id": "a", "content": list(blocks)}


def test_turns_system_messages_and_documents():
    document = {"type": "document", "title": "Tides", "source": {"type": "text", "data": "Twice a day."}}
    found = {"type": "search_result", "title": "Moon", "source": "almanac", "content": [text("It pulls.")]}
    hidden = {"type": "thinking", "thinking": "", "signature": signatures.sign("Hm, é.")}
    foreign = [{"type": "thinking", "thinking": "", "signature": "SGk="}, {"type": "redacted_thinking", "data": "x"}]
    messages = [
        turn("user", document),
        turn("user", found, text("Why?")),
        turn("system", text("Passing"), clear_at="next_user_message"),
        turn("assistant", hidden, *foreign, text("The moon.")),
        *user("More?"),
        turn("system", text("Current"), clear_at="next_user_message", output_config={"effort": "low"}),
    ]
    request = read(messages, system="x-anthropic-billing-header: cch=1;\nRules", output_config={"effort": "high"})
    assert request.messages == (
        Message("system", ("Rules",)),
        Message(
            "user", (Document("Twice a day.".encode("utf-8-sig"), "Tides", "text"), "Moon\nalmanac\nIt pulls.", "Why?")
        ),
        Message("assistant", ("The moon.",), reasoning="Hm, é."),
        Message("user", ("More?",)),
        Message("system", ("Current",)),
    )
    assert request.reasoning_effort == "low"


def test_thinking_sets_an_effort_and_a_budget():
    request = read(user("Hi"), thinking={"type": "enabled", "budget_tokens": 2000})
    assert (request.reasoning_effort, request.thinking_budget) == ("medium", 2000)


def test_which_tools_are_on_offer():
    tools = [tool("search", input_examples=[{"q": "é"}]), tool("found", defer_loading=True), tool("old")]

    def offered(*later, **body):
        return [each.name for each in read([*user("Hi"), *later], tools=tools, **body).tool_use.tools]

    searched = [turn("assistant", CALL), turn("user", result({"type": "tool_reference", "tool_name": "found"}))]
    removal = {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "old"}}
    addition = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": tool("new")}}
    assert offered() == ["search", "old"]
    assert offered(*searched) == offered(tool_choice={"type": "tool", "name": "found"}) == ["search", "found", "old"]
    assert offered(turn("system", removal, addition)) == ["search", "new"]
    assert offered(tool_choice={"type": "none"}) == []
    assert read(user("Hi"), tools=tools).tool_use.tools[0].description == 'Example input: {"q": "é"}'


@pytest.fixture(scope="module")
def http():
    with without_models(strict=True, max_json_mb=0.1) as client:
        yield client


def picture(**source):
    return {"type": "image", "source": source}


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ({"max_tokens": None}, "'max_tokens' is required"),
        ({"max_tokens": -1}, "'max_tokens' must be at least 0"),
        ({"messages": []}, "'messages' must hold at least one"),
        ({"messages": [turn("tool")]}, "'messages[0].role' must be one of"),
        ({"messages": user([CALL])}, "'messages[0].content[0]' belongs in a message whose role is assistant"),
        ({"messages": user([result()])}, "'messages[0].content[0].tool_use_id' is 'a', which no earlier"),
        ({"messages": user([{"type": "audio"}])}, "'messages[0].content[0].type' must be one of"),
        ({"messages": user([text("a"), picture(type="base64", data="AAAA")])}, "'messages[0].content[1].source.data'"),
        ({"messages": user([picture(type="file", file_id="a")])}, "there is no file store"),
        ({"messages": user([{"type": "document", "source": {"type": "base64", "data": ""}}])}, "is empty"),
        ({"system": [picture()]}, "'system[0].type' must be one of text"),
        ({"thinking": {"type": "enabled"}}, "'thinking.budget_tokens' is required"),
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "'tools[0].type' is not supported"),
        ({"tools": [{"name": "a"}]}, "'tools[0].input_schema' is required"),
        ({"tools": [tool("a", input_schema={"type": "string"})]}, "'tools[0].input_schema' must describe an object"),
        ({"tools": [tool("a"), tool("a")]}, "two tools of one name"),
        ({"tool_choice": {"type": "any"}}, "there are no tools"),
        ({"tools": [tool("a")], "tool_choice": {"type": "tool", "name": "b"}}, "not among the tools"),
        ({"context_management": {"edits": [{"type": "compact_20260112"}]}}, "'context_management' is not supported"),
        ({"mcp_servers": [{}]}, "'mcp_servers' is not supported"),
        ({"n": 2}, "'n' must be 1"),
        ({"stop_sequence": ["a"]}, "stop_sequences is"),
    ],
)
def test_refusals(http, body, complaint):
    response = http.post("/v1/messages", json={"max_tokens": 1, "messages": user("Hi")} | body)
    assert (response.status_code, response.json()["type"]) == (400, "error")
    assert response.json()["error"]["type"] == "invalid_request_error"
    assert complaint in response.json()["error"]["message"]


def test_what_claude_code_sends_passes_even_when_strict(http):
    body = {
        "model": "claude-opus-5[1m]",
        "max_tokens": 128_000,
        "messages": [*user("Hi"), turn("system", text("Today") | {"cache_control": {"type": "ephemeral"}})],
        "metadata": {"user_id": "a"},
        "thinking": {"type": "adaptive", "display": "omitted"},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        "output_config": {"effort": "medium"},
    }
    assert http.post("/v1/messages?beta=true", json=body).status_code == 202


@pytest.mark.parametrize(
    ("path", "content", "status", "kind"),
    [
        ("/v1/messages", "{", 400, "invalid_request_error"),
        ("/v1/messages/count_tokens", " " * 100_001, 413, "request_too_large"),
        ("/v1/messages/batches", "{}", 404, "not_found_error"),
        ("/v1/v1/messages", "{}", 404, "not_found_error"),
    ],
    ids=["broken", "large", "batches", "wrong base URL"],
)
def test_the_web_layers_errors_have_this_protocols_shape(http, path, content, status, kind):
    response = http.post(path, content=content)
    assert (response.status_code, response.json()["type"], response.json()["error"]["type"]) == (status, "error", kind)
