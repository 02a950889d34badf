"""Adapters in the pool: what they share with their base, and for how long."""

import json
import logging
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import peft
import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.support import tiny
from tests.support.adapters import adapted
from tests.support.apps import eventually
from tests.support.asking import ask, generated, generation_for, prompt_of, start, state, status
from tests.support.checkpoints import REPO
from triptych.errors import BusyError, InvalidRequestError, ModelLoadError
from triptych.models.language_model import LanguageModel
from triptych.serving import pool as pool_module
from triptych.streams.stream import Caller, Stream

pytestmark = pytest.mark.filterwarnings("ignore:.*save_embedding_layers")
TINY_GB = 0.0128  # as served


@pytest.fixture
def base(folder):
    return folder("base")


@pytest.fixture
def adapter(base, tmp_path):
    def adapter(name="adapter", seed=0, **options):
        adapted(AutoModelForCausalLM.from_pretrained(base), tmp_path / name, seed, **options)
        return str(tmp_path / name)

    return adapter


def pefts_answer(base, adapter):
    model = peft.PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), adapter)
    return generated(model, AutoTokenizer.from_pretrained(base))


def held(generation, name):
    holder = Stream(Caller(trusted=True))
    return holder, generation._lease(generation.language_entry(name, holder), holder).backend


def change_config(adapter, **changes):
    path = Path(adapter, "adapter_config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_six_adapters_fit_where_two_models_would_not(base, adapter, opened):
    names = [adapter(str(seed), seed) for seed in range(6)]
    generation = generation_for(base, dtype="float32", memory_budget_gb=2.1 * TINY_GB)
    with ThreadPoolExecutor(7) as threads:
        *answers, bare = threads.map(lambda name: ask(generation, model=name, temperature=0), [*names, base])
    assert answers == [pefts_answer(base, name) for name in names]
    assert len({*answers, bare}) == 7
    assert sorted(opened) == sorted([base, *names])
    assert {(status(generation, name).state, status(generation, name).runner) for name in opened} == {
        ("ready", "fused")
    }
    assert len({held(generation, name)[1].engine for name in opened}) == 1


def test_a_base_stays_while_an_adapter_is_in_use_and_takes_its_adapters_with_it(base, adapter, folder, monkeypatch):
    monkeypatch.setattr(pool_module, "WAIT_FOR_ROOM", 0.1)
    generation, other = generation_for(base, memory_budget_gb=1.5 * TINY_GB), folder("other")
    busy, idle = adapter("busy"), adapter("idle")
    expected = ask(generation, model=idle, temperature=0)
    holder, _ = held(generation, busy)
    generation.unload_idle()
    assert [state(generation, name) for name in (base, busy, idle)] == ["ready", "ready", "unloaded"]
    assert ask(generation, model=busy, temperature=0) == expected
    with pytest.raises(BusyError):
        ask(generation, model=other)
    holder.cancel()
    assert ask(generation, model=other)
    assert [state(generation, name) for name in (base, busy)] == ["unloaded", "unloaded"]
    assert ask(generation, model=busy, temperature=0) == expected


def test_a_base_times_out_with_its_adapters_but_not_before(base, adapter, folder, monkeypatch):
    monkeypatch.setattr("triptych.generation.IDLE_SECONDS", 0.01)
    generation, other = generation_for(default := adapter("default")), folder("other")
    for name in (default, base, passing := adapter("passing"), other):
        ask(generation, model=name)
    eventually(lambda: {state(generation, name) for name in (passing, other)} == {"unloaded"})
    assert [state(generation, name) for name in (base, default)] == ["ready", "ready"]
    generation.unload_idle()
    assert ask(generation, model=passing)
    eventually(lambda: state(generation, base) == "unloaded")


def test_an_adapter_that_cannot_fit_beside_its_base_is_refused(base, adapter):
    large = adapter(r=16, target_modules=["lm_head"])
    with pytest.raises(InvalidRequestError, match="memory budget"):
        ask(generation_for(base, memory_budget_gb=1.1 * TINY_GB), model=large)


def test_an_adapted_head_shares_its_base_unless_the_head_itself_was_trained(base, tmp_path, opened):
    generation = generation_for(base, dtype="float32")
    model = adapted(AutoModelForCausalLM.from_pretrained(base), plain := tmp_path / "plain", target_modules=["lm_head"])
    model.lm_head.base_layer.weight.data[-5000:] *= 2
    model.save_pretrained(trained := tmp_path / "trained")
    answers = [ask(generation, model=str(each), temperature=0) for each in (plain, trained)]
    assert answers == [pefts_answer(base, each) for each in (plain, trained)]
    assert len(set(answers)) == 2
    engines = [held(generation, str(name))[1].engine for name in (base, plain, trained)]
    assert engines[0] is engines[1] is not engines[2]


@pytest.mark.parametrize(
    ("options", "settings", "reason"),
    [
        ({"use_dora": True}, {}, "it has use_dora"),
        ({"modules_to_save": ["norm"]}, {}, "it has modules_to_save"),
        ({"init_lora_weights": "pissa"}, {}, "it has init_lora_weights"),
        ({"target_modules": ["embed_tokens", "q_proj"]}, {}, "it has its own embed_tokens"),
        ({}, {"attn_implementation": "eager"}, "its base needs the stock runner"),
    ],
)
def test_any_other_adapter_is_merged_and_the_log_says_why(base, adapter, caplog, options, settings, reason):
    caplog.set_level(logging.INFO, "triptych")
    generation, name = generation_for(base, dtype="float32", **settings), adapter(**options)
    assert ask(generation, model=name, temperature=0) == pefts_answer(base, name)
    assert f"is merged into a copy of its base, and shares nothing: {reason}" in caplog.text
    assert state(generation, base) == "unloaded"


def test_an_adapters_own_tokenizer_and_template_apply_to_it_alone(base, adapter):
    generation, (templated, extended) = generation_for(base), (adapter("templated"), adapter("extended"))
    tokenizer = AutoTokenizer.from_pretrained(base, pad_token="<|endoftext|>")
    tokenizer.chat_template = "Own: {{ messages[-1].content }}{{ eos_token }}"
    tokenizer("Training", truncation=True, max_length=9)
    tokenizer.save_pretrained(templated)
    tokenizer.eos_token = "<|endoftext|>"
    tokenizer.save_pretrained(extended)
    assert prompt_of(generation, model=templated) == "Own: Hi<|im_end|>"
    assert prompt_of(generation, model=extended) == "Own: Hi<|endoftext|>"
    assert "<|im_start|>user" in prompt_of(generation)
    stream = start(generation, model=extended, logit_bias={"0": 100})
    assert list(stream)[-1].usage.completion_tokens == 1
    assert held(generation, templated)[1]._vocabulary is held(generation, base)[1]._vocabulary


@pytest.mark.parametrize("use_dora", [False, True], ids=["shared", "merged"])
def test_an_adapters_tokenizer_with_no_template_leaves_the_bases(base, adapter, use_dora):
    tokenizer, folder = AutoTokenizer.from_pretrained(base), adapter(use_dora=use_dora)
    tokenizer.chat_template = None
    tokenizer.save_pretrained(folder)
    assert prompt_of(generation := generation_for(base), model=folder) == prompt_of(generation)


@pytest.mark.parametrize(("saved", "used"), [("own", "own"), ("for text", "for pictures"), (None, "for pictures")])
def test_only_an_adapters_own_template_displaces_a_processors(saved, used):
    text, pictures, own = (SimpleNamespace(chat_template=each) for each in ("for text", "for pictures", saved))
    assert LanguageModel(None, None, None, text, pictures, None, []).with_tokenizer(own).chat_template == used


def test_a_token_that_only_the_tokenizer_has_is_refused(folder):
    tokenizer = AutoTokenizer.from_pretrained(model := folder())
    tokenizer.add_tokens(["<extra>"])
    tokenizer.save_pretrained(model)
    with pytest.raises(InvalidRequestError, match="'<extra>', a token that this model does not have"):
        ask(generation_for(model), messages=[{"role": "user", "content": "Hi <extra>"}])


def test_an_adapter_from_the_hub_shares_a_base_from_the_hub(base, adapter, hub, opened):
    expected = pefts_answer(base, local := adapter())
    change_config(local, base_model_name_or_path=REPO)
    hub.publish(REPO, Path(base))
    hub.publish("someone/adapter", Path(local))
    generation = generation_for(REPO, dtype="float32")
    assert ask(generation, model="someone/adapter", trusted=False, temperature=0) == expected != ask(generation)
    assert opened == ["someone/adapter", REPO]


def test_an_adapter_in_torchs_own_format(base, tmp_path):
    model = adapted(AutoModelForCausalLM.from_pretrained(base), tmp_path / "unused")
    model.save_pretrained(name := str(tmp_path / "adapter"), safe_serialization=False)
    generation = generation_for(base, dtype="float32")
    assert ask(generation, model=name, temperature=0) == pefts_answer(base, name)
    assert state(generation, base) == "ready"


def test_a_faulty_adapter_is_named_and_leaves_its_base_working(base, adapter, folder):
    generation, name = generation_for(base), adapter()
    tiny.language_model("llama", vocab_size=49152, hidden_size=128).save_pretrained(wider := folder("wider"))
    Path(broken := folder("broken"), "model.safetensors").write_bytes(b"")
    for changes, cause in [
        ({"r": 4}, "the rank 4, but its weights have 8"),
        ({"r": 8, "base_model_name_or_path": wider}, "for another base"),
        ({"base_model_name_or_path": broken}, "model.safetensors is empty"),
        ({"base_model_name_or_path": name}, "is an adapter too"),
        ({"base_model_name_or_path": None}, "has no base_model_name_or_path"),
    ]:
        change_config(name, **changes)
        with pytest.raises(ModelLoadError, match=cause):
            ask(generation, model=name)
    assert ask(generation)
    generation.unload_idle()
    assert {state(generation, each) for each in (base, wider)} == {"unloaded"}
