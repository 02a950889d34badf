"""The page in Chromium, through nginx and under a prefix."""

import re
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.support.apps import eventually, launched
from tests.support.files import encoded, plain
from tests.support.pages import Tab, log_in
from tests.support.proxies import LOCATIONS, proxied
from tests.support.scripting import Script
from tests.ui.test_media_tabs import upload

KEY = "a-test-key"
TURNED_OFF = ("/monitoring/summary", "/mcp/schema")  # which "Use via API" asks for all the same


@pytest.fixture(scope="module")
def inside(steady_voice):
    with launched(root_path="/ai", api_key=KEY) as app:
        yield app


@pytest.fixture(params=LOCATIONS)
def page(request, inside, browser):
    """Logged in. All that it asks for must be under the prefix, and be found."""
    problems = []
    with proxied(inside, request.param) as outside, browser.new_page() as page:
        page.goto(outside.url)
        log_in(page, KEY)
        expect(page.get_by_role("tab", name="Chat")).to_be_visible()
        ours = (outside.url, "data:", "blob:")
        page.on("request", lambda request: request.url.startswith(ours) or problems.append(request.url))
        page.on("response", lambda response: response.status < 400 or problems.append(response.url))
        page.on("console", lambda message: "Content Security" in message.text and problems.append(message.text))
        page.on("pageerror", problems.append)
        page.reload()
        yield page
    assert [each for each in problems if not str(each).endswith(TURNED_OFF)] == []


def downloaded(page, link):
    with page.expect_download() as download:
        link.click()
    return download.value.path().read_bytes()


def test_all_three_tabs(page, inside, script, say, monkeypatch):
    url = page.url.removesuffix("/")
    tab = Tab(page, "Chat")
    script("Hello there")
    tab.send("Hi")
    expect(tab.answers).to_have_text("Hello there")
    tab.open_drawer("Get code")
    tab.root.get_by_role("radio", name="openai").check()
    box = tab.root.locator(".inspected textarea")
    eventually(lambda: f"'{url}/v1'" in box.input_value())
    monkeypatch.setenv("TRIPTYCH_API_KEY", KEY)
    assert subprocess.check_output([sys.executable, "-c", box.input_value()], text=True) == "Hello there\n"

    tab = Tab(page, "Image + text")
    Script(inside.backend("vision_model"), monkeypatch)("Red.")
    tab.root.locator(".composer input[type=file]").set_input_files(upload("a.png", plain("red"), "image/png"))
    thumbnail = tab.root.locator(".composer .thumbnail-item img")
    eventually(lambda: thumbnail.evaluate("image => image.naturalWidth"))
    tab.send("What colour?")
    expect(tab.answers).to_have_text("Red.")

    tab = Tab(page, "Audio")
    tab.root.locator(".microphone").get_by_label("Upload file").click()
    recording = upload("a.wav", encoded(say("Good morning to you.")), "audio/wav")
    tab.root.locator(".microphone input[type=file]").set_input_files(recording)
    expect(tab.questions).to_contain_text("morning")
    expect(tab.answers).to_have_text("Hello there")

    tab.root.get_by_role("radio", name="Transcribe").check()
    tab.root.get_by_role("button", name="tea.mp3").click()
    assert len(downloaded(page, tab.root.locator(".file-preview a[download]"))) > 1000
    tab.button("Transcribe").click()
    expect(tab.root.get_by_text("Download .srt")).to_be_enabled()
    assert b"cup of tea" in downloaded(page, tab.root.get_by_text("Download .srt"))

    tab.root.get_by_role("radio", name="Read aloud").check()
    tab.root.get_by_label("Text", exact=True).fill("Good evening to all of you, and welcome.")
    tab.button("Read aloud").click()
    assert downloaded(page, tab.root.locator(".mode:visible a[download$='.wav']")).startswith(b"RIFF")
    expect(tab.root.locator(".mode:visible #duration")).to_have_text(re.compile("0:0[1-9]"))

    page.get_by_role("button", name="Use via API").click()
    expect(page.locator(".api-docs")).to_contain_text(f'Client("{url}')


def test_the_printed_url_needs_no_proxy(visit, script):
    script("Hello there")
    with launched(root_path="/ai", tabs="chat") as app:
        tab = visit(at=app)
        tab.send("Hi")
        expect(tab.answers).to_have_text("Hello there")
