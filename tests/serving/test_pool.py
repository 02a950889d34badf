"""Many models on one machine: loading, unloading, and who may ask for which."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import peft
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.support import tiny
from tests.support.apps import CHAT, eventually, launched, user
from triptych.errors import BusyError, InvalidRequestError, ModelNotFoundError
from triptych.generation import Generation
from triptych.models import hub
from triptych.requests.fields import Fields
from triptych.requests.reading import read_chat
from triptych.serving import pool as pool_module
from triptych.settings import read_settings
from triptych.streams.stream import Caller, Stream
from triptych.types import TextDelta

TINY_GB = 0.0128  # as served


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    tiny.language_model("llama", vocab_size=49152).save_pretrained(folder)
    AutoTokenizer.from_pretrained(CHAT).save_pretrained(folder)
    return folder


@pytest.fixture
def folder(saved, tmp_path, monkeypatch):
    """Makes copies of a tiny model, for a pool of this test's own."""
    pool = pool_module.Pool()
    monkeypatch.setattr("triptych.generation.pool", pool)
    yield lambda name="model": str(shutil.copytree(saved, tmp_path / name))
    pool.shut_down()


def generation_for(model, **settings):
    return Generation(read_settings(chat_model=model, device="cpu", **settings))


def start(generation, trusted=True, **body):
    stream = Stream(Caller(trusted=trusted))
    generation.chat(
        read_chat(Fields({"messages": user("Hi"), "max_tokens": 6} | body), generation.settings, stream), stream
    )
    return stream


def ask(generation, **body):
    return "".join(event.text for event in start(generation, **body) if isinstance(event, TextDelta))


def state(generation, name):
    return generation.status(generation.catalog.resolve(name, "chat_model", True)).state


def test_a_model_loads_once_without_stalling_others_and_health_answers(folder, monkeypatch):
    slow, quick, gate, opened, real_open = folder("slow"), folder("quick"), threading.Event(), [], pool_module._open

    def held_open(slot):
        opened.append(slot.entry.name)
        if slot.entry.name == slow:
            slot.report("downloading", "1 of 9 MB")
            gate.wait(60)
        return real_open(slot)

    monkeypatch.setattr(pool_module, "_open", held_open)
    with launched(chat_model=slow, vision_model=quick, tabs="chat") as app, ThreadPoolExecutor(5) as threads:
        waiting = [threads.submit(app.chat) for _ in range(5)]
        assert app.chat(model=quick).model == quick
        assert app.http.get("/health").json() == {"status": "ok", "chat_model": "downloading"}
        assert "Triptych" in app.http.get("/").text
        gate.set()
        assert len({each.result().choices[0].message.content for each in waiting}) == 1
    assert sorted(opened) == [quick, slow]


def test_an_idle_model_goes_and_requests_that_race_that_succeed(folder):
    generation = generation_for(model := folder(), model_timeout=0.01)
    busy = start(generation, max_tokens=1900, min_tokens=1900)
    assert (state(generation, model), len(list(busy)) > 1000) == ("ready", True)
    eventually(lambda: state(generation, model) == "unloaded")
    with ThreadPoolExecutor(3) as threads:
        answers = threads.map(lambda _: (ask(generation, temperature=0), generation.unload())[0], range(9))
    assert len(set(answers)) == 1


def test_the_budget_evicts_the_least_recently_used_and_never_one_in_use(folder, monkeypatch):
    first, second, third = names = [folder(name) for name in "abc"]
    generation = generation_for(first, memory_budget_gb=2.5 * TINY_GB)
    for name in (first, second, first, third):
        ask(generation, model=name)
    assert [state(generation, name) for name in names] == ["ready", "unloaded", "ready"]

    monkeypatch.setattr(pool_module, "WAIT_FOR_ROOM", 0.1)
    holder = Stream(Caller(trusted=True))
    for name in (first, third):
        generation._lease(generation.language_entry(name, holder), holder)
    with pytest.raises(BusyError, match="models in use"):
        ask(generation, model=second)
    holder.cancel()


def test_a_model_that_cannot_fit_is_refused_before_its_weights_are_fetched(folder, monkeypatch):
    monkeypatch.setattr(hub.Checkpoint, "fetch_weights", lambda *_: pytest.fail("fetched"))
    with pytest.raises(InvalidRequestError, match=r"needs 0\.27 GB.*budget is 0\.10 GB"):
        ask(generation_for(CHAT, memory_budget_gb=0.1))


def test_who_may_name_what(folder, monkeypatch):
    configured, other = folder("configured"), folder("other")
    monkeypatch.chdir(other.rpartition("/")[0])
    local = generation_for(configured, trust_remote_code=True)
    assert ask(local, model=configured, trusted=False, seed=1) == ask(local, model=other, seed=1)
    with pytest.raises(ModelNotFoundError):
        ask(local, model=other, trusted=False)
    visitors = local.catalog.resolve("other", "chat_model", trusted=False)  # a Hub id that is also a folder here
    assert (visitors.source.is_folder, visitors.remote_code) == (False, False)

    public = generation_for(configured, host="0.0.0.0", allow_models="HuggingFaceTB/SmolLM2-*")
    assert public.catalog.resolve(f"{CHAT}@main", "chat_model", False).source.name == f"{CHAT}@main"
    with pytest.raises(ModelNotFoundError, match="not served here"):
        ask(public, model="distilbert/distilgpt2", trusted=False)
    assert "distilbert/distilgpt2" not in [model.id for model in public.models()]
    assert start(generation_for(CHAT, force_model=other), model="anything/at-all", trusted=False).heading.model == other


def test_defaults_from_the_config_file_the_generation_config_and_the_seed(folder, tmp_path):
    model = folder()
    (tmp_path / "model/generation_config.json").write_text('{"do_sample": false, "max_new_tokens": 3}')
    greedy = ask(generation_for(model), max_tokens=None)
    assert greedy == ask(generation_for(model), max_tokens=3, temperature=0)
    seeded = generation_for(model, default_seed=4)
    assert ask(seeded, temperature=1) == ask(seeded, temperature=1) != ask(seeded, temperature=1, seed=5)

    config = tmp_path / "models.toml"
    config.write_text(
        f"\ufeff[models.short]\r\nsource = '{model}'\r\nstop = ['{greedy[-2:]}']\r\ndefaults = {{ max_tokens = 9 }}\r\n"
    )
    assert ask(generation_for(None, config=config), model="short", max_tokens=None) == greedy.partition(greedy[-2:])[0]
    config.write_text("[models.short]\ndefaults = { temprature = 1 }")
    with pytest.raises(InvalidRequestError, match="temprature"):
        generation_for(None, config=config)


def test_an_adapter_is_merged_onto_its_base(folder, tmp_path):
    base = folder()
    adapted = peft.get_peft_model(
        AutoModelForCausalLM.from_pretrained(base), peft.LoraConfig(init_lora_weights=False, lora_alpha=64)
    )
    adapted.save_pretrained(tmp_path / "adapter")
    tokenizer = AutoTokenizer.from_pretrained(base)
    ids = tokenizer.apply_chat_template(user("Hi"), add_generation_prompt=True, return_tensors="pt").input_ids
    with torch.no_grad():
        expected = tokenizer.decode(adapted.generate(ids, max_new_tokens=6, do_sample=False)[0, ids.shape[1] :])
    generation = generation_for(base, dtype="float32")
    assert ask(generation, model=str(tmp_path / "adapter"), temperature=0) == expected != ask(generation, temperature=0)


@pytest.mark.parametrize(
    ("setting", "runner"),
    [
        ({"attn_implementation": "eager"}, "stock"),
        ({"device_map": "auto"}, "fused"),
        ({"dtype": "bfloat16"}, "stock"),
        ({"quantization": "int8"}, "fused"),
    ],
)
def test_load_settings(folder, setting, runner):
    generation = generation_for(folder(), **setting)
    assert ask(generation)
    assert generation.models(with_cached=False)[0].runner == runner


def test_a_failed_load_says_why_and_the_next_request_tries_again(folder, tmp_path):
    model, weights = folder(), tmp_path / "model/model.safetensors"
    whole = weights.read_bytes()
    weights.write_bytes(whole[:1000])
    with launched(chat_model=model, tabs="chat") as app:
        assert (app.post().status_code, app.http.get("/health").status_code) == (503, 503)
        assert "could not be loaded" in app.post().json()["error"]["message"]
        weights.write_bytes(whole)
        assert (app.post().status_code, app.http.get("/health").status_code) == (200, 200)
