"""What the checks take from Python, what they say, and what a hostile body costs them."""

import tracemalloc
from contextlib import nullcontext

import numpy as np
import pytest
from openai.types.chat import ChatCompletionMessage
from pydantic import ValidationError

from tests.support.apps import user
from triptych.errors import InvalidRequestError
from triptych.requests.chat_body import ChatBody
from triptych.requests.completion_body import CompletionBody
from triptych.settings import Limits
from triptych.streams.stream import Stream
from triptych.types import Message, ToolCall

LIMITS = Limits()


def chat(**values):
    return ChatBody.read({"messages": user("a")} | values, LIMITS).request(LIMITS, Stream())


def test_numbers_of_any_kind_become_plain_ones_and_null_is_unset():
    given = {"max_tokens": 3.0, "seed": np.int64(4), "top_p": np.float32(0.5), "temperature": 1, "n": None}
    options = chat(**given, stop=("a", ""), logit_bias={np.int64(7): 1}).options
    expected = {"max_tokens": 3, "top_p": 0.5, "temperature": 1.0, "logit_bias": {7: 1.0}, "seed": 4, "stop": ("a",)}
    assert {name: repr(each) for name, each in options.items()} == {name: repr(each) for name, each in expected.items()}


def test_a_message_from_the_openai_package_goes_back_in():
    call = {"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    request = chat(messages=(ChatCompletionMessage(role="assistant", tool_calls=[call]),))
    assert request.messages == (Message("assistant", tool_calls=(ToolCall("a", "f", "{}"),)),)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"temperature": 3}, "'temperature' must be from 0 to 2."),
        ({"top_p": float("nan")}, "'top_p' must be from 0 to 1."),
        ({"n": 33}, "'n' must be from 1 to 32."),
        ({"seed": True}, "'seed' must be a whole number."),
        ({"stop": ["a", 1]}, "'stop' has an entry that must be a string."),
        ({"messages": user([{"type": "text"}])}, "'messages[0].content[0].text' is required."),
        ({"tool_choice": "any"}, "'tool_choice' must be one of auto, none, required, not 'any'."),
        ({"generation_config": {"num_beam": 2}}, "'generation_config.num_beam' is not a known option; num_beams is."),
    ],
)
def test_a_refusal_says_what_would_do(values, message):
    with pytest.raises(InvalidRequestError) as raised:
        chat(**values)
    assert str(raised.value) == message


def test_a_long_list_is_refused_before_any_entry_is_looked_at():
    with pytest.raises(InvalidRequestError, match="'messages' has 4097 entries; the limit is 4096"):
        chat(messages=[None] * 4097)


@pytest.mark.parametrize(
    ("model", "values"),
    [
        (ChatBody, {"messages": user([{}] * 100) * 100}),
        (ChatBody, {"messages": user("a"), "logit_bias": dict.fromkeys(map(str, range(1000)), "a")}),
        (ChatBody, {"messages": user("a"), "modalities": [1] * 1000}),
        (ChatBody, {"messages": user("a"), "tool_choice": {"type": "allowed_tools", "tools": [{}] * 1000}}),
        (CompletionBody, {"prompt": [["a"] * 100] * 100}),
    ],
)
def test_many_faults_make_one_error(model, values):
    with pytest.raises(ValidationError) as raised:
        model.model_validate(values, context=LIMITS)
    assert raised.value.error_count() == 1


@pytest.mark.parametrize(
    ("values", "refused"),
    [
        ({"messages": user([{"type": "text", "text": ""}] * 1000) * 20}, False),
        ({"messages": user([{"type": "image_url", "image_url": {"url": ""}}] * 1000) * 20}, False),
        ({"logit_bias": dict.fromkeys(map(str, range(20_000)), "a")}, True),
        ({"modalities": [1] * 20_000}, True),
        ({"generation_config": dict.fromkeys(map(str, range(20_000)), 1)}, True),
    ],
)
def test_checking_takes_less_memory_than_parsing_did(values, refused):
    """20,000 entries each. A pydantic model or error for every one would take over 400 bytes."""
    tracemalloc.start()
    try:
        with pytest.raises(InvalidRequestError) if refused else nullcontext():
            ChatBody.read({"messages": user("a")} | values, LIMITS)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 20_000 * 150
