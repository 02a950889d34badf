"""What a release stored in the browser, or exported, opens whole. Its own page wrote these files, in Chromium."""

import json
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.pages import Tab

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/browser-store.json"))
TABS = {"chat": "Chat", "image": "Image + text", "audio": "Audio"}
RESTORE = """({name, version, store, keyPath, records}) => new Promise((resolve, reject) => {
    const request = indexedDB.open(name, version);
    request.onupgradeneeded = () => {
        const made = request.result.createObjectStore(store, {keyPath});
        records.forEach((record) => made.put(record));
    };
    request.onsuccess = () => resolve(request.result.close());
    request.onerror = () => reject(request.error);
})"""

pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def assert_shows_and_keeps(tab, document):
    questions = [message["content"] for message in document["messages"] if message["role"] == "user"]
    texts = [content if isinstance(content, str) else content[-1]["text"] for content in questions]
    expect(tab.questions).to_contain_text(texts)
    pictures = sum(len(content) - 1 for content in questions if isinstance(content, list))
    expect(tab.questions.locator("img")).to_have_count(pictures)
    expect(tab.answers).to_have_count(len(questions) + len(document["details"][-1].get("rivals", ())))
    tab.settle()
    assert json.loads(tab.export()) == document


def test_an_exported_conversation_opens_whole(visit, release):
    tab, exported = visit(), (release / "exported.json").read_bytes()
    tab.import_file(exported)
    assert_shows_and_keeps(tab, json.loads(exported))


@pytest.mark.parametrize("is_owner", [False, True], ids=["a visitor's", "the owner's"])
def test_the_browsers_store_opens_whole(browser, app, home, release, is_owner):
    database = json.loads((release / "browser-store.json").read_text())
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(f"{app.url}/health")  # the same origin, with no script that would make the store first
        page.evaluate(RESTORE, database)
        page.goto(app.owner_url if is_owner else app.url)
        assert {record["panel"] for record in database["records"]} == TABS.keys()
        for record in database["records"]:
            assert_shows_and_keeps(Tab(page, TABS[record["panel"]]), json.loads(record["conversation"]))
        assert len(home.summaries()) == len(TABS) * is_owner
