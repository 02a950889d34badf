"""Deleting for good, checked in the bytes of every file."""

import random

import pytest

from tests.support.histories import contents, ids, put, save, turn
from triptych.home import erasing, search
from triptych.home.cache_claims import forget_cached
from triptych.home.database import HomeError, to_json
from triptych.home.records import Change, now

SECRET = "ꙮ𓂀ᚠ𐌰ꙮ𐍈ᚢ"  # no other text shares a byte pattern with any of its letters


def traces(history):
    everything = b"".join(contents(history.database.home).values())
    return [letter for letter in SECRET if letter.encode() in everything]


def test_nothing_of_it_is_left_in_any_file(history):
    words = random.Random(0)

    def others(start):
        for at in range(start, start + 12):
            save(history, f"other{at}", " ".join(f"{words.getrandbits(40):x}" for _ in range(300)), "common")

    others(0)
    save(history, "a", f"{SECRET} common", files=[history.files.add(SECRET.encode())], name=SECRET, system=SECRET)
    for length in (1, 50, 3000):  # its older versions lie in freed pages, and in several segments of the index
        answer = turn("t", "a", f"{SECRET[::-1]}{length} " * length, "a.0", files=[history.files.add(b"%d" % length)])
        history.write([put("turns", answer), put("tokens", {"id": "t", "conversation": "a", "tokens": [SECRET]})])
    history.write([put("turns", turn("u", "a", SECRET[::2], "t")), Change("turns", "u", None)])
    others(12)
    assert traces(history) == list(SECRET)
    history.destroy("a")
    assert traces(history) == []
    assert not list(history.database.files.iterdir())
    assert len(history.summaries("common")) == 24


def test_the_only_conversation_leaves_nothing_either(history):
    save(history, "a", SECRET)
    history.destroy("a")
    assert traces(history) == []


def test_a_file_stays_while_anything_names_it_or_its_bytes(history):
    shared, twin, own = (history.files.add(data) for data in (b"same", b"same", b"own"))
    heard, preset = history.files.add(b"heard"), history.files.add(b"preset")
    history.files.add(b"playable", file_id=f"{own}.mp3")
    history.write([put("transcripts", {"id": heard})])
    with history.database.writing() as connection:
        connection.execute("INSERT INTO presets VALUES ('p', ?)", [to_json({"file_data": f"stored:{preset}"})])
    save(history, "a", "Hello", files=[shared, twin, own, heard, preset])
    save(history, "b", "Hello", files=[shared])
    history.write([Change("conversations", "a", None), Change("files", shared, None)])
    assert set(contents(history.database.files).values()) == {b"same", b"heard", b"preset"}
    assert history.files.find(twin) is None
    history.write(
        [Change("conversations", "b", None), Change("transcripts", heard, None), Change("files", heard, None)]
    )
    with history.database.writing() as connection:
        connection.execute("DELETE FROM presets")
    history.files.release_now([preset])
    assert contents(history.database.files) == {}


def test_the_bin_and_files_that_nothing_names_expire(history, monkeypatch):
    hour, start = 3_600_000, now()
    save(history, "due", SECRET, deleted=start - 7 * 24 * hour + hour)
    save(history, "later", "Hello", files=[history.files.add(b"named")], deleted=start - 6 * 24 * hour)
    history.files.add(b"unnamed")
    for left_by_a_kill in ("0" * 64, "1" * 64 + ".part"):
        (history.database.files / left_by_a_kill).write_bytes(b"left")
    erasing.tidy(history.database)
    assert set(contents(history.database.files).values()) == {b"named", b"unnamed"}
    assert len(history.summaries(deleted=True)) == 2
    monkeypatch.setattr(erasing, "now", lambda: start + 2 * hour)
    erasing.tidy(history.database)
    assert set(contents(history.database.files).values()) == {b"named"}
    assert (ids(history.summaries(deleted=None)), traces(history)) == (["later"], [])


def test_a_deletion_that_was_cut_short_is_finished(history, monkeypatch):
    def fail(*_):
        raise OSError("No space")

    save(history, "a", SECRET)
    with monkeypatch.context() as patch:
        patch.setattr(search, "compact", fail)
        with pytest.raises(HomeError):
            history.destroy("a")
    assert traces(history)
    erasing.tidy(history.database)
    assert traces(history) == []


def test_one_who_may_not_use_the_disk_cache_leaves_no_mark(tmp_path):
    forget_cached(tmp_path, ["a"], may_be_queued=False)
    assert not list(tmp_path.iterdir())
