"""A chat of more than --max-messages loses its oldest turns, where it may."""

import re

import pytest

from tests.support.apps import launched
from triptych.requests.messages import newest_turns

RULES = {"role": "system", "content": "Be brief."}


def chat(turns):
    roles = ["user", "assistant"] * turns + ["user"]
    return [RULES, *({"role": role, "content": f"m{at}"} for at, role in enumerate(roles))]


@pytest.fixture(scope="module")
def small(app):
    with launched(max_messages=8, tabs="chat") as started:
        yield started


def assert_lost_only_the_oldest(prompt, last):
    kept = [int(each) for each in re.findall(r"\bm(\d+)", prompt)]
    assert "Be brief." in prompt
    assert 3 <= len(kept) < 8
    assert kept == list(range(last + 1 - len(kept), last + 1))


@pytest.mark.parametrize(
    ("route", "field", "on", "off"),
    [
        ("/v1/chat/completions", "messages", {"truncation": "auto"}, {}),
        ("/v1/responses", "input", {"truncation": "auto"}, {}),
        ("/api/chat", "messages", {}, {"truncate": False}),
    ],
)
def test_by_each_door(small, script, route, field, on, off):
    script("Yes.")
    assert small.post(route, **{field: chat(10)}, **off).status_code == 400
    assert small.post(route, **{field: chat(10)}, **on).status_code == 200
    assert_lost_only_the_oldest(script.prompt, 20)


def test_with_earlier_turns_that_the_server_or_its_context_holds(small, script):
    script("Yes.")
    previous, context = None, []
    for turn in range(8):
        asked = {"input": f"m{turn}", "instructions": "Be brief.", "truncation": "auto"}
        previous = small.post("/v1/responses", previous_response_id=previous, **asked).json()["id"]
    assert_lost_only_the_oldest(script.prompt, 7)
    for turn in range(8):
        asked = {"prompt": f"m{turn}", "system": "Be brief.", "stream": False}
        context = small.post("/api/generate", context=context, **asked).json()["context"]
    assert_lost_only_the_oldest(script.prompt, 7)


def test_the_cut_seldom_moves_and_falls_before_a_question():
    firsts = [newest_turns(chat(turns), 100)[1] for turns in range(50, 150)]
    assert {each["role"] for each in firsts} == {"user"}
    assert len({each["content"] for each in firsts}) <= 10
