"""What `stores.py` recorded of a release opens whole."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.release import stores
from tests.support.pages import Tab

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


def test_the_browsers_database_opens_whole(browser, app, release):
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(f"{app.url}/health")  # the same origin, with no script that would make the store first
        page.evaluate(RESTORE, json.loads((release / "database.json").read_text()))
        page.goto(app.url)
        assert_exports_the_same(tab := Tab(page), release)
        expect(tab.box).to_have_value(stores.DRAFT)
        (tab := Tab(page, "Audio")).mode("Transcribe")
        expect(tab.root.get_by_role("region", name="memo")).to_contain_text("morning")


def test_a_checkpoint_is_resumed(release, tmp_path):
    """Its answers were drawn at random, so asking again would give others."""
    stored = json.loads((release / "checkpoint.json").read_text())
    with closing(sqlite3.connect(tmp_path / "run.db")) as database:
        database.executescript("\n".join(stored["sql"]))
    assert [reply.text for reply in stores.batch(tmp_path / "run.db")] == stored["texts"]
