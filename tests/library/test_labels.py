"""`choices`."""

import enum
from typing import Literal

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import triptych
from tests.support.apps import CHAT, events_of, user

pytestmark = pytest.mark.usefixtures("library")


class Mood(enum.Enum):
    GOOD = "positive"
    BAD = "negative"


def test_probabilities_are_the_models_own_at_each_fork(app):
    model, tokenizer = AutoModelForCausalLM.from_pretrained(CHAT, dtype="float32"), AutoTokenizer.from_pretrained(CHAT)
    question = "Rate this from 1 to 10. Say 1, 2 or 10: a fine film."
    prompt = tokenizer.apply_chat_template(user(question), add_generation_prompt=True).input_ids

    def shares(before, *texts):
        with torch.inference_mode():
            logits = model(torch.tensor([prompt + tokenizer.encode(before)])).logits[0, -1]
        return logits[[tokenizer.encode(text)[0] for text in texts]].softmax(0).tolist()

    one, two, space = shares("", "1", "2", " ")
    spaced_one, spaced_two = shares(" ", "1", "2")
    ten = (
        one * shares("1", "0", tokenizer.eos_token)[0] + space * spaced_one * shares(" 1", "0", tokenizer.eos_token)[0]
    )
    two += space * spaced_two
    reply = triptych.chat(question, choices=Literal[1, 2, 10])
    assert reply.probabilities == pytest.approx({1: 1 - two - ten, 2: two, 10: ten}, abs=3e-3)
    assert (reply.label, reply.probability) == next(iter(reply.probabilities.items()))
    assert (reply.text, reply.finish_reason) == (str(reply.label), "stop")


def test_the_total_is_the_probability_that_the_answer_begins_with_a_label(app):
    model, tokenizer = AutoModelForCausalLM.from_pretrained(CHAT, dtype="float32"), AutoTokenizer.from_pretrained(CHAT)
    question, labels = "What is the capital of France? Not the moon, or Paris?", ["The moon", "Paris"]
    prompt = tokenizer.apply_chat_template(user(question), add_generation_prompt=True).input_ids

    def probability(text):
        ids = tokenizer.encode(text)
        with torch.inference_mode():
            logits = model(torch.tensor([prompt + ids[:-1]]), logits_to_keep=len(ids)).logits[0]
        return logits.softmax(-1)[range(len(ids)), ids].prod().item()

    total = sum(probability(space + each) for label in labels for each in (label, label.lower()) for space in ("", " "))
    assert probability("The") > total + 0.2  # so a first token alone would mislead
    reply = triptych.chat(question, choices=labels)
    assert reply.total_probability == pytest.approx(total, abs=0.02)
    frame = triptych.batch([question], choices=labels, progress=False).to_pandas()
    whole = app.post(messages=user(question), choices=labels).json()["choices"][0]
    others = [frame.total_probability[0], whole["total_probability"]]
    assert others == pytest.approx([reply.total_probability] * 2, abs=1e-4)


def test_an_enum_gives_its_member_and_a_capital_counts_for_the_label(script):
    script("Negative")
    for options in ({"choices": Mood}, {"response_format": Mood}):
        reply = triptych.chat("I hated it.", **options)
        assert (reply.text, reply.label, reply.parsed, reply.probability > 0.99) == (
            "negative",
            Mood.BAD,
            Mood.BAD,
            True,
        )


def test_the_model_is_told_the_labels_unless_the_chat_names_them(script):
    script("no")
    assert triptych.chat("Is ice cold? I know nothing, not yesterday.", choices=["yes", "no"]).text == "no"
    assert "one of these and nothing else: yes, no." in script.prompt
    assert triptych.chat("Is ice cold? Yes or no?", choices=["yes", "no"]).text == "no"
    assert "one of these" not in script.prompt


def test_labels_that_differ_only_in_case(script):
    for label in ("US", "us"):
        script(label)
        assert triptych.chat("Hi", choices=["US", "us"]).probabilities[label] > 0.99


def test_the_api_gives_the_probabilities_too(app):
    whole = app.post(choices=["yes", "no"]).json()["choices"][0]
    streamed = [event["choices"][0] for event in events_of(app.post(choices=["yes", "no"], stream=True))]
    assert sum(whole["probabilities"].values()) == pytest.approx(1)
    assert whole["message"]["content"] == next(iter(whole["probabilities"]))
    assert [each["probabilities"] for each in streamed if "probabilities" in each] == [
        pytest.approx(whole["probabilities"], abs=1e-4)
    ]


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"choices": "yes"}, "a list of labels"),
        ({"choices": []}, "at least two"),
        ({"choices": ["a"]}, "at least two"),
        ({"choices": ["a", "a"]}, "no label twice"),
        ({"choices": ["a", " "]}, "1 to 200 characters"),
        ({"choices": ["a", "b"], "temperature": 1}, "combined with temperature"),
        ({"choices": ["a", "b"], "n": 2}, "combined with n"),
        ({"choices": ["a", "b"], "guided_regex": "a"}, "combined with guided_regex"),
    ],
)
def test_refusals(options, told):
    with pytest.raises(triptych.InvalidRequestError, match=told):
        triptych.chat("Hi", **options)
