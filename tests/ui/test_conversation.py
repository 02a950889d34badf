"""The stored format. Version 1 must open, whole, in every later release."""

import json

import pytest
from triptych.ui.conversation import read_conversation
from triptych.ui.conversation_html import thread_html

from triptych.errors import InvalidRequestError
from triptych.settings import Limits

VERSION_1 = {
    "format": "triptych-conversation",
    "version": 1,
    "messages": [
        {"role": "system", "content": "Be brief."},
        {
            "role": "user",
            "name": "a",
            "content": [{"type": "image_url", "image_url": {"url": "data:,"}}, {"type": "text", "text": "\u00e9?"}],
        },
        {"role": "assistant", "content": "Oui", "reasoning_content": "Hm."},
    ],
    "details": [
        {},
        {},
        {"model": "m", "finish_reason": "stop", "context_used": 9, "tokens": [["Oui", 0.5, [["Non", 0.25]]]]},
    ],
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_version_1_round_trips(encoding):
    data = json.dumps(VERSION_1, indent=1, ensure_ascii=False).replace("\n", "\r\n").encode(encoding)
    assert json.loads(read_conversation(data, Limits()).to_json()) == VERSION_1


@pytest.mark.parametrize(
    ("document", "problem"),
    [
        (VERSION_1 | {"version": 2}, "version 2"),
        ({"a": 1}, "neither"),
        ([{"role": "user", "content": 5}], "Message 1"),
        ([7], "Message 1"),
    ],
)
def test_what_cannot_be_read_says_why(document, problem):
    with pytest.raises(InvalidRequestError, match=problem):
        read_conversation(json.dumps(document), Limits())


def test_only_so_much_of_a_conversation_is_parsed_as_markdown():
    answers = [{"role": "assistant", "content": "**<b>** " + "a" * size} for size in (9, *[90_000] * 3, 200_000, 9)]
    shown = thread_html(read_conversation(json.dumps(answers), Limits())).split("<article")[1:]
    assert ["<strong>" in each for each in shown] == [False, False, False, True, False, True]
    assert all("&lt;b&gt;" in each for each in shown)


@pytest.mark.parametrize("fields", [{"tool_call_id": []}, {"tool_calls": [{"id": [], "function": {"name": "f"}}]}])
def test_the_id_of_a_call_must_be_text(fields):
    with pytest.raises(InvalidRequestError, match="Message 1"):
        read_conversation(json.dumps([{"role": "assistant", **fields}]), Limits())
