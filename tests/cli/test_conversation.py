"""A terminal's conversation beside other writers of the home folder."""

import pytest

from triptych.cli.conversation import Conversation
from triptych.home.history import History, new_summary
from triptych.home.messages import text_of


@pytest.fixture
def first(tmp_path):
    say(conversation := Conversation(History(tmp_path), new_summary(), [], False), "One")
    return conversation


def say(conversation, text):
    conversation.add({"role": "user", "content": text})
    conversation.save()
    conversation.close()


def shown(home, conversation):
    return [text_of(turn["message"]) for turn in History(home).path(conversation.summary["id"])]


def test_two_terminals_make_two_versions_and_the_last_to_speak_is_shown(first, tmp_path):
    history, own = History(tmp_path), first.summary["id"]
    second = Conversation(history, history.get("conversations", own), history.path(own), False)
    say(first, "Two")
    say(second, "Zwei")
    history.update(own, name="Renamed")
    assert shown(tmp_path, first) == ["One", "Zwei"]
    say(first, "Three")
    assert (shown(tmp_path, first), history.summaries("zwei")[0]["name"]) == (["One", "Two", "Three"], "Renamed")


def test_one_that_was_deleted_meanwhile_does_not_come_back(first, tmp_path, capsys):
    (history := History(tmp_path)).destroy(first.summary["id"])
    say(first, [{"type": "file", "file": {"filename": "a.txt", "file_data": b"Secret"}}])
    assert (history.summaries(), list(history.database.files.glob("*")), first.is_kept) == ([], [], False)
    assert "deleted for good" in capsys.readouterr().err


def test_it_is_written_whole_after_its_database_was_damaged(first, tmp_path):
    History(tmp_path).database.path.write_bytes(b"damage" * 1000)
    say(first, "Two")
    assert shown(tmp_path, first) == ["One", "Two"]


def test_what_could_not_be_saved_is_saved_once_it_can(first, tmp_path, capsys):
    History(tmp_path).database.files.write_text("in the way")
    say(first, [{"type": "file", "file": {"filename": "a.txt", "file_data": b"Notes"}}])
    History(tmp_path).database.files.unlink()
    say(first, "Three")
    told = capsys.readouterr().err
    assert (shown(tmp_path, first), "not saved" in told, "saved again" in told) == (["One", "", "Three"], True, True)
