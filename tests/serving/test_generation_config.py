"""A model's own generation config is honoured as `generate` honours it, or is named in the log."""

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.support.apps import user
from tests.support.asking import ask, generation_for

# From the prompt's tokens and those of the plain answer:
SETTINGS = {
    "bad_words_ids": lambda prompt, plain: [plain[:3], [prompt[0], prompt[0], plain[0]]],
    "sequence_bias": lambda prompt, plain: [[[*prompt[-2:], 500], 50.0], [[500, 501], 50.0], [[502, 503], 90.0]],
    "begin_suppress_tokens": lambda _, plain: plain[:2],
    "min_length": lambda prompt, _: len(prompt) + 3,
}


@pytest.mark.parametrize("name", SETTINGS)
def test_a_setting_gives_the_answer_of_generate(name, saved, tmp_path, pool):
    model, tokenizer = AutoModelForCausalLM.from_pretrained(saved), AutoTokenizer.from_pretrained(saved)
    ids = tokenizer.apply_chat_template(user("Hi"), add_generation_prompt=True, return_tensors="pt").input_ids

    def generated():
        return model.generate(input_ids=ids, max_new_tokens=6, do_sample=False)[0, ids.shape[1] :].tolist()

    if name == "min_length":
        model.generation_config.eos_token_id = generated()[0]
    plain = generated()
    setattr(model.generation_config, name, SETTINGS[name](ids[0].tolist(), plain))
    assert generated() != plain
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path / "own")
    answer = ask(generation_for(str(tmp_path / "own"), dtype="float32"), messages=user("Hi"), temperature=0)
    kept = [token for token in generated() if token != model.generation_config.eos_token_id]
    assert answer == tokenizer.decode(kept, skip_special_tokens=True)


def test_the_others_are_named_once(saved, pool, caplog):
    pair = AutoModelForCausalLM.from_pretrained(saved), AutoTokenizer.from_pretrained(saved)
    pair[0].generation_config.update(do_sample=True, typical_p=0.5, eta_cutoff=0.0, max_time=3, top_k=4)
    generation = generation_for(str(saved))
    for _ in range(2):
        ask(generation, pair=pair, messages=user("Hi"))
    [message] = [each for each in caplog.messages if "not applied" in each]
    assert message.endswith(": typical_p, max_time.")
