"""A temporary chat leaves nothing behind."""

import json

import pytest
from playwright.sync_api import expect

from tests.support.pages import files_written, upload
from triptych.generation import Generation

WRITES = """window.written = [];
for (const [owner, name] of [[IDBObjectStore, "put"], [Storage, "setItem"], [BroadcastChannel, "postMessage"]]) {
    const write = owner.prototype[name];
    owner.prototype[name] = function (...given) {
        written.push(JSON.stringify(given));
        return write.apply(this, given);
    };
}"""


@pytest.mark.parametrize("is_owner", [False, True], ids=["visitor", "owner"])
def test_it_does_all_that_a_chat_does_and_writes_nothing(visit, app, home, script, monkeypatch, is_owner):
    callers, chat = [], Generation.chat
    monkeypatch.setattr(Generation, "chat", lambda *given: callers.append(given[2].caller) or chat(*given))
    script("Secret answer.")
    tab = visit(owner=is_owner, first_run=WRITES)
    tab.box.fill("An ordinary draft")
    tab.click("Temporary chat")
    expect(tab.root.get_by_role("note")).to_contain_text("Nothing is saved")
    tab.set(System_prompt="Secret prompt")
    tab.attach(upload("Secret.txt", b"Secret notes"))
    tab.send("Secret question")
    assert "Secret notes" in script.prompt
    tab.click("Edit", tab.questions)
    tab.root.get_by_label("Edit the message").fill("Secret edit")
    tab.click("Save")
    tab.click("Tokens")
    expect(tab.root.locator(".tokens")).to_have_text("Secret answer.")
    assert len(json.loads(tab.export())["versions"]) == 2
    tab.box.fill("Secret draft")

    assert [each for each in tab.page.evaluate("written") if "Secret" in each or "blob" in each] == []
    assert not any(b"Secret notes" in each for each in files_written(app))
    assert not home.database.path.exists()
    assert [(each.temporary, each.on_disk) for each in callers] == [(True, False)] * 2
    expect(tab.titles).to_have_count(0)

    with tab.page.expect_response("**/drop"):
        tab.click("New chat")
    expect(tab.box).to_have_value("An ordinary draft")
    assert "Secret" not in tab.root.inner_text()
