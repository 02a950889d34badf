"""Titles, from an idle model to the sidebar."""

import itertools

import pytest
from playwright.sync_api import expect

from tests.support.apps import eventually
from triptych.home.history import new_summary
from triptych.serving.pool import pool
from triptych.ui import titling

QUESTION, TITLE = "How do I keep basil alive on a dark windowsill?", "Keeping basil alive"


@pytest.fixture
def idle(script, monkeypatch):
    """From when it is called, whatever other tests have left running. The model always says the title."""
    script(TITLE)
    return lambda: monkeypatch.setattr(pool, "is_idle", lambda seconds: True)


def test_the_owners_newest_get_titles_wherever_they_were_begun(home, idle, monkeypatch):
    def begin(text=QUESTION, **fields):
        home.add_turn(summary := new_summary(**fields), "", {"role": "user", "content": text})
        return summary

    def title(summary):
        return home.get("conversations", summary["id"]).get("title")

    monkeypatch.setattr("triptych.home.history.now", itertools.count(1).__next__)
    monkeypatch.setattr(titling, "NEWEST", 4)
    old, plain, named, short, other = begin(), begin(), begin(name="Mine"), begin("Hi"), begin("Why " * 20)
    updated = home.get("conversations", plain["id"])["updated"]
    idle()
    eventually(lambda: title(plain))  # the oldest of the four
    assert list(map(title, (old, plain, named, short, other))) == [None, TITLE, None, None, None]
    assert home.get("conversations", plain["id"])["updated"] == updated
    home.add_turn(plain, "", {"role": "user", "content": "Edited"})
    eventually(lambda: not title(plain))


def test_a_visitors_title_is_kept_in_their_browser_alone(visit, home, idle):
    tab = visit()
    idle()
    with tab.page.expect_response("**/title"):
        tab.send(QUESTION)
    expect(tab.titles).to_have_text([TITLE])
    assert home.summaries() == []
