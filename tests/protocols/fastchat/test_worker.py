import json

import pytest

from tests.support.apps import CHAT, eventually, launched
from tests.support.scripting import Script
from tests.support.servers import serving
from triptych.protocols.fastchat import heartbeat


@pytest.fixture(scope="module")
def worker():
    with launched(fastchat_worker=True, tabs="chat") as app:
        yield app


def frames(worker, **body):
    response = worker.post("/worker_generate_stream", **{"prompt": "Count:", "temperature": 0, "top_k": -1} | body)
    return [json.loads(frame) for frame in response.content.split(b"\0") if frame]


def test_frames_are_cumulative_and_come_at_the_interval(worker, monkeypatch):
    Script(worker.backend(), monkeypatch)(" one two three four five")
    echoed = frames(worker)
    assert [frame["text"] for frame in echoed[:2]] == ["Count: one", "Count: one two three"]
    assert [frame["finish_reason"] for frame in echoed] == [None, None, None, "stop"]
    last = worker.post("/worker_generate", prompt="Count:", temperature=0, echo=False, stop=" four").json()
    assert (last["text"], last["usage"]["completion_tokens"]) == (" one two three", 4)
    assert len(frames(worker, stream_interval=1)) == 6


def test_judge_sent_end_passes_over_an_end_in_mid_sentence(worker, monkeypatch):
    script = Script(worker.backend(), monkeypatch)
    script(" one two")
    assert frames(worker, judge_sent_end=True, max_new_tokens=5)[-1]["finish_reason"] == "length"
    script(" one two.")
    assert frames(worker, judge_sent_end=True, max_new_tokens=5)[-1]["finish_reason"] == "stop"


def test_errors_are_frames_and_the_small_routes(worker):
    assert [frame["error_code"] for frame in frames(worker, prompt="a " * 9000)] == [40303]
    assert worker.post("/count_token", prompt="one two").json() == {"count": 2, "error_code": 0}
    assert worker.post("/model_details").json() == {"context_length": 8192}
    assert CHAT in worker.post("/worker_get_status").json()["model_names"]
    assert len(worker.post("/worker_get_embeddings", input=["a"]).json()["embedding"][0]) == 384


def test_the_conversation_template_writes_the_models_own_prompt(worker):
    conv = worker.post("/worker_get_conv_template").json()["conv"]
    user, assistant = conv["roles"]
    prompt = (
        conv["system_template"].format(system_message=conv["system_message"]) + user + "Hi" + conv["sep"] + assistant
    )
    tokenizer = worker.backend()._vocabulary.tokenizer
    assert prompt == tokenizer.apply_chat_template(
        [{"role": "user", "content": "Hi"}], tokenize=False, add_generation_prompt=True
    )


def test_it_registers_again_when_the_controller_has_forgotten_it(monkeypatch):
    monkeypatch.setattr(heartbeat, "HEARTBEAT_SECONDS", 0.05)
    with (
        serving(lambda request: request.reply({"exist": False})) as controller,
        launched(fastchat_controller=controller.url, tabs="chat") as app,
    ):
        eventually(lambda: len(controller.seen) > 2)
    assert [request.path for request in controller.seen[:3]] == [
        "/register_worker",
        "/receive_heart_beat",
        "/register_worker",
    ]
    assert controller.seen[0].body["worker_name"] == app.url
