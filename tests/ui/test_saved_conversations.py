"""The sidebar, and conversations as files. Version 1 must open, whole, in every later release."""

import json
import re
import time

from playwright.sync_api import expect

from tests.support.apps import ROOT
from tests.support.pages import Tab, exchange, upload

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


def test_version_1_round_trips_however_it_was_saved(visit, owner):
    tab = visit(owner=owner)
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
        ([], "no messages"),
        (all_of() | {"conversations": 1}, "no list"),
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
    expect(tab.root.locator(".call")).to_contain_text("\\u{202e}a")
    expect(tab.root.locator(".approval")).to_contain_text("cannot be run")
    expect(tab.button("Run")).to_have_count(0)
    expect(tab.root.locator(".thread img")).to_have_count(0)


def test_the_sidebar_groups_searches_renames_and_exports_all(visit, owner):
    tab = visit(owner=owner)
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


def test_a_long_conversation_opens_whole_and_at_its_end(visit, owner):
    tab = visit(owner=owner)
    long = [message for number in range(100) for message in exchange(f"Question {number}", "**Yes**\n\n" * 5)]
    tab.import_file(all_of((1, "chat", long), (0, "chat", exchange("Short", "Yes."))))
    for _ in range(2):
        tab.open("Question 0")
        expect(tab.answers.locator("strong")).to_have_count(500)
        expect(tab.button("Undo")).to_be_in_viewport()
        tab.open("Short")


def test_delete_can_be_undone_at_once_or_later(visit, owner):
    tab = visit(owner=owner)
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
    tab.click("Delete for good", tab.dialog)
    expect(tab.root.locator(".bin")).to_have_count(0)
    other = visit(beside=tab)
    expect(other.root.locator(".sidebar li")).to_have_count(0)


def test_a_double_click_erases_one_conversation_and_only_after_asking(visit, owner):
    tab = visit(owner=owner)
    tab.import_file(all_of(*((days / 100, "chat", exchange(f"Chat {days}", "Yes.")) for days in range(4))))
    rows, binned = tab.root.locator(".saved li"), tab.root.locator(".bin li")
    for left in (3, 2, 1):
        rows.first.hover()
        tab.button("Delete", rows.first).dblclick(delay=30)
        expect(rows).to_have_count(left)
    tab.root.get_by_text("Recently deleted").click()
    tab.button("Delete for good").dblclick(delay=30)
    expect(tab.dialog).to_contain_text("Chat 2")
    tab.click("Cancel", tab.dialog)
    expect(binned).to_have_count(3)

    tab.click("Delete for good")
    tab.button("Delete for good", tab.dialog).dblclick(delay=30)
    expect(binned).to_have_text(["Chat 0", "Chat 1"])
    tab.button("Restore").dblclick(delay=30)
    expect(rows).to_have_count(2)
    tab.reload()
    expect(binned).to_have_text(["Chat 0"])


def test_one_gesture_removes_one_attachment(visit, owner):
    tab = visit(owner=owner)
    tab.attach(*(upload(f"{number}.txt", b"Notes") for number in range(7)))
    remove = tab.attached.first.get_by_role("button", name="Remove")
    remove.dblclick(delay=30)
    expect(tab.attached).to_have_count(6)
    remove.focus()
    for _ in range(2):  # a key that is held
        tab.page.keyboard.down("Enter")
    tab.page.keyboard.up("Enter")
    expect(tab.attached).to_have_count(5)
    expect(tab.questions).to_have_count(0)


def with_versions(messages, *versions):
    """Each version is the index of its parent, a role, a text and when it was made. The messages are made at 5."""
    listed = [
        {"after": after, "message": {"role": role, "content": text}, "details": {"created": created}}
        for after, role, text, created in versions
    ]
    return {"messages": messages, "details": [{"created": 5}] * len(messages), "versions": listed}


def test_search_opens_the_version_that_was_left_at_the_marked_word_and_saves_no_choice(visit, owner):
    tab = visit(owner=owner)
    search = tab.root.get_by_label("Search conversations")
    long = "\n\n".join(["Filler."] * 60 + ["A **walrus** eats clams."] + ["Filler."] * 60)
    now = [*exchange("Of seals", long), *exchange("And then?", "Filler.\n\n" * 30)]
    tab.import_file(with_versions(now, (None, "user", "Of a walrus", 1), (4, "assistant", "It has tusks.", 2)))
    expect(tab.questions).to_have_count(2)
    before, marks = tab.export(), tab.root.locator(".thread mark")

    for query, marked in [("walrus", ["walrus"]), ("CLAMS  walrus", ["walrus", "clams"])]:
        tab.click("New chat")
        search.fill(query)
        expect(tab.root.locator(".saved mark")).to_have_text(marked)
        tab.open("Of seals")
        expect(marks).to_have_text(marked)
        expect(marks.first).to_be_in_viewport()
        assert tab.export() == before

    search.fill("tusks clams")  # which no one version has
    expect(tab.titles).to_have_count(0)
    search.fill("tusks walrus")
    tab.open("Of seals")
    expect(marks).to_have_text(["walrus", "tusks"])
    expect(visit(beside=tab).questions).to_contain_text(["Of seals", "And then?"])
    assert json.loads(tab.download("Export all")[1])["conversations"][0]["messages"] == now
    tab.click("Back to the current one")
    assert tab.export() == before

    tab.open("Of seals")
    tab.set(Max_tokens=1)
    tab.send("Go on from here")
    tab.reload()
    expect(tab.questions).to_contain_text(["Of a walrus", "Go on from here"])


def test_restore_brings_back_the_version_that_was_undone(visit, owner):
    tab = visit(owner=owner)
    tab.import_file(with_versions(exchange("Second", "Two."), (None, "user", "First", 1), (2, "assistant", "One.", 2)))
    tab.click("Previous version")
    tab.click("Undo")
    other = visit()
    other.import_file(tab.download("Export all")[1])
    tab.reload()
    for each in (tab, other):
        expect(each.titles).to_have_text(["Second"])
        each.click("Restore")
        expect(each.answers).to_have_text(["One."])


def test_export_all_keeps_titles_and_the_choices_within_hidden_versions(visit, owner):
    tab = visit(owner=owner)
    hidden = [(None, "user", "Newer", 9), (2, "assistant", "Chosen.", 10), (2, "assistant", "Newest.", 11)]
    tab.import_file(with_versions(exchange("Older", "Yes."), *hidden))
    tab.click("Next version")
    tab.click("Previous version", tab.root.locator(".turn.assistant"))
    tab.click("Previous version", tab.questions)
    other = visit()
    other.import_file(tab.download("Export all")[1])
    expect(other.questions).to_contain_text(["Older"])
    expect(other.titles).to_have_text(tab.titles.all_text_contents())
    other.click("Next version")
    expect(other.answers).to_have_text(["Chosen."])


def test_one_bad_conversation_never_blocks_the_rest(visit, owner):
    tab = visit(owner=owner)
    tab.import_file([{"role": "system", "content": "Be brief."}])
    expect(tab.titles).to_have_count(1)
    tab.set(System_prompt="")  # which leaves it no messages
    tab.import_file(exchange("Good", "Yes."))
    expect(tab.titles).to_have_count(2)
    exported = json.loads(tab.download("Export all")[1])
    odd = {"messages": exchange("Odd", "Yes."), "updated": -1e30, "versions": None}
    exported["conversations"] += [{"messages": [], "title": "Empty"}, None, odd]

    other = visit()
    other.import_file(exported)
    expect(other.titles).to_have_text(["Odd", "Good"])
    expect(other.notices).to_contain_text(re.compile("Imported 2 .*Empty.* no messages.*Number 3"))
