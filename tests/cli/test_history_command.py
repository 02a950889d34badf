"""`triptych history`."""

import base64
import json
from pathlib import Path

import pytest

from tests.cli.test_saved_chats import begun
from tests.support.apps import ROOT
from triptych.home.answer_log import AnswerLog
from triptych.home.export import document_of


def test_lists_searches_and_shows_as_text(run, home):
    assert (run("history").out, home.database.path.exists()) == ("", False)
    old, (question, _) = begun(home, "Cats", "They purr.\x1b[2J", name="A\ttitle\n\x1b]0;x\x07")
    home.add_turn(old, question["id"], {"role": "assistant", "content": "```py\nThey sleep."})
    new = begun(home, "Dogs", "They bark.", model="a/b")[0]
    binned = begun(home, "Birds", "They sing.")[0]
    home.update(binned["id"], deleted=2e12)
    rows = [line.split("\t") for line in run("history").out.splitlines()]
    assert [[row[0], *row[2:]] for row in rows] == [
        [new["id"], "a/b", "Dogs"],
        [old["id"], "", "A title \\u001b]0;x\\u0007"],
    ]
    assert run("history", "PURR", "cat").out.startswith(old["id"])
    assert ("--limit 0" in run("history", "-n", 1).err, run("history", "sing", status=1).out) == (True, "")
    assert "--- Assistant (version 2 of 2)\n```py\nThey sleep.\n" in run("history", old["id"][:8]).out
    assert "They purr.\\u001b[2J" in run("history", "purr", "--format", "txt").out
    assert run("history", old["id"], "--format", "md").out.endswith("\n\n```py\nThey sleep.\n```\n")


def test_exports_with_files_and_replaces_nothing_unasked(run, home):
    part = {"type": "file", "file": {"filename": "a.txt", "file_data": "data:text/plain;base64,Tm90ZXM="}}
    summary = begun(home, [part], "Ünï\x9b\ud83d", system="Be brief.")[0]
    run("history", summary["id"], "-o", "one.json")
    one = json.loads(Path("one.json").read_bytes())
    assert [each["content"] for each in one["messages"]] == ["Be brief.", [part], "Ünï\x9b\ud83d"]
    every = json.loads(run("history", "--format", "json").out)
    assert every["conversations"] == [one | {"panel": "chat", "updated": home.summaries()[0]["updated"]}]
    assert "there already" in run("history", "-o", "one.json", status=1).err
    next(home.database.files.iterdir()).unlink()
    done = run("history", "--format", "json", status=1)
    assert ("Be brief." in done.out, "not in the export" in done.err) == (True, True)


def test_an_export_is_what_the_page_wrote_of_the_same_records():
    release = ROOT / "tests/release/0.2.0"
    tables = {
        name: each["records"] for name, each in json.loads((release / "database.json").read_text())["tables"].items()
    }
    pages = {
        each.pop("updated"): each for each in json.loads((release / "exported-all.json").read_text())["conversations"]
    }
    ours = {}
    for summary in (each for each in tables["conversations"] if not each.get("deleted")):
        turns = [turn for turn in tables["turns"] if turn["conversation"] == summary["id"]]
        text = json.dumps(document_of(summary, turns, tables["tokens"]) | {"panel": summary["panel"]})
        for file in tables["files"]:
            text = text.replace(f'"stored:{file["id"]}"', f'"{file["blob"]}"')
        ours[summary["updated"]] = json.loads(text)
    assert ours == pages


def test_deleting_leaves_no_trace(run, home):
    file = {"filename": "a.txt", "file_data": f"data:text/plain;base64,{base64.b64encode(b'zebra').decode()}"}
    summary, turns = begun(home, [{"type": "file", "file": file}, {"type": "text", "text": "zebra"}], "Yes.")
    AnswerLog(home.database, turns[1] | {"message": {"role": "assistant", "content": "zebra"}}).close()
    begun(home, "Another", "Yes.")
    run("history", "zebra", "--delete", status=1)
    assert len(home.summaries()) == 2
    run("history", summary["id"][:8], "--delete", piped=b"y\n")
    begun(home, summary["id"])
    binned = begun(home, "Binned")[0]
    home.update(binned["id"], deleted=2e12)
    run("history", summary["id"], "--delete", "--yes", status=1)
    run("history", binned["id"][:8], "--delete", "--yes")
    assert {each["opening"] for each in home.summaries(deleted=None)} == {summary["id"], "Another"}
    assert [
        path for path in home.database.path.parent.rglob("*") if path.is_file() and b"zebra" in path.read_bytes()
    ] == []


@pytest.mark.parametrize(
    "arguments", [["--delete", "-y"], ["", "--delete", "-y"], ["-o", "a.doc"], ["-y"], ["-n", "-1"]]
)
def test_mistakes(run, home, arguments):
    begun(home, "Kept")
    assert (run("history", *arguments, status=1).out, len(home.summaries())) == ("", 1)
