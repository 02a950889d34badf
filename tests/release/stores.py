"""Has today's Triptych store what users store.

At a release, `python -m tests.release.stores tests/release/VERSION` records it.
"""

import json
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

import triptych
from tests.support.apps import CHAT, launched
from tests.support.documents import pdf
from tests.support.files import plain
from tests.support.pages import Tab, upload

PROMPTS = ["Name a fruit.", "Où est la Tour Eiffel? 🗼"]
DRAFT = "Not sent yet"
READ_DATABASE = """async () => {
    const done = (request) => new Promise((resolve) => (request.onsuccess = () => resolve(request.result)));
    const inline = (blob) => new Promise((resolve) => Object.assign(new FileReader(), {
        onload: ({target}) => resolve(target.result),
    }).readAsDataURL(blob));
    const database = await done(indexedDB.open("triptych-chats")), tables = {};
    for (const name of database.objectStoreNames) {
        const table = database.transaction(name).objectStore(name);
        const indexes = [...table.indexNames].map((each) => table.index(each))
            .map(({name, keyPath, multiEntry}) => ({name, keyPath, multiEntry}));
        tables[name] = {keyPath: table.keyPath, indexes, records: await done(table.getAll())};
        for (const record of tables[name].records) if (record.blob) record.blob = await inline(record.blob);
    }
    return {name: database.name, version: database.version, tables, local: {...localStorage}};
}"""


def batch(checkpoint):
    return triptych.batch(PROMPTS, model=CHAT, checkpoint=checkpoint, progress=False, max_tokens=8, temperature=2)


def record_checkpoint(folder):
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "run.db")
        texts = [reply.text for reply in batch(path)]
        with closing(sqlite3.connect(path)) as database:
            marks = [
                (name, *database.execute(f"PRAGMA {name}").fetchone()) for name in ("application_id", "user_version")
            ]
            script = [*(f"PRAGMA {name} = {value};" for name, value in marks), *database.iterdump()]
    (folder / "checkpoint.json").write_text(json.dumps({"texts": texts, "sql": script}, indent=1))


def record_page(page, folder):
    tab = Tab(page, "Audio")
    tab.mode("Transcribe")
    tab.drop("memo.mp3", triptych.speak("Good morning.").to_bytes("mp3"), "audio/mpeg")
    expect(tab.root.locator(".paragraphs")).to_contain_text("morning")
    for name, file in (("Image + text", upload("red.png", plain("red"))), ("Chat", upload("a.pdf", pdf(["Code 47"])))):
        tab = Tab(page, name)
        tab.set(Max_tokens=4)
        tab.attach(file)
        tab.send("What is <b>this</b>? 🗼")
        tab.click("Retry")
    tab.box.fill(DRAFT)
    (folder / "exported-all.json").write_bytes(tab.download("Export all")[1])
    tab.reload()
    (folder / "database.json").write_text(json.dumps(page.evaluate(READ_DATABASE), indent=1))


if __name__ == "__main__":
    target = Path(sys.argv[1])
    expect.set_options(timeout=90_000)
    with launched() as app, sync_playwright() as playwright:
        record_checkpoint(target)
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(app.url)
        record_page(page, target)
