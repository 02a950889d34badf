"""What a model is said to accept and emit, before it is loaded and after, and who goes by that."""

import json
from pathlib import Path

import peft
import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.support.apps import ASR, CHAT, VISION
from tests.support.files import plain
from triptych.generation import Generation
from triptych.settings import read_settings
from triptych.streams.stream import Caller, Stream
from triptych.types import Capabilities, ChatRequest, Message, Picture

TEXT, SOUND = frozenset(["text"]), frozenset(["sound"])
PLAIN = "{% for m in messages %}{{ m.content }}{% endfor %}"


def generation_for(model, **settings):
    return Generation(read_settings(chat_model=model, vision_model=VISION, device="cpu", **settings))


def listed(generation):
    return {model.id: model.capabilities for model in generation.directory.models()}


def test_voices_are_listed_for_a_remote_server_and_openais_names_mean_the_voice():
    assert Generation(read_settings(remote_url="http://127.0.0.1:9/v1")).directory.voices() == ["default"]
    assert generation_for(CHAT).catalog.identify("alloy", trusted=False).kind == "speech"


def change(file, **values):
    file.write_text(json.dumps(json.loads(file.read_text()) | values))


def own_temperature(generation):
    return generation.directory.card(generation.catalog.roles["chat_model"]).defaults.of_model.get("temperature")


def who_gets_a_picture(generation):
    stream = Stream(Caller(trusted=True))
    generation.view_prompt(ChatRequest((Message("user", (Picture(plain("red")), "What is it?")),)), stream)
    return stream.heading.model


@pytest.mark.parametrize(
    ("template", "tools", "reasoning"), [(None, False, False), (PLAIN, True, False), (PLAIN + "<think>", True, True)]
)
def test_the_files_and_the_back_end_agree(folder, template, tools, reasoning):
    model = folder()
    file = Path(model, "chat_template.jinja")
    file.write_text(template) if template else file.unlink()
    generation, expected = generation_for(model), Capabilities(TEXT, TEXT, tools, reasoning)
    assert listed(generation)[model] == expected
    generation.warm_up("chat_model")
    assert generation.directory.status(generation.catalog.roles["chat_model"]).capabilities == expected


def test_infill_is_known_from_the_files_and_from_the_back_end(folder):
    model = folder()
    tokenizer = AutoTokenizer.from_pretrained(model)
    tokenizer.add_special_tokens({"extra_special_tokens": ["<fim_prefix>", "<fim_suffix>", "<fim_middle>"]})
    tokenizer.save_pretrained(model)
    generation = generation_for(model)
    assert listed(generation)[model].infill
    generation.warm_up("chat_model")
    assert generation.directory.status(generation.catalog.roles["chat_model"]).capabilities.infill


def test_a_given_template_counts_in_place_of_the_models(folder):
    model = folder()
    generation_for(model).warm_up("chat_model")
    assert listed(generation_for(model, chat_template=PLAIN + "<think>"))[model].reasoning
    assert not listed(generation_for(model))[model].reasoning


def test_each_kind_of_model_and_the_pickers(pool):
    generation = generation_for(CHAT, asr_model=ASR)
    for role in ("chat_model", "vision_model"):
        generation.directory.card(generation.catalog.roles[role], fetch=True)
    known = listed(generation)
    assert known[VISION] == Capabilities(TEXT | {"pictures", "video"}, TEXT, tools=True)
    assert known[ASR] == Capabilities(SOUND, TEXT)
    assert known[generation.catalog.roles["voice"].name] == Capabilities(TEXT, SOUND)
    assert generation.directory.chat_models()[:2] == [CHAT, VISION]
    assert generation.directory.chat_models(seeing=True)[0] == VISION
    assert CHAT not in generation.directory.chat_models(seeing=True)
    assert not pool.entries()


def test_a_folder_that_is_saved_again_is_read_again(folder):
    model = folder()
    generation = generation_for(model)
    assert model not in generation.directory.chat_models(seeing=True)
    assert own_temperature(generation) is None
    change(Path(model, "config.json"), vision_config={})
    change(Path(model, "generation_config.json"), temperature=0.2)
    assert model in generation.directory.chat_models(seeing=True)
    assert own_temperature(generation) == 0.2
    Path(model, "config.json").write_text("{")
    assert listed(generation)[model] is None


def test_pictures_go_to_the_vision_model_whether_the_files_or_only_loading_show_a_model_blind(folder, tmp_path):
    blind, boastful, adapter = folder("blind"), folder("boastful"), str(tmp_path / "adapter")
    change(Path(boastful, "config.json"), vision_config={})
    peft.get_peft_model(AutoModelForCausalLM.from_pretrained(blind), peft.LoraConfig()).save_pretrained(adapter)
    for model, state in ((blind, "unloaded"), (boastful, "ready"), (adapter, "ready")):
        generation = generation_for(model)
        assert who_gets_a_picture(generation) == VISION
        assert generation.directory.status(generation.catalog.roles["chat_model"]).state == state
        assert model not in generation.directory.chat_models(seeing=True)
    seeing = Generation(read_settings(chat_model=VISION, vision_model=blind, device="cpu"))
    assert who_gets_a_picture(seeing) == VISION


def test_a_remote_chat_model_gets_pictures_unless_another_is_named_for_them():
    def sees(**names):
        generation = Generation(read_settings(remote_url="http://127.0.0.1:9/v1", chat_model="big", **names))
        return "pictures" in listed(generation)["big"].accepts

    assert (sees(), sees(vision_model="eyes")) == (True, False)
