"""Several writers, each with its own idea of a conversation."""

import pytest

from tests.support.histories import ids, put, save, turn
from triptych.errors import NotFoundError
from triptych.home import history as history_module
from triptych.home.history import new_summary
from triptych.home.messages import title_of
from triptych.home.records import Change


def said(content):
    return {"role": "user", "content": content}


def test_the_terminal_writes_the_pages_tree(history):
    summary = new_summary(model="a/b", settings={"seed": 1})
    first = history.add_turn(summary, "", said("  What\nis this? "))
    old, new = (history.add_turn(summary, first["id"], said(text), isUnfinished=True) for text in ("Old", "New"))
    new = history.revise_turn(new, message=said("Newer"), isUnfinished=False)
    assert history.path(summary["id"]) == [first, new]
    history.update(summary["id"], chosen={first["id"]: old["id"]})
    assert history.path(summary["id"]) == [first, old]
    history.update(summary["id"], chosen={first["id"]: ""}, deleted=5)
    assert history.path(summary["id"]) == [first]
    third = history.add_turn(summary, first["id"], said("Third"))
    assert history.path(summary["id"]) == [first, third]
    (listed,) = history.summaries()
    assert (title_of(listed), listed["settings"]) == ("What is this?", {"seed": 1})
    assert history.ids_from(summary["id"][:4]) == [summary["id"]]
    assert history.ids_from("%") == history.ids_from("") == []


def test_files_go_in_and_come_out_and_equal_ones_are_kept_once(history):
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,aGk="}}
    document = {"type": "file", "file": {"filename": "a.txt", "file_data": b"hi"}}
    text = {"type": "text", "text": "data:image/png;base64,aGk="}
    saved = history.add_turn(new_summary(), "", said([picture, document, text]))
    assert [history.files.read(each)[1] for each in saved["files"]] == ["image/png", "application/octet-stream"]
    again = history.files.inlining(saved["message"])["content"]
    assert (again[0], again[1]["file"]["file_data"][-5:], again[2]) == (picture, ",aGk=", text)
    (content,) = history.database.files.iterdir()
    content.write_bytes(b"ho")
    with pytest.raises(NotFoundError, match="damaged"):
        history.files.inlining(saved)
    history.files.add(b"hi")
    assert history.files.inlining(saved["message"])["content"] == again


def test_a_stale_summary_undoes_nothing(history):
    base = save(history, "a", "Hello", chosen={"x": "1", "y": "1"}, settings={"seed": 1}, updated=5)
    theirs = base | {"name": "Mine", "chosen": {"x": "2", "y": "1"}, "updated": 9, "undone": {"x": "1"}, "deleted": 8}
    history.write([put("conversations", theirs, base)])
    history.update("a", title="Made", settings={"seed": 1, "top_p": 0.5})
    stale = base | {"system": "Be brief.", "chosen": {"x": "1", "z": "3"}, "settings": {}, "updated": 7}
    (merged,) = history.write([put("conversations", stale, base)])["conversations"]
    changed = {"title": "Made", "system": "Be brief.", "chosen": {"x": "2", "z": "3"}, "settings": {"top_p": 0.5}}
    assert merged == theirs | changed
    assert history.write([put("conversations", base)])["conversations"] == [merged]
    restored = {name: value for name, value in merged.items() if name != "deleted"}
    history.write([put("conversations", restored, merged)])
    assert history.summaries() == [restored]


def test_a_stale_turn_does_not_cut_an_answer_short(history):
    save(history, "a")
    begun, whole = turn("t", "a", "Beg", isUnfinished=True), turn("t", "a", "Begun and ended", isUnfinished=False)
    history.write([put("turns", begun), put("turns", whole)])
    history.write([put("turns", begun), put("turns", begun, begun)])
    history.write([put("turns", whole | {"html": "x", "details": {"old": 1}}, whole | {"details": {"old": 1}})])
    assert history.path("a") == [whole | {"html": "x"}]
    history.write([put("turns", continued := whole | {"isUnfinished": True})])
    assert history.path("a") == [continued]


def test_nobody_brings_a_deleted_conversation_back(history):
    summary = save(history, "a", "Hello")
    (first,) = history.path("a")
    history.destroy("a")
    late = [put("conversations", summary), put("turns", turn("t", "a", "Late", files=[history.files.add(b"late")]))]
    assert history.write([*late, put("tokens", {"id": "t", "conversation": "a"})])["gone"] == ["a"]
    for write in (
        lambda: history.add_turn(summary, "", said("Late")),
        lambda: history.revise_turn(first, message=said("Late")),
        lambda: history.update("a", title="Late"),
    ):
        with pytest.raises(NotFoundError):
            write()
    assert history.read("conversations") == history.read("turns") == history.read("tokens") == []
    assert not list(history.database.files.iterdir())


def test_a_removed_transcript_takes_its_recording_and_stays_away(history):
    transcript = {"id": history.files.add(b"sound"), "segments": []}
    history.write([put("transcripts", transcript), Change("transcripts", transcript["id"], None)])
    assert not list(history.database.files.iterdir())
    assert history.write([put("transcripts", transcript)])["gone"] == [transcript["id"]]
    assert history.read("transcripts") == []


def test_changes_come_in_pages_each_record_once(history, monkeypatch):
    monkeypatch.setattr(history_module, "CHANGES_AT_ONCE", 2)
    save(history, "a", "One", "Two")
    history.update("a", name="Named")
    first = history.changes(0)
    second = history.changes(first["revision"])
    assert (ids(first["changes"]), first["more"], ids(second["changes"])) == (["a.0", "a.1"], True, ["a"])
    assert history.changes(second["revision"]) == history.changes(None) == second | {"changes": []}
