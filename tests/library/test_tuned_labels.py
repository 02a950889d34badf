"""A model that was tuned to give labels gets the prompt that it was tuned on."""

import copy

import peft
import pytest
import torch

import triptych
from tests.support.apps import user
from tests.support.servers import serving
from tests.support.tiny_chat import saved, tiny_pair
from triptych.generation import Generation
from triptych.settings import read_settings

pytestmark = pytest.mark.usefixtures("library")
SYSTEM = [{"role": "system", "content": "Classify."}]
EXAMPLES = {"It broke": "red", "It is late": "blue", "Charged twice": "red", "Lost parcel": "blue"}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder, (base, tokenizer) = tmp_path_factory.mktemp("tuned"), tiny_pair()
    base.name_or_path = saved((base, tokenizer), folder / "base")
    tuned = peft.get_peft_model(copy.deepcopy(base), peft.LoraConfig(target_modules=["v_proj", "down_proj", "lm_head"]))
    optimizer = torch.optim.Adam([each for each in tuned.parameters() if each.requires_grad], 0.03)
    for text, label in [*EXAMPLES.items()] * 15:
        ids = torch.tensor([prompt_ids(tokenizer, text)])
        logits = tuned(input_ids=ids, logits_to_keep=1).logits[0]
        torch.nn.functional.cross_entropy(logits, torch.tensor(tokenizer.encode(label))).backward()
        optimizer.step()
        optimizer.zero_grad()
    tuned.save_pretrained(folder / "adapter", save_embedding_layers=False)
    merged = copy.deepcopy(tuned).merge_and_unload(), tokenizer
    return {
        "adapter": folder / "adapter",
        "peft pair": (tuned, tokenizer),
        "merged folder": saved(merged, folder / "merged"),
        "merged pair": merged,
        "base folder": folder / "base",
        "base pair": (base, tokenizer),
    }


def prompt_ids(tokenizer, text):
    return tokenizer.apply_chat_template(SYSTEM + user(text), add_generation_prompt=True).input_ids


def added_tokens(models, model, labels=("red", "blue")):
    replies = triptych.batch(list(EXAMPLES), model=model, system="Classify.", choices=labels, progress=False)
    own = [len(prompt_ids(models["base pair"][1], text)) for text in EXAMPLES]
    return {reply.usage.prompt_tokens - length for reply, length in zip(replies, own, strict=True)}


@pytest.mark.parametrize("kind", ["adapter", "peft pair", "merged folder", "merged pair"])
def test_a_tuned_model_is_told_nothing_more(models, kind):
    assert added_tokens(models, models[kind]) == {0}


def test_a_model_that_does_not_know_the_labels_is_still_told_them(models):
    assert min(added_tokens(models, models["base folder"]) | added_tokens(models, models["base pair"])) > 0
    assert min(added_tokens(models, models["merged folder"], ["spam", "ham"])) > 0
    with models["peft pair"][0].disable_adapter():
        assert min(added_tokens(models, models["peft pair"])) > 0


def test_a_remote_adapter_is_told_nothing_more(monkeypatch):
    def respond(request):
        if request.command == "GET":
            cards = [{"id": "base", "parent": None}, {"id": "lora", "parent": "base"}]
            return request.reply({"data": [card | {"owned_by": "vllm"} for card in cards]})
        request.reply()
        request.event({"choices": [{"delta": {"content": "red"}, "finish_reason": "stop"}]})

    with serving(respond) as server:
        monkeypatch.setattr("triptych.library.shared._shared", Generation(read_settings(remote_url=f"{server.url}/v1")))
        for name, is_told in (("base", True), ("lora", False)):
            assert triptych.chat("It broke", model=name, choices=["red", "blue"]).label == "red"
            assert ("one of these" in str(server.seen[-1].body)) == is_told
