"""However a reply is cut into tokens, it comes apart the same way."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from triptych.text.known_formats import HARMONY, HERMES, LLAMA3, MISTRAL, MISTRAL_LIST
from triptych.text.reply_splitter import ReplySplitter
from triptych.text.stops import StopFilter

A, B = ("a", '{"x": 1}'), ("b", "{}")
CALL_A, CALL_B = '{"name": "a", "arguments": {"x": 1}}', '{"name": "b", "arguments": {}}'
THOUGHT = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
CASES = [
    (HERMES, "Plain <hello there> and <think> later.", ("", "Plain <hello there> and <think> later.", [])),
    (HERMES, "<think>\nHm.\n</think>\n\nYes.", ("Hm.", "Yes.", [])),
    (HERMES, "<think>Cut off", ("Cut off", "", [])),
    (HERMES, f"On it.\n<tool_call>\n{CALL_A}\n</tool_call>\n<tool_call>{CALL_B}</tool_call>", ("", "On it.", [A, B])),
    (
        HERMES,
        f"<think><tool_call></think><tool_call>[{CALL_A}, {CALL_B}]</tool_call> Done.",
        ("<tool_call>", "Done.", [A, B]),
    ),
    (
        HERMES,
        '<tool_call>{"name": "a", "arguments": {"x": "</tool_call>"}}',
        ("", "", [("a", '{"x": "</tool_call>"}')]),
    ),
    (HERMES, '<tool_call>{"name": "a", "argu', ("", '<tool_call>{"name": "a", "argu', [])),
    (HERMES, f"<tool_call>[1]</tool_call><tool_call>{CALL_B}", ("", "<tool_call>[1]</tool_call>", [B])),
    (HERMES, '<tool_call>{"name": "c"}</tool_call>', ("", '<tool_call>{"name": "c"}</tool_call>', [])),
    (LLAMA3, '{"name": "a", "parameters": {"x": 1}}; {"name": "b", "parameters": {}}', ("", "", [A, B])),
    (LLAMA3, '<|python_tag|>{"type": "function", "name": "a", "parameters": {"x": 1}}', ("", "", [A])),
    (LLAMA3, '{"name": "Ann"} is JSON.', ("", '{"name": "Ann"} is JSON.', [])),
    (MISTRAL_LIST, f"[TOOL_CALLS] [{CALL_A}, {CALL_B}]", ("", "", [A, B])),
    (MISTRAL, '[THINK]Hm.[/THINK]Ok[TOOL_CALLS]a[ARGS]{"x": 1}[TOOL_CALLS]b[ARGS]{}', ("Hm.", "Ok", [A, B])),
    (HARMONY, f"{THOUGHT}<|channel|>final<|message|>Set it to=5.", ("Hm.", "Set it to=5.", [])),
    (HARMONY, THOUGHT + '<|channel|>commentary to=functions.a <|constrain|>json<|message|>{"x": 1}', ("Hm.", "", [A])),
    (HARMONY, THOUGHT + " to=functions.b<|channel|>commentary json<|message|>{}<|call|>", ("Hm.", "", [B])),
]
FRAGMENTS = [
    "<think>",
    "</think>",
    "<tool_call>",
    "</tool_call>",
    CALL_A,
    "{",
    "}",
    '"',
    "\n",
    " ",
    "ab",
    "b",
    "<",
    "[TOOL_CALLS]",
    THOUGHT,
]


def split(pieces, reply_format, stops=(), **options):
    splitter = ReplySplitter(stops, reply_format, ["a", "b"], **options)
    parts = [part for piece in pieces for part in splitter.feed(piece)] + splitter.finish()
    of = lambda wanted: [value for kind, value in parts if kind == wanted]  # noqa: E731
    return "".join(of("reasoning")), "".join(of("answer")), of("call")


def cut(text, data):
    points = sorted(data.draw(st.sets(st.integers(0, len(text)), max_size=20)))
    return [text[start:end] for start, end in zip([0, *points], [*points, len(text)], strict=True)]


@pytest.mark.parametrize(("reply_format", "reply", "expected"), CASES, ids=range(len(CASES)))
def test_each_format_whole_and_by_character(reply_format, reply, expected):
    assert split([reply], reply_format) == split(reply, reply_format) == expected


@given(st.sampled_from(CASES), st.lists(st.sampled_from(["e", "ne.", "Ok", "\n<", "it to"]), max_size=2), st.data())
def test_known_replies_however_cut(case, stops, data):
    reply_format, reply, _ = case
    assert split(cut(reply, data), reply_format, tuple(stops)) == split([reply], reply_format, tuple(stops))


@given(
    st.sampled_from([HERMES, LLAMA3, MISTRAL, HARMONY]),
    st.lists(st.sampled_from(FRAGMENTS), max_size=12).map("".join),
    st.lists(st.sampled_from(["ab", "bb", "\n ", "<t"]), max_size=2),
    st.data(),
)
def test_nonsense_however_cut(reply_format, reply, stops, data):
    whole = split([reply], reply_format, tuple(stops))
    assert split(cut(reply, data), reply_format, tuple(stops)) == whole
    assert not any(stop in whole[1] for stop in stops)
    assert all(isinstance(json.loads(arguments), dict) for _, arguments in whole[2])


@given(st.text("ab", max_size=20), st.lists(st.text("ab", min_size=1, max_size=4), min_size=1, max_size=3), st.data())
def test_stop_strings_against_the_plain_definition(text, stops, data):
    stop_filter = StopFilter(tuple(stops))
    passed = "".join(map(stop_filter.feed, cut(text, data))) + stop_filter.flush()
    first_end = next((end for end in range(len(text) + 1) if text[:end].endswith(tuple(stops))), None)
    longest = max((len(stop) for stop in stops if text[:first_end].endswith(stop)), default=0)
    assert passed == (text if first_end is None else text[: first_end - longest])


def test_a_stop_string_leaves_the_reasoning_alone():
    reply = "<think>First this, then that.</think>First this, then that."
    assert split(reply, HERMES, ("this, then that, and a long tail",)) == split(reply, HERMES)
    assert split(reply, HERMES, (", then",)) == ("First this, then that.", "First this", [])


def test_reasoning_that_the_prompt_opened():
    assert split("Hm.</think>Yes.", HERMES, already_written="<think>") == ("Hm.", "Yes.", [])
