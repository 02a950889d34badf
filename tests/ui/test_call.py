"""The hands-free call, in Chromium."""

import base64
import json
import threading
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.files import encoded

ROOM = Path(__file__).with_name("room.js").read_text()
STORY = " ".join(f"On day {day} the ship sailed further into the north." for day in range(1, 40))
NOTE_STATES = """window.noted = new Set();
new MutationObserver(() => {
    const bar = document.querySelector(".call-bar");
    noted.add(bar?.dataset.state);
    const level = bar?.querySelector(".level").style.getPropertyValue("--level");
    if (level > 0.2) noted.add(`loud while ${bar.dataset.state}`);
}).observe(document, {subtree: true, attributes: true, childList: true});"""


@pytest.fixture(autouse=True)
def loaded(app):
    """The fake microphone does not wait for a model."""
    app.generation.warm_up("asr_model", "voice")


@pytest.fixture
def call(visit, say):
    tab = visit("Audio", first_run=ROOM)
    tab.click("Start a call")
    tab.state, tab.caption = tab.root.locator(".call-bar b"), tab.root.locator(".caption")
    tab.speak = lambda words: tab.page.evaluate("speak", base64.b64encode(encoded(say(words))).decode())
    expect(tab.state).to_have_text("Listening")
    return tab


def test_a_recording_in_the_microphone_gets_a_real_spoken_answer(visit):
    tab = visit("Audio", first_run=NOTE_STATES)
    tab.set(Max_tokens=12, Temperature=0)
    tab.click("Start a call")
    expect(tab.questions).to_contain_text("France")
    expect(tab.answers).to_contain_text("Paris")
    expect(tab.root.locator(".call-bar b")).to_have_text("Listening")
    assert {"listening", "loud while hearing", "thinking", "speaking"} <= set(tab.page.evaluate("[...noted]"))
    tab.click("End the call")
    tab.reload()
    expect(tab.answers).to_contain_text("Paris")
    expect(tab.button("Play the recording")).to_be_attached()


def test_it_does_not_hear_its_own_voice_but_a_person_interrupts_it(call, script):
    script(STORY)
    call.speak("Tell me a story.")
    expect(call.caption).to_contain_text("On day 3 ")
    expect(call.questions).to_have_count(1)
    script("It is Paris.")
    call.speak("Stop now, and tell me the capital of France.")
    expect(call.answers.nth(1)).to_have_text("It is Paris.")
    expect(call.questions.last).to_contain_text("capital of France")
    heard = json.loads(call.export())["messages"][2]["content"]
    assert "day 2" in heard
    assert "day 9" not in heard
    assert f"{heard}<|im_end|>" in script.prompt


def test_what_is_typed_while_it_connects_is_answered(visit, app, script, monkeypatch):
    script("Noted.")
    typed, ready = threading.Event(), app.generation.ready
    monkeypatch.setattr(app.generation, "ready", lambda *arguments: typed.wait(60) and ready(*arguments))
    tab = visit("Audio", first_run=ROOM)
    tab.click("Start a call")
    tab.send("Early words")
    typed.set()
    expect(tab.answers).to_have_text(["Noted."])
    assert script.prompt.count("Early words") == 1


def test_mute_typed_input_and_the_earlier_turns(call, script):
    script("Noted.")
    call.click("Mute")
    expect(call.state).to_have_text("Muted")
    call.speak("This is a secret.")
    call.send("Typed words")
    expect(call.caption).to_have_text("Noted.")
    expect(call.questions).to_have_count(1)

    call.click("End the call")
    call.click("Start a call")
    expect(call.state).to_have_text("Listening")
    call.speak("Good morning to you.")
    expect(call.answers).to_have_text(["Noted."] * 2)
    assert "Typed words" in script.prompt
    assert "secret" not in script.prompt
