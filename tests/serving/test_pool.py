"""Many models on one machine: loading, unloading, and who may ask for which."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import peft
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import triptych
from tests.support.apps import CHAT, App, eventually, free_port, launched, user
from tests.support.asking import ask, generation_for, request_for, start, state
from tests.support.checkpoints import REPO, fetched
from tests.support.mock_hub import COMMIT
from triptych.backends.base import Backend
from triptych.errors import BusyError, InvalidRequestError, ModelLoadError, ModelNotFoundError
from triptych.models.hub import Checkpoint
from triptych.serving import pool as pool_module
from triptych.streams.stream import Caller, Stream

TINY_GB = 0.0128  # as served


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
        answers = threads.map(lambda _: (ask(generation, temperature=0), generation.unload_idle())[0], range(9))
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
    monkeypatch.setattr(Checkpoint, "fetch_weights", lambda *_: pytest.fail("fetched"))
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
    assert (visitors.source.is_path, visitors.remote_code) == (False, False)

    public = generation_for(configured, host="0.0.0.0", allow_models="HuggingFaceTB/SmolLM2-*")
    assert public.catalog.resolve(f"{CHAT}@main", "chat_model", False).source.name == f"{CHAT}@main"
    with pytest.raises(ModelNotFoundError, match="not served here"):
        ask(public, model="distilbert/distilgpt2", trusted=False)
    assert "distilbert/distilgpt2" not in [model.id for model in public.directory.models()]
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


def test_an_adapter_is_put_on_its_base(folder, tmp_path):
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
    assert generation.directory.models(with_cached=False)[0].runner == runner


def test_a_failed_load_says_why_and_the_next_request_tries_again(folder, tmp_path):
    model, weights = folder(), tmp_path / "model/model.safetensors"
    whole = weights.read_bytes()
    weights.write_bytes(whole[:1000])
    with launched(chat_model=model, tabs="chat") as app:
        assert (app.post().status_code, app.http.get("/health").status_code) == (503, 503)
        assert "could not be loaded" in app.post().json()["error"]["message"]
        weights.write_bytes(whole)
        assert (app.post().status_code, app.http.get("/health").status_code) == (200, 200)


def test_every_name_of_a_hub_model_is_one_model(saved, opened, hub, tmp_path):
    hub.publish(REPO, saved)
    config = tmp_path / "models.toml"
    config.write_text(f"[models.short]\nsource = '{REPO}'\ndefaults = {{ max_tokens = 2 }}\nstop = ['zzz']")
    generation = generation_for(None, config=config)
    for name, tokens in {"short": 2, REPO: 6, f"{REPO}@main": 6, f"{REPO}@{COMMIT}": 6}.items():
        stream = start(generation, model=name, max_tokens=None if name == "short" else 6, temperature=0)
        assert (list(stream)[-1].usage.completion_tokens, stream.heading.model) == (tokens, name)
    assert ask(generation, model=str(fetched()))
    assert opened == ["short"]


def test_every_spelling_of_a_folder_is_one_model_and_a_copy_is_another(folder, opened, tmp_path, monkeypatch):
    generation = generation_for(model := folder())
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    (link := tmp_path / "latest").symlink_to(model)
    for name in (model, f"{model}/", "./model", "model/../model", "~/model", "latest"):
        assert start(generation, model=name).heading.model == name
    assert opened == [model]
    link.unlink()
    link.symlink_to(folder("newer"))
    ask(generation, model="latest")
    assert opened == [model, "latest"]


def test_another_name_for_the_default_model_does_not_give_it_a_timeout(folder, monkeypatch):
    monkeypatch.setattr("triptych.generation.IDLE_SECONDS", 0.01)
    generation, other = generation_for(model := folder()), folder("other")
    for name in (model, f"{model}/", other):
        ask(generation, model=name)
    eventually(lambda: state(generation, other) == "unloaded")
    assert state(generation, model) == "ready"


def test_names_that_differ_in_their_template_share_the_weights(folder, opened, tmp_path):
    model, config = folder(), tmp_path / "models.toml"
    table = "[models.{0}]\nsource = '{1}'\nchat_template = '{0}: {{{{ messages[-1].content }}}}'\n"
    config.write_text(table.format("one", model) + table.format("two", model))
    generation = generation_for(None, config=config)

    def prompt(name):
        stream = Stream(Caller(trusted=True))
        return generation.view_prompt(request_for(generation, stream, model=name), stream).text

    assert [prompt("one"), prompt("two"), prompt("one")] == ["one: Hi", "two: Hi", "one: Hi"]
    assert "<|im_start|>user" in prompt(model)
    assert ask(generation, model="two", temperature=0) != ask(generation, model="one", temperature=0)
    assert opened == ["one"]


@pytest.mark.parametrize("in_a_cycle", [False, True])
def test_a_borrowed_model_is_opened_once_and_freed_with_its_owner(saved, opened, in_a_cycle):
    generation = generation_for(str(saved))
    model, tokenizer = AutoModelForCausalLM.from_pretrained(saved), AutoTokenizer.from_pretrained(saved)
    weight = weakref.ref(model.lm_head.weight)
    vars(model)["trainer"] = [model] if in_a_cycle else None
    assert ask(generation, pair=(model, tokenizer), seed=1) == ask(generation, pair=(model, tokenizer), seed=1) != ""
    assert len(opened) == 1
    del model
    gc.collect()
    eventually(lambda: weight() is None)


def test_a_launched_model_is_freed_after_close_and_del(saved, pool, monkeypatch):
    monkeypatch.setattr("triptych.library.shared._shared", None)
    model, tokenizer = AutoModelForCausalLM.from_pretrained(saved), AutoTokenizer.from_pretrained(saved)
    weight = weakref.ref(model.lm_head.weight)
    server = triptych.launch(model=(model, tokenizer), port=free_port(), block=False, tabs="chat")
    assert App(server.url).chat().model.endswith("(in memory)")
    assert triptych.chat("Hi", max_tokens=2).text
    server.close()
    del model
    gc.collect()
    eventually(lambda: weight() is None)


def test_a_reply_outlives_the_owner_of_its_model(saved, pool):
    model, tokenizer = AutoModelForCausalLM.from_pretrained(saved), AutoTokenizer.from_pretrained(saved)
    weight = weakref.ref(model.lm_head.weight)
    stream = start(generation_for(str(saved)), pair=(model, tokenizer), max_tokens=300, min_tokens=300)
    del model
    gc.collect()
    assert list(stream)[-1].usage.completion_tokens == 300
    eventually(lambda: weight() is None)


def test_weights_that_a_borrowed_model_has_replaced_are_freed(saved, pool):
    generation = generation_for(str(saved))
    pair = AutoModelForCausalLM.from_pretrained(saved), AutoTokenizer.from_pretrained(saved)
    ask(generation, pair=pair)
    weight = weakref.ref(pair[0].lm_head.weight)
    pair[0].lm_head = torch.nn.Linear(64, 49152, bias=False)
    ask(generation, pair=pair)
    eventually(lambda: weight() is None)


@pytest.mark.parametrize("allocate", [lambda: bytearray(2**60), lambda: torch.empty(2**58)])
def test_running_out_of_memory_in_a_load_is_called_that(folder, monkeypatch, allocate):
    monkeypatch.setattr(Checkpoint, "fetch_weights", lambda *_: allocate())
    with pytest.raises(ModelLoadError, match="ran out of memory"):
        ask(generation_for(folder()))


def test_a_failed_load_keeps_its_errors_code(folder, monkeypatch):
    def refuse(_):
        raise InvalidRequestError("No.", param="model", code="its_own")

    monkeypatch.setattr(pool_module, "_open", refuse)
    with pytest.raises(InvalidRequestError) as raised:
        ask(generation_for(folder()))
    assert (str(raised.value), raised.value.param, raised.value.code) == ("No.", "model", "its_own")


def test_a_request_that_ends_wakes_no_other_that_waits(folder, pool, monkeypatch):
    class Watched(Stream):
        def __getattribute__(self, name):
            looks.append(name)
            return super().__getattribute__(name)

    gate, backend, looks = threading.Event(), Backend(), []
    monkeypatch.setattr(pool_module, "_open", lambda _: gate.wait(60) and backend)
    generation = generation_for(folder())
    card, streams = generation.directory.card(generation.catalog.roles["chat_model"]), [Watched() for _ in range(200)]
    with ThreadPoolExecutor(len(streams)) as threads:
        leases = [threads.submit(pool.lease, card, 0, stream) for stream in streams]
        eventually(lambda: all(vars(stream)["progress"]() for stream in streams))
        looks.clear()
        for stream, lease in zip(streams[:100], leases, strict=False):
            stream.cancel()
            assert lease.result() is None
        gate.set()
        assert [lease.result().backend for lease in leases[100:]] == [backend] * 100
    assert looks.count("ended") < 5 * len(streams)
