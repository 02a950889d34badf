"""The whole app under the real `spaces` package."""

import base64
import os
import signal
from contextlib import suppress

import gradio_client
import numpy as np
import openai
import psutil
import pytest
from playwright.sync_api import expect

from tests.support.apps import CHAT, ENDLESS, VISION, App, eventually, user
from tests.support.calls import calling
from tests.support.files import encoded, plain, silence
from tests.support.pages import Tab, log_in, upload
from tests.support.space import JSON, space

KEY = "a-test-key"
TOKEN = "a.e30.c"  # what the Hub adds to a visitor's requests
QUESTION = "What is the capital of France?"
REFUSALS = {
    "quota is used up. Try again in 62 min": lambda asked: asked.reply({"left": 3, "wait": 3700}, 429, **JSON),
    "No GPU is free": lambda asked: asked.reply({}, 503),
    "No GPU is free just": lambda asked: asked.reply(b"event: failed\n\n", Content_Type="text/event-stream"),
}


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    models = ("--chat-model", CHAT, "--vision-model", VISION, "--asr-model", "openai/whisper-tiny")
    with space(tmp_path_factory.mktemp("space"), *models, "--dtype", "float32", "--api-key", KEY) as app:
        # A private Space's Authorization is the Hub's.
        headers = {"x-api-key": KEY, "x-ip-token": TOKEN}
        app.client = App(app.url, "hf_token").client.with_options(default_headers=headers)
        app.http.headers.update(headers)
        yield app


@pytest.fixture
def lent(started):
    scheduler = started.scheduler
    yield started
    scheduler.refusal = None
    eventually(lambda: len(scheduler.releases) == len(scheduler.grants))
    scheduler.grants, scheduler.releases = [], []


@pytest.fixture
def tab(lent, browser):
    with browser.new_page(extra_http_headers={"x-ip-token": TOKEN}) as page:
        page.goto(lent.url)
        log_in(page, KEY)
        yield Tab(page)


def test_the_api_twice_on_one_connection_and_gradio_client_each_on_the_callers_quota(lent, app):
    assert [model.state for model in lent.client.models.list().data[:3]] == ["ready"] * 3
    assert lent.post(messages=user("a " * 9000)).status_code == 400
    expected = app.chat("Name a fruit.", max_tokens=3).choices[0].message.content
    for _ in range(2):
        assert lent.chat("Name a fruit.", max_tokens=3).choices[0].message.content == expected
    client = gradio_client.Client(lent.url, headers={"x-ip-token": "d.e30.f"}, auth=("a", KEY), verbose=False)
    assert client.predict("Name a fruit.", temperature=0, max_tokens=3, api_name="/chat") == expected
    assert lent.scheduler.grants == [TOKEN, TOKEN, "d.e30.f"]


@pytest.mark.heavy  # a picture takes over a minute on the pretended GPU
def test_all_three_tabs_with_stop_and_one_call_for_a_spoken_turn(lent, tab, say):
    tab.send("Tell a very long story.", wait=False)
    expect(tab.answers).not_to_be_empty()
    tab.click("Stop")
    assert eventually(lambda: lent.scheduler.releases, 20) == [False]

    tab = Tab(tab.page, "Image + text")
    tab.set(Max_tokens=2, Temperature=0)
    tab.attach(upload("a.png", plain("red")))
    tab.send("What colour is this picture? One word.")
    expect(tab.answers).to_contain_text("red", ignore_case=True)

    tab = Tab(tab.page, "Audio")
    tab.set(Max_tokens=2)
    tab.drop("a.wav", encoded(say(QUESTION)), "audio/wav")
    expect(tab.questions).to_contain_text("France")
    expect(tab.root.locator(".stats")).to_contain_text("cut off")
    assert lent.scheduler.grants == [TOKEN] * 3


def test_a_turn_of_a_call_or_of_the_api_takes_one_call_and_so_does_a_long_recording(lent, say):
    with calling(lent) as line:
        line.update(max_output_tokens=2)
        line.speak(say(QUESTION))
        assert line.wait("response.done").response.output
    sound = {"data": base64.b64encode(encoded(say(QUESTION))).decode(), "format": "wav"}
    spoken = {"modalities": ["text", "audio"], "audio": {"voice": "alloy", "format": "wav"}}
    assert lent.post(messages=user([{"type": "input_audio", "input_audio": sound}]), **spoken).status_code == 200
    long = ("a.wav", encoded(np.concatenate([silence(30), say("Good morning.")])))
    assert "morning" in lent.client.audio.transcriptions.create(model="whisper-1", file=long).text
    assert lent.scheduler.grants == [TOKEN] * 3


@pytest.mark.parametrize("words", REFUSALS)
def test_no_quota_or_no_gpu_is_a_429_in_plain_words_even_for_a_stream(lent, words):
    lent.scheduler.refusal = REFUSALS[words]
    with pytest.raises(openai.RateLimitError, match=words) as refused:
        lent.chat(stream=True)
    assert refused.value.response.headers["retry-after"] == ("3700" if "quota" in words else "2")


def test_the_page_says_that_the_quota_is_used_up(lent, tab):
    lent.scheduler.refusal = next(iter(REFUSALS.values()))
    tab.send("Hello")
    expect(tab.errors.locator("p")).to_contain_text("The ZeroGPU quota is used up")


def test_a_caller_who_leaves_a_silent_search_frees_the_gpu(lent):
    chunks = lent.chat(stream=True, extra_body={"num_beams": 2}, **ENDLESS)
    eventually(lambda: lent.scheduler.grants)
    chunks.close()
    assert eventually(lambda: lent.scheduler.releases) == [False]


@pytest.mark.heavy
def test_a_worker_that_is_killed_costs_one_answer(lent):
    chunks = lent.chat(stream=True, **ENDLESS)
    next(chunk for chunk in chunks if chunk.choices[0].delta.content)
    os.kill(lent.scheduler.pids[-1], signal.SIGKILL)
    with pytest.raises(openai.APIError, match="taken back"):
        list(chunks)
    assert lent.chat(max_tokens=1).choices[0].message.content


def test_an_unloaded_model_comes_back_and_a_new_one_is_refused(lent):
    assert lent.post("/api/generate", model=CHAT, keep_alive=0).json()["done_reason"] == "unload"
    assert lent.chat(max_tokens=1).choices[0].message.content
    assert "started with" in lent.post(model="HuggingFaceTB/SmolLM2-360M-Instruct").text


def test_no_worker_outlives_the_app(lent):
    """Last, since it ends the app that the others share."""
    lent.chat(max_tokens=1)
    eventually(lambda: lent.scheduler.releases)
    worker = psutil.Process(lent.scheduler.pids[-1])
    lent.process.terminate()
    with suppress(psutil.NoSuchProcess):
        eventually(lambda: worker.status() == psutil.STATUS_ZOMBIE)
