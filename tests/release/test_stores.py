"""What `stores.py` recorded of a release opens whole."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.release import stores
from tests.support.apps import eventually
from tests.support.pages import Tab, full_disk

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/database.json"))
RESTORE = """async ({name, version, tables, local}) => {
    for (const record of tables.files.records) record.blob = await (await fetch(record.blob)).blob();
    const request = indexedDB.open(name, version);
    request.onupgradeneeded = () => Object.entries(tables).forEach(([table, {keyPath, indexes, records}]) => {
        const made = request.result.createObjectStore(table, {keyPath});
        indexes.forEach((index) => made.createIndex(index.name, index.keyPath, index));
        records.forEach((record) => made.put(record));
    });
    await new Promise((resolve) => (request.onsuccess = () => resolve(request.result.close())));
    Object.assign(localStorage, local);
}"""

pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def assert_exports_the_same(tab, release):
    expect(tab.titles).to_have_count(1)
    now, then = tab.download("Export all")[1], (release / "exported-all.json").read_bytes()
    by_panel = [{each["panel"]: each for each in json.loads(data)["conversations"]} for data in (now, then)]
    assert by_panel[0] == by_panel[1]


def test_the_export_of_all_conversations_opens_whole(visit, release):
    (tab := visit()).import_file((release / "exported-all.json").read_bytes())
    assert_exports_the_same(tab, release)


@pytest.fixture
def upgraded(browser, app, home, release):
    """A page of a browser that has what the release stored, and has not opened this one yet."""
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(f"{app.url}/health")  # the same origin, with no script that would make the store first
        page.evaluate(RESTORE, json.loads((release / "database.json").read_text()))
        yield page


def assert_has_it_all(page, release):
    assert_exports_the_same(tab := Tab(page), release)
    (tab := Tab(page, "Audio")).mode("Transcribe")
    memo = tab.root.get_by_role("region", name="memo")
    expect(memo).to_contain_text("morning")
    expect(memo.locator("audio")).to_be_visible()


def records_in(tab):
    return json.loads(tab.stored())["records"]


def test_the_browsers_database_opens_whole(upgraded, app, release):
    upgraded.goto(app.url)
    expect(Tab(upgraded).box).to_have_value(stores.DRAFT)
    assert_has_it_all(upgraded, release)


def test_the_owners_moves_whole_to_the_home_folder_from_two_windows_at_once(upgraded, visit, app, home, release):
    second = upgraded.context.new_page()
    for page in (upgraded, second):
        page.goto(app.owner_url, wait_until="commit")
    expect((tab := Tab(upgraded)).box).to_have_value(stores.DRAFT)
    eventually(lambda: not records_in(tab))
    for table in ("conversations", "turns", "tokens", "transcripts"):
        then = json.loads((release / "database.json").read_text())["tables"][table]["records"]
        now = [home.get(table, record["id"]) for record in then]
        assert [{field: copy[field] for field in record} for record, copy in zip(then, now, strict=True)] == then
    assert_has_it_all(visit(owner=True).page, release)


def test_a_move_that_fails_keeps_the_original_and_the_next_revives_nothing(upgraded, app, home, release):
    with full_disk():
        upgraded.goto(app.owner_url)
        assert_exports_the_same(Tab(upgraded), release)
        upgraded.route("**/home/read", lambda route: route.fulfill(json=[]))
    upgraded.reload()
    eventually(lambda: upgraded.wait_for_timeout(1) or len(home.summaries()) == 2)
    expect((tab := Tab(upgraded)).errors).to_contain_text("safe in this browser")
    tables = json.loads((release / "database.json").read_text())["tables"]
    assert len(records_in(tab)) == sum(len(table["records"]) for table in tables.values())

    upgraded.goto("about:blank")
    [deleted], [renamed] = (home.summaries(panel=panel) for panel in ("image", "chat"))
    home.destroy(deleted["id"])
    home.update(renamed["id"], name="Renamed since")
    upgraded.unroute("**/home/read")
    upgraded.goto(app.url)
    expect(tab.titles).to_have_text(["Renamed since"])
    eventually(lambda: not records_in(tab))
    assert [each["id"] for each in home.summaries(deleted=None)] == [renamed["id"]]
    assert len(list(home.database.files.iterdir())) == len(tables["files"]["records"]) - 1


def test_a_checkpoint_is_resumed(release, tmp_path):
    """Its answers were drawn at random, so asking again would give others."""
    stored = json.loads((release / "checkpoint.json").read_text())
    with closing(sqlite3.connect(tmp_path / "run.db")) as database:
        database.executescript("\n".join(stored["sql"]))
    assert [reply.text for reply in stores.batch(tmp_path / "run.db")] == stored["texts"]
