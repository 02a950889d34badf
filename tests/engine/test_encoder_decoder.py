"""Encoder-decoder models, against transformers' own `generate`."""

import pytest
import torch
from transformers import AutoConfig, AutoModelForSeq2SeqLM, AutoTokenizer

import triptych
from tests.support.apps import user

FLAN = "google/flan-t5-small"
PROMPTS = [
    "Translate to German: How old are you?",
    "Answer yes or no: is ice cold?",
    "Summarize: The tower is 324 metres tall, about the same height as an 81-storey building, and stands in Paris.",
]
TINY = {"d_model": 32, "encoder_layers": 2, "decoder_layers": 2, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32}
TINY |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2, "max_position_embeddings": 64, "init_std": 0.3}
pytestmark = pytest.mark.usefixtures("library")


@pytest.fixture(scope="module")
def flan(app):
    return AutoModelForSeq2SeqLM.from_pretrained(FLAN), AutoTokenizer.from_pretrained(FLAN)


def generated(pair, prompt, **options):
    model, tokenizer = pair
    output = model.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=12, **options)
    return tokenizer.decode(output[0], skip_special_tokens=True).strip()


@pytest.mark.parametrize("options", [{}, {"num_beams": 3}, {"repetition_penalty": 1.5, "no_repeat_ngram_size": 2}])
def test_completions_that_run_together_equal_generates(flan, options):
    reply = triptych.complete(PROMPTS, model=FLAN, max_tokens=12, temperature=0, generation_config=options)
    assert [choice.text for choice in reply.choices] == [generated(flan, each, **options) for each in PROMPTS]
    assert reply.usage.prompt_tokens == sum(len(flan[1].encode(each)) for each in PROMPTS)


@pytest.mark.parametrize("family", ["bart", "marian", "pegasus"])
def test_other_architectures_in_memory(flan, family):
    torch.manual_seed(0)
    tokens = {"vocab_size": 32100, "pad_token_id": 0, "eos_token_id": 1, "decoder_start_token_id": 0}
    model = AutoModelForSeq2SeqLM.from_config(AutoConfig.for_model(family, **TINY, **tokens)).eval()
    model.generation_config.forced_eos_token_id = None
    pair = model, flan[1]
    reply = triptych.complete(PROMPTS, model=pair, max_tokens=12, temperature=0)
    assert [choice.text.strip() for choice in reply.choices] == [generated(pair, each) for each in PROMPTS]


def test_a_chat_is_the_bare_question_or_its_turns(flan):
    def said(messages):
        return triptych.chat(messages, model=FLAN, temperature=0, max_tokens=12).text

    assert said(PROMPTS[0]) == generated(flan, PROMPTS[0])
    turns = [*user("My name is Ada."), {"role": "assistant", "content": "Hello."}, *user("What is my name?")]
    assert said(turns) == generated(flan, "User: My name is Ada. Assistant: Hello. User: What is my name? Assistant:")
    first, _, rest = generated(flan, PROMPTS[2]).partition(" ")
    assert said([*user(PROMPTS[2]), {"role": "assistant", "content": first}]).startswith(f" {rest}")


def test_labels_logprobs_shapes_and_limits():
    assert triptych.chat("I hated it. Sentiment?", model=FLAN, choices=["positive", "negative"]).probability > 0.8
    assert triptych.chat("Is ice cold?", model=FLAN, guided_regex="[0-9]{3}").text.isdigit()
    scored = triptych.complete(PROMPTS[1], model=FLAN, temperature=0, logprobs=2)
    assert "".join(each.token for each in scored.logprobs).strip() == scored.text
    with pytest.raises(triptych.ContextLengthError, match="601 tokens"):
        triptych.complete("word " * 600, model=FLAN)
    with pytest.raises(triptych.InvalidRequestError, match="no logprobs for the prompt"):
        triptych.complete("Hi", model=FLAN, echo=True, logprobs=1)
