"""A model that changes under its name answers as it now is."""

import shutil
from pathlib import Path

import peft
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.support import tiny
from tests.support.adapters import lora
from tests.support.apps import eventually
from tests.support.asking import ask, generated, generation_for, start, text_of
from triptych.errors import InvalidRequestError
from triptych.generation import Generation
from triptych.settings import read_settings


@pytest.fixture
def pair(saved, pool):
    torch.manual_seed(0)
    model = peft.get_peft_model(AutoModelForCausalLM.from_pretrained(saved), lora())
    model.add_adapter("other", lora())
    return model.eval(), AutoTokenizer.from_pretrained(saved)


@pytest.mark.parametrize("launched", [False, True])
def test_a_peft_model_answers_with_the_adapter_that_is_active(pair, launched):
    model, generation, answers = pair[0], Generation(read_settings(device="cpu"), pair if launched else None), []

    def check():
        answers.append(ask(generation, pair=None if launched else pair, temperature=0))
        assert answers[-1] == generated(*pair)

    check()
    model.set_adapter("other")
    check()
    with model.disable_adapter():
        check()
    check()
    model.add_adapter("late", lora())
    model.set_adapter("late")
    check()
    assert len(set(answers)) == 4


def test_an_answer_under_way_keeps_its_adapter(pair, saved):
    generation, body = generation_for(str(saved)), {"pair": pair, "temperature": 0, "max_tokens": 40}
    expected, stream = ask(generation, **body), start(generation, **body)
    pair[0].set_adapter("other")
    assert ask(generation, **body) != expected == text_of(stream)


def test_a_merged_adapter_is_not_taken_out_twice(pair, saved):
    generation, model, adapted = generation_for(str(saved)), pair[0], generated(*pair)
    model.merge_adapter()
    assert ask(generation, pair=pair, temperature=0) == adapted
    with model.disable_adapter():
        assert ask(generation, pair=pair, temperature=0) == generated(*pair) != adapted
    assert ask(generation, pair=pair, temperature=0) == generated(*pair) == adapted


def test_a_learnt_prompt_is_refused_and_not_left_out(saved, pool):
    base, tokenizer = AutoModelForCausalLM.from_pretrained(saved), AutoTokenizer.from_pretrained(saved)
    generation, bare = generation_for(str(saved)), generated(base, tokenizer)
    model = peft.get_peft_model(base, peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=4))
    with model.disable_adapter():
        assert ask(generation, pair=(model, tokenizer), temperature=0) == bare
    with pytest.raises(InvalidRequestError, match="adds to the prompt"):
        ask(generation, pair=(model, tokenizer))


@pytest.mark.parametrize("options", [{}, {"use_dora": True}], ids=["shared", "merged"])
def test_a_folder_that_is_saved_again_gives_the_new_answers(folder, tmp_path, pool, options):
    base, adapter = folder(), str(tmp_path / "adapter")
    generation, tokenizer, answers = generation_for(base, dtype="float32"), AutoTokenizer.from_pretrained(base), set()
    for seed, saved_again in enumerate([adapter, adapter, base]):
        torch.manual_seed(seed)
        if saved_again == base:
            tiny.language_model("llama", vocab_size=49152, initializer_range=0.3).save_pretrained(base)
        else:
            peft.get_peft_model(AutoModelForCausalLM.from_pretrained(base), lora(**options)).save_pretrained(adapter)
        model = AutoModelForCausalLM.from_pretrained(base)
        assert ask(generation, temperature=0) == generated(model, tokenizer)
        answers.add(answer := ask(generation, model=adapter, temperature=0))
        assert answer == generated(peft.PeftModel.from_pretrained(model, adapter), tokenizer)
    assert len(answers) == 3
    eventually(lambda: len(pool._slots) == 2)


def test_logs_beside_a_model_and_the_loss_of_its_folder_change_nothing(folder, opened):
    generation = generation_for(model := folder())
    first = ask(generation, temperature=0)
    Path(model, "trainer_state.json").write_text("{}")
    assert ask(generation, temperature=0) == first
    shutil.rmtree(model)
    assert (ask(generation, temperature=0), opened) == (first, [model])
