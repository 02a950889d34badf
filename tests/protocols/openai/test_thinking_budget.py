"""A budget closes the reasoning, whatever else binds the reply."""

import json

import pytest

from tests.support.apps import CHAT, launched
from tests.support.scripting import Script
from triptych.text.formats.reply_format import ReasoningFormat
from triptych.text.thinking_budget import ThinkingBudget

TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.reasoning_content %}<think>\n{{ m.reasoning_content }}"
    "\n</think>\n\n{% endif %}{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% if opened %}<think>\n{% endif %}{% endif %}"
)
OPENED = {"chat_template_kwargs": {"opened": True}}
CLOCK = {"type": "function", "function": {"name": "clock"}}


@pytest.fixture(scope="module")
def thinker(app):
    with launched(chat_model=CHAT, chat_template=TEMPLATE, tabs="chat") as running:
        yield running


def message_of(app, **body):
    return app.post(**{"max_tokens": 50, "temperature": 0} | body).json()["choices"][0]["message"]


@pytest.mark.parametrize(
    ("name", "budget"), [("thinking_token_budget", 22), ("reasoning_budget_tokens", 23), ("thinking_budget_tokens", 24)]
)
def test_it_closes_after_just_so_many_tokens_even_in_the_middle_of_a_draft(thinker, monkeypatch, name, budget):
    scheduler, accepted = thinker.backend().engine.scheduler, []
    settle = scheduler.settle_draft
    monkeypatch.setattr(scheduler, "settle_draft", lambda *given: [accepted.append(given[2]), settle(*given)])
    Script(thinker.backend(), monkeypatch)(" go" * 60)
    message = message_of(thinker, **OPENED, **{name: budget})
    assert message["reasoning_content"].split() == ["go"] * budget
    assert set(message["content"].split()) == {"go"}
    assert sum(accepted) > 10


@pytest.mark.parametrize(
    ("said", "budget", "reasoning"),
    [
        ("<think> a b c d e f g h i j k l m", 2, "a b"),
        ("<think> a b c d e f g h i j k l m", 0, None),
        ("<think> a\U0001f9ff c d e f g h i j k l", 2, "a\U0001f9ff"),
        ("<think> a</think> Done.", 2, "a"),
        ("<think> a</think> Done.", 50, "a"),
        ("The <think> tag, and so on and on.", 0, None),
    ],
)
def test_reasoning_that_the_model_opens_itself(thinker, monkeypatch, said, budget, reasoning):
    Script(thinker.backend(), monkeypatch)(said)
    message = message_of(thinker, thinking_token_budget=budget)
    assert message.get("reasoning_content") == reasoning
    assert "</" not in message["content"]
    assert message["content"]


def test_beside_a_schema_a_forced_call_and_beams_on_real_weights(thinker):
    asked = {"thinking_token_budget": 3, **OPENED}
    shaped = message_of(thinker, guided_json={"enum": [7]}, **asked)
    called = message_of(thinker, tools=[CLOCK], tool_choice="required", parallel_tool_calls=False, **asked)
    beamed = message_of(thinker, generation_config={"num_beams": 2}, max_tokens=12, **asked)
    assert (json.loads(shaped["content"]), called["tool_calls"][0]["function"]["name"]) == (7, "clock")
    assert all(0 < len(each["reasoning_content"].split()) <= 3 for each in (shaped, called, beamed))
    assert "reasoning_content" not in message_of(thinker, include_reasoning=False, max_tokens=9, **asked)


def test_reasoning_that_may_open_again_shares_one_budget(app):
    vocabulary = app.backend()._vocabulary
    state = ThinkingBudget.of(2, vocabulary, ReasoningFormat("[", "]", padding="", only_first=False), opened=False)
    written = []
    for token in vocabulary.encode("a [ b ] c [ d e"):
        written.append(token if state.forced is None else state.forced)
        state = state.after(written[-1])
    assert vocabulary.decode(written) == "a [ b ] c [ d]"
