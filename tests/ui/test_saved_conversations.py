"""The sidebar, and conversations as files. Version 1 must open, whole, in every later release."""

import json
import re
import time

from playwright.sync_api import expect

from tests.support.apps import ROOT
from tests.support.pages import Tab, exchange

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


def all_of(*conversations):
    """Each is its age in days, its tab and its messages."""
    now = 1000 * time.time()
    listed = [
        {"updated": now - days * 86_400_000, "panel": panel, "messages": messages}
        for days, panel, messages in conversations
    ]
    return {"format": "triptych-conversations", "version": 1, "conversations": listed}


def test_version_1_round_trips_however_it_was_saved(visit):
    tab = visit()
    text = json.dumps(VERSION_1, indent=1, ensure_ascii=False).replace("\n", "\r\n")
    files = [text.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32")]
    for count, data in enumerate([*files, VERSION_1 | {"version": "1"}], 1):
        tab.import_file(data)
        expect(tab.titles).to_have_text(["\u00e9?"] * count)
        assert json.loads(tab.export()) == VERSION_1


def test_the_manuals_example_opens(visit):
    tab = visit()
    tab.import_file(re.search(r"```json\n(.*?)```", (ROOT / "docs/page.md").read_text(), re.DOTALL)[1].encode())
    expect(tab.answers).to_have_text(["Hi."])


def test_what_cannot_be_read_says_why_and_saves_nothing(visit):
    tab = visit()
    for document, problem in [
        (b"not JSON", "not valid JSON"),
        (VERSION_1 | {"version": 2}, "version 2"),
        ({"a": 1}, "neither"),
        (b"null", "neither"),
        ([{"role": "user", "content": 5}], "its content"),
        ([7], "its role"),
        ([{"role": "assistant", "tool_calls": [{"id": [], "function": {"name": "f"}}]}], "its tool_calls"),
        (all_of((0, "chat", exchange("Good", "Yes.")), (0, "chat", [])), "no messages"),
    ]:
        tab.import_file(document)
        expect(tab.notices).to_contain_text(problem)
        tab.click("Dismiss", tab.notices)
    expect(tab.titles).to_have_count(0)


def test_a_file_brings_no_html_fetches_nothing_and_approves_no_tool(visit):
    tab = visit()
    parts = [
        {"type": "image_url", "image_url": {"url": url}}
        for url in ("https://pictures.test/a.png", "data:image/svg+xml;base64,PHN2Zy8+")
    ]
    call = {"id": "1", "function": {"name": "erase", "arguments": '{"path": "\u202ea"}'}}
    messages = [{"role": "user", "content": parts}, {"role": "assistant", "content": "**a**", "tool_calls": [call]}]
    details = {"html": "<img>", "runnable": ["erase"], "unasked": ["erase"], "tokens_per_second": "fast"}
    tab.import_file({"messages": messages, "details": [None, details]})
    expect(tab.answers.locator("strong")).to_have_text("a")
    expect(tab.root.locator(".approval")).to_contain_text("\\u{202e}a")
    expect(tab.root.locator(".thread img")).to_have_count(0)


def test_the_sidebar_groups_searches_renames_and_exports_all(visit):
    tab = visit()
    long = [*exchange("Old", "The key is under the Flowerpot (blue)."), *exchange("And?", "a\n\n" * 80)]
    tab.import_file(
        all_of((3, "chat", long), (0, "chat", exchange("New", "Yes.")), (0, "image", exchange("Seen", "Yes.")))
    )
    expect(tab.root.locator(".saved :is(h2, li)")).to_have_text(["Today", "New", "Previous 7 days", "Old"])

    tab.root.get_by_label("Search conversations").fill("flowerpot (")
    expect(tab.root.locator(".saved mark")).to_have_text(["Flowerpot ("])
    tab.open("Old")
    expect(tab.answers.first).to_be_in_viewport()
    tab.root.get_by_label("Search conversations").fill("")

    tab.click("Rename")
    tab.page.keyboard.type("The key\n")
    tab.reload()
    expect(tab.titles).to_have_text(["New", "The key"])
    assert tab.download("Export")[0] == "The key.json"

    other = visit()
    other.import_file(tab.download("Export all")[1])
    expect(other.titles).to_have_text(["New", "The key"])
    expect(Tab(other.page, "Image + text").titles).to_have_text(["Seen"])


def test_a_long_conversation_opens_whole_and_at_its_end(visit):
    tab = visit()
    long = [message for number in range(100) for message in exchange(f"Question {number}", "**Yes**\n\n" * 5)]
    tab.import_file(all_of((1, "chat", long), (0, "chat", exchange("Short", "Yes."))))
    for _ in range(2):
        tab.open("Question 0")
        expect(tab.answers.locator("strong")).to_have_count(500)
        expect(tab.button("Undo")).to_be_in_viewport()
        tab.open("Short")


def test_delete_can_be_undone_at_once_or_later(visit):
    tab = visit()
    tab.import_file(exchange("One", "Yes."))
    tab.click("Delete")
    expect(tab.answers).to_have_count(0)
    tab.click("Undo", tab.notices)
    expect(tab.answers).to_have_text("Yes.")

    tab.click("Delete")
    expect(tab.titles).to_have_count(0)
    tab.reload()
    tab.root.get_by_text("Recently deleted").click()
    tab.click("Restore")
    tab.open("One")
    expect(tab.answers).to_have_text("Yes.")

    tab.click("Delete")
    tab.root.get_by_text("Recently deleted").click()
    tab.click("Delete for good")
    other = visit(beside=tab)
    expect(other.root.locator(".sidebar li")).to_have_count(0)
