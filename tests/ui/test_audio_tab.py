"""Push to talk, Transcribe, Read aloud and the voices, in Chromium."""

import re
import threading

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.support.files import encoded, silence
from tests.support.pages import upload
from triptych.streams.stream import Stream
from triptych.types import AudioDelta, Segment

NO_SOCKETS = "window.WebSocket = class extends WebSocket { constructor(url) { super(`${url}/none`); } };"
DENIED = 'navigator.mediaDevices.getUserMedia = async () => { throw new DOMException("", "NotAllowedError"); };'
COUNT_SOUND = """window.played = 0;
const start = AudioBufferSourceNode.prototype.start;
AudioBufferSourceNode.prototype.start = function (when) { played += this.buffer.duration; start.call(this, when); };"""


@pytest.fixture
def hold_after_first(monkeypatch):
    """The next piece of a kind waits until the event is set."""
    go_on, put = threading.Event(), Stream.put

    def hold(kind):
        def slowly(stream, *events):
            put(stream, *events)
            if any(isinstance(event, kind) for event in events):
                go_on.wait(90)

        monkeypatch.setattr(Stream, "put", slowly)
        return go_on

    yield hold
    go_on.set()


def test_with_no_socket_push_to_talk_works_and_its_recording_is_kept(visit, script):
    tab = visit("Audio", first_run=NO_SOCKETS + COUNT_SOUND)
    script("It is Paris. " + "That is a very fine old city. " * 200, delay=0.1)
    tab.click("Start a call")
    expect(tab.errors).to_contain_text("The microphone button still works")
    tab.click("Record")
    expect(tab.button("Record")).to_have_attribute("aria-pressed", "true")
    tab.page.wait_for_timeout(5000)
    tab.button("Record").click()
    expect(tab.questions).to_contain_text("capital of France")
    tab.page.wait_for_function("played > 0")
    tab.click("Record")  # speaking again interrupts
    expect(tab.root.locator(".stats")).to_contain_text("stopped")

    tab.reload()
    tab.click("Undo")
    expect(tab.box).to_have_value(re.compile("France"))
    tab.click("Restore")
    tab.click("Play the recording")
    tab.page.wait_for_function("document.querySelector('dialog audio')?.currentTime > 0")


def test_a_microphone_that_is_denied_gets_a_message(visit):
    tab = visit("Audio", first_run=DENIED)
    for name in ("Start a call", "Record"):
        tab.click(name)
        expect(tab.errors).to_contain_text("The microphone is blocked")


NOTE_MICROPHONE = """
    const open = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
    navigator.mediaDevices.getUserMedia = async (asked) => {
        (window.opened ??= []).push(await open(asked));
        return opened.at(-1);
    };"""


def test_dictation_never_goes_on_out_of_sight(visit):
    tab = visit(first_run=NOTE_MICROPHONE)
    tab.import_file([{"role": "user", "content": "Hi"}])
    expect(tab.questions).to_have_count(1)
    for leave in (
        lambda: tab.box.press("Escape"),
        lambda: tab.click("New chat"),
        lambda: tab.page.get_by_role("tab", name="Audio").click(),
    ):
        tab.button("Record").evaluate("button => [button.click(), button.click()]")
        expect(tab.root.get_by_text("Press the microphone again")).to_be_visible()
        leave()
        tab.page.wait_for_function("!opened.some((each) => each.active)")


def test_a_real_answer_to_an_example(visit):
    tab = visit("Audio")
    tab.set(Max_tokens=12, Temperature=0)
    tab.root.get_by_role("button", name="capital of France").click()
    expect(tab.answers).to_contain_text("Paris")


def test_any_answer_is_played_aloud_and_replayed_and_voices_have_samples(visit, script):
    tab, asked = visit("Chat", first_run=COUNT_SOUND), []
    tab.page.on("request", lambda request: request.url.endswith("/speak") and asked.append(request.post_data_json))
    script("**Yes.**\n```\n" + "code " * 50 + "\n```")
    tab.send("Well?")
    lengths = []
    for _ in range(2):
        tab.page.evaluate("played = 0")
        tab.click("Play aloud")
        tab.page.wait_for_function("played > 0")
        expect(tab.button("Play aloud")).to_be_visible()
        lengths.append(tab.page.evaluate("played"))
    assert 0.2 < lengths[0] == lengths[1] < 2
    assert len(asked) == 1

    tab.set(Speed=1.5)
    expect(tab.root.get_by_label("Voice").locator("option", has_text="German").first).to_be_attached()
    tab.click("Play a sample")
    tab.page.wait_for_function(f"played > {lengths[0]}")
    assert asked[1]["speed"] == 1.5


def test_several_files_each_under_its_own_name_with_a_player_that_follows(visit, say):
    tab = visit("Audio")
    tab.mode("Transcribe")
    talk = np.concatenate([say("Good morning to you all."), silence(4), say("The weather is fine today.")])
    video = encoded(say("Thank you very much."), "mp4", "aac", 44100, "stereo", True)
    files = [upload("my talk.v2.wav", encoded(talk), "audio/wav"), upload("clip.mp4", video, "video/mp4")]
    tab.root.get_by_label("Files to transcribe").set_input_files(files)
    tab.drop("notes.mp3", b"words", "audio/mpeg")
    first, second, third = (tab.root.get_by_role("region", name=name) for name in ("my talk", "clip", "notes"))
    expect(third.get_by_role("alert")).to_be_visible()
    tab.reload()
    expect(second).to_contain_text("Thank you")
    expect(tab.button("Stop")).to_have_count(0)

    name, text = tab.download(".txt", first)
    assert name == "my talk.v2.txt"
    assert re.fullmatch(r"Good morning.*\n\nThe weather.*\n", text.decode())
    name, text = tab.download(".srt", second)
    assert name == "clip.srt"
    assert re.match(r"1\n00:00:00,\d+ --> .*\n.*Thank", text.decode())

    first.get_by_text("weather").click()
    assert first.locator("audio").evaluate("audio => audio.currentTime") > 3
    expect(first.locator("[aria-current]")).to_contain_text("weather")
    first.locator("audio").evaluate("audio => { audio.pause(); audio.currentTime = 1; }")
    expect(first.locator("[aria-current]")).to_contain_text("morning")


def test_a_transcript_that_is_stopped_midway_can_be_saved(visit, say, hold_after_first):
    hold_after_first(Segment)
    tab = visit("Audio")
    tab.mode("Transcribe")
    tab.drop("a.wav", encoded(say("Good morning to you all.")), "audio/wav")
    expect(tab.root.locator(".paragraphs")).to_contain_text("morning")
    tab.click("Stop")
    expect(tab.root.locator(".transcript")).to_contain_text("Stopped before the end")
    assert b"morning" in tab.download(".vtt")[1]


def test_reading_aloud_starts_with_the_first_sentence(visit, app, hold_after_first):
    go_on = hold_after_first(AudioDelta)
    tab = visit("Audio", first_run=COUNT_SOUND)
    tab.mode("Read aloud")
    tab.root.get_by_label("Text", exact=True).fill("Good evening. The weather is fine today.")
    tab.click("Read aloud")
    tab.page.wait_for_function("played > 0")
    assert tab.page.evaluate("played") < 1.6
    go_on.set()
    name, sound = tab.download(".wav")
    heard = app.client.audio.transcriptions.create(model="default", file=(name, sound)).text
    assert re.search("Good evening.*weather is fine", heard)
