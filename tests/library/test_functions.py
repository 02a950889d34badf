import asyncio
import copy
import gc
import re
import sys
import types

import httpx2
import numpy as np
import pydantic
import pytest
import torch
from PIL import Image
from transformers import AutoTokenizer

import triptych
from tests.support import tiny
from tests.support.apps import CHAT, ENDLESS, SMALL, VISION, eventually, free_port, user

pytestmark = pytest.mark.usefixtures("library")


def test_a_reply_streams_and_is_whole_afterwards(app):
    reply = triptych.chat("Name a fruit.", temperature=0, max_tokens=12)
    pieces = list(reply)
    assert len(pieces) > 3
    assert "".join(pieces) == "".join(reply) == reply.text == app.chat("Name a fruit.").choices[0].message.content
    assert (reply.model, reply.stats.tokens_per_second > 0) == (CHAT, True)
    follow = triptych.chat([*user("Name a fruit."), reply.message, *user("Another.")], max_tokens=1)
    assert follow.usage.cached_tokens >= reply.usage.total_tokens - 1


def test_shapes_and_forced_calls():
    assert triptych.chat("Is ice cold?", guided_choice=["Yes.", "No."], thinking_token_budget=0).text in ("Yes.", "No.")
    assert triptych.complete("One:", guided_json={"enum": [[1]]}).parsed == [1]
    reply = triptych.chat("Hi", tools=[{"name": "wave"}], tool_choice={"name": "wave"}, max_tokens=40)
    assert (list(reply), [(call.name, call.arguments) for call in reply.tool_calls]) == ([], [("wave", "{}")])


def test_async_for():
    async def gather():
        return "".join([text async for text in triptych.chat("Hi", seed=1, max_tokens=6)])

    assert asyncio.run(gather()) == triptych.chat("Hi", seed=1, max_tokens=6).text


def test_leaving_the_loop_or_dropping_the_reply_cancels_it(app):
    reply = triptych.chat("Count.", **ENDLESS)
    for _ in reply:
        break
    assert (reply.finish_reason, bool(reply.text)) == ("cancelled", True)
    triptych.chat("Count.", **ENDLESS)
    gc.collect()
    eventually(lambda: not app.backend().engine.busy, seconds=10)


def test_mistakes_raise_at_the_call():
    with pytest.raises(triptych.InvalidRequestError, match="temprature"):
        triptych.chat("Hi", temprature=0)
    with pytest.raises(ValueError, match="top_p"):
        triptych.complete("Hi", top_p=7)


def test_a_pydantic_class_gives_an_instance():
    class Person(pydantic.BaseModel):
        name: str
        age: int

    assert triptych.chat("Ann is 31. Answer in JSON.", response_format=Person, temperature=0).parsed == Person(
        name="Ann", age=31
    )


def test_pictures_speech_and_vectors(tmp_path):
    reply = triptych.chat(
        "What colour is this picture?", images=[Image.new("RGB", (96, 64), "red")], temperature=0, max_tokens=12
    )
    assert (reply.model, "red" in reply.text.lower()) == (VISION, True)
    triptych.speak("Good morning to you.").save(tmp_path / "hello.flac")
    transcript = triptych.transcribe(tmp_path / "hello.flac", word_times=True)
    assert (transcript.words[1].text.lower(), transcript.language) == ("morning", "english")
    cat, kitten, tax = triptych.embed(["A cat", "A kitten", "Tax law"])
    assert cat @ kitten > cat @ tax
    assert np.allclose(triptych.embed("A cat"), cat, atol=1e-5)


def test_a_model_in_memory_is_used_as_it_is_now_and_left_unchanged():
    model, tokenizer = (
        tiny.language_model("llama", vocab_size=49152, attention_dropout=0.5),
        AutoTokenizer.from_pretrained(CHAT),
    )
    ids = tokenizer.apply_chat_template(user("Hi"), add_generation_prompt=True, return_tensors="pt").input_ids
    answers = []
    for _ in range(2):
        expected = tokenizer.decode(model.eval().generate(ids, max_new_tokens=6, do_sample=False)[0, ids.shape[1] :])
        before = copy.deepcopy(model.train().state_dict())
        answers.append(triptych.chat("Hi", model=(model, tokenizer), temperature=0, max_tokens=6).text)
        assert answers[-1] == expected
        assert model.training
        assert all(torch.equal(tensor, before[name]) for name, tensor in model.state_dict().items())
        model(ids, labels=ids).loss.backward()
        torch.optim.SGD(model.parameters(), lr=1).step()
    assert answers[0] != answers[1]

    with triptych.launch(model=(model, tokenizer), port=free_port(), block=False, tabs="chat") as server:
        reply = httpx2.post(f"{server.url}/v1/chat/completions", json={"messages": user("Hi"), "max_tokens": 2})
    assert reply.json()["model"].endswith("(in memory)")


@pytest.mark.parametrize("host", ["Colab", "Kaggle"])
def test_in_a_hosted_notebook_launch_makes_a_link_that_needs_a_key(library, monkeypatch, capsys, host):
    if host == "Colab":
        monkeypatch.setitem(sys.modules, "google.colab", types.ModuleType("google.colab"))
    else:
        monkeypatch.setenv("KAGGLE_KERNEL_RUN_TYPE", "Interactive")
    monkeypatch.setattr("gradio.networking.setup_tunnel", lambda **_: "https://link.test")
    for settings, link in [
        ({}, "https://link.test"),
        ({"api_key": "a-long-test-key"}, "https://link.test"),
        ({"share": False}, None),
    ]:
        with triptych.launch(**SMALL, port=free_port(), tabs="chat", block=False, **settings) as server:
            made = re.findall(r"Key: +(\S+)", capsys.readouterr().out)
            assert (server.share_url, len(made)) == (link, 0 if settings else 1)
            assert httpx2.get(f"{server.url}/v1/models").status_code == (401 if link else 200)
            key = {"Authorization": f"Bearer {made[0] if made else settings.get('api_key')}"}
            assert httpx2.get(f"{server.url}/v1/models", headers=key).status_code == 200


def test_launch_shares_the_models_and_can_run_again_on_its_port(app):
    backend, port = app.backend(), free_port()
    for _ in range(2):
        with triptych.launch(**SMALL, port=port, block=False, tabs="chat") as server:
            assert httpx2.get(f"{server.url}/health").json()["chat_model"] == "ready"
    assert app.backend() is backend
    assert triptych.chat("Hi", max_tokens=2).text


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"max_new_tokens": 5}, "max_tokens is"),
        ({"image": "a.png"}, "images is"),
        ({"quantization": "int8"}, "TRIPTYCH_QUANTIZATION"),
        ({"response_format": {"type": "json_object", "schema": {"enum": {1}}}}, "is not JSON"),
    ],
)
def test_a_wrong_keyword_points_to_the_right_one(options, told):
    with pytest.raises(triptych.InvalidRequestError, match=told):
        triptych.chat("Hi", stream=True, **options)
