"""The Image + text and Audio tabs in Chromium."""

import base64
import re

from PIL import Image
from playwright.sync_api import expect

from tests.media.test_images import heic
from tests.support.files import encoded, plain
from tests.support.scripting import Script

PASTE = """([box, data]) => {
    const clipboardData = new DataTransfer();
    const bytes = Uint8Array.from(atob(data), (c) => c.charCodeAt(0));
    clipboardData.items.add(new File([bytes], "a.png", {type: "image/png"}));
    box.dispatchEvent(new ClipboardEvent("paste", {clipboardData, bubbles: true}));
}"""


def upload(name, data, kind="application/octet-stream"):
    return {"name": name, "mimeType": kind, "buffer": data}


def test_a_picture_a_follow_up_and_a_file_that_is_none(visit):
    tab = visit("Image + text")
    attached = tab.root.locator(".composer .thumbnail-item")
    tab.set(Max_tokens=12, number_input_for_Temperature=0)
    tab.root.locator(".composer input[type=file]").set_input_files(
        upload("a.heic", heic(Image.new("RGB", (96, 64), "red")))
    )
    expect(attached).to_have_count(1)
    tab.send("What colour is this picture?")
    expect(tab.answers).to_contain_text(re.compile("red", re.IGNORECASE))
    assert tab.questions.locator("img").evaluate("image => image.naturalWidth") == 96
    tab.send("Is it bright?")
    expect(tab.answers).to_have_count(2)

    tab.root.locator(".composer input[type=file]").set_input_files(upload("notes.png", b"text"))
    expect(attached).to_have_count(1)
    tab.box.fill("And this?")
    tab.button("Send").click()
    expect(tab.notice).to_contain_text("notes.png")
    expect(tab.box).to_have_value("And this?")


def test_paste_webcam_and_looking_closer(visit, app, monkeypatch):
    script, tab = Script(app.backend("vision_model"), monkeypatch), visit("Image + text")
    script("Two pictures.")
    attached = tab.root.locator(".composer .thumbnail-item")
    tab.page.evaluate(PASTE, [tab.box.element_handle(), base64.b64encode(plain("blue")).decode()])
    expect(attached).to_have_count(1)
    tab.root.get_by_label("Webcam").first.check()
    tab.root.get_by_text("Click to Access Webcam").click()
    tab.page.wait_for_function("document.querySelector('video')?.videoWidth > 0")
    tab.root.get_by_label("capture photo").click()
    expect(attached).to_have_count(2)
    tab.send("Compare them.")
    expect(tab.questions.locator("img")).to_have_count(2)
    assert script.prompt.count("<image>") == 2 * 64
    tab.click("Look closer")
    assert script.prompt.count("<image>") > 10 * 64


def test_a_voice_turn_from_the_microphone_then_an_interrupted_one(visit, script):
    tab = visit("Audio")
    script("It is Paris. " + "That is a very fine old city. " * 200, delay=0.1)
    tab.button("Record").click()
    tab.page.wait_for_timeout(3500)
    tab.root.locator(".microphone .stop-button:visible").click()
    expect(tab.questions).to_contain_text("capital of France")
    expect(tab.root.locator(".speaking")).to_have_count(1)
    expect(tab.live).to_contain_text("It is Paris.")

    tab.button("Record").click()  # speaking again interrupts
    tab.settle()
    expect(tab.root.locator(".speaking")).to_have_count(0)
    script("Again.")
    tab.page.wait_for_timeout(3500)
    tab.root.locator(".microphone .stop-button:visible").click()
    expect(tab.answers.nth(1)).to_have_text("Again.")
    assert "It is Paris." in script.prompt


def test_a_real_answer_to_an_example_a_files_subtitles_and_reading_aloud(visit, say):
    tab = visit("Audio")
    tab.set(Max_tokens=12, number_input_for_Temperature=0)
    tab.root.get_by_role("button", name="capital of France").click()
    expect(tab.answers).to_contain_text("Paris")

    tab.root.get_by_role("radio", name="Transcribe").check()
    video = encoded(say("Good morning to you."), "mp4", "aac", 44100, "stereo", True)
    tab.root.locator(".mode:visible input[type=file]").set_input_files(upload("clip.mp4", video))
    expect(tab.root.locator(".file-preview")).to_contain_text("clip")
    tab.button("Transcribe").click()
    expect(tab.root.locator(".mode:visible textarea").last).to_have_value(re.compile("morning"))
    link = tab.root.get_by_text("Download .srt")
    expect(link).to_be_enabled()
    with tab.page.expect_download() as download:
        link.click()
    assert re.match(r"1\n00:00:00,000 --> .*\n.*morning", download.value.path().read_text())

    tab.root.get_by_role("radio", name="Read aloud").check()
    tab.root.get_by_label("Text", exact=True).fill("Good evening.")
    tab.button("Read aloud").click()
    expect(tab.root.locator(".mode:visible a[download$='.wav']")).to_be_attached()
