"""However a reply is cut into tokens, it comes apart the same way."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import formats
from triptych.text.formats.call_writing import write_calls
from triptych.text.formats.reply_format import AnswerFormat, CallFormat, LiteralArguments, ReplyFormat, TaggedArguments
from triptych.text.formats.stated import DEFAULT_FORMAT, HARMONY, NAMED_JSON, PYTHON, THINK
from triptych.text.reading.reply_splitter import ReplySplitter
from triptych.text.stops import StopFilter
from triptych.types import Tool

HERMES = DEFAULT_FORMAT
UNMARKED = ReplyFormat(THINK, CallFormat(NAMED_JSON, "}", between=None, other_starts=("<|tag|>",)))
WITH_IDS = ReplyFormat(THINK, CallFormat("[CALL]{name}[IDENT]{id}[ARGS]"))
TAGS = ReplyFormat(THINK, CallFormat("<c {name}>", "\n</c>", TaggedArguments("\n<p ", (("string", ">\n"),), "\n</p>")))
CODE = ReplyFormat(THINK, CallFormat("{name}", "", PYTHON, "<c>[", ", ", "]</c>"))
QUOTES = ReplyFormat(THINK, CallFormat("<c>{name}", "</c>", LiteralArguments("{}", "", ":", ",", "<q>", escapes=False)))
WRAPPED = ReplyFormat(THINK, HERMES.calls, AnswerFormat("<say>", "</say>", optional=True))
FORMATS = [HERMES, UNMARKED, WITH_IDS, TAGS, CODE, QUOTES, WRAPPED, HARMONY]

TYPES = {"s": {"type": "string"}, "n": {"type": "integer"}, "l": {"type": "array", "items": {"type": "string"}}}
TOOLS = (Tool("a", "", {"properties": TYPES | {"either": {"type": ["integer", "string"]}}}), Tool("b", "", {}))
A, B = ("a", {"x": 1}), ("b", {})
CALL_A, CALL_B = '{"name": "a", "arguments": {"x": 1}}', '{"name": "b", "arguments": {}}'
OPEN_A = '<tool_call>{"name": "a", "arguments": '
THOUGHT = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
AS_TEXT = [
    (HERMES, "Plain <hello there> and <think> later, a <tool_call> too. "),
    (HERMES, '<tool_call>{"name": "a", "argu'),
    (HERMES, '<tool_call>{"name": "c", "arguments": {}}</tool_call>'),
    (UNMARKED, '{"name": "Ann"} is JSON.'),
    (UNMARKED, f"Write {CALL_A}"),
    (CODE, "[a(x=1)] is a list."),
    (WRAPPED, "Close it with </say>, open it with <say>."),
]
ONLY_CALLS = [
    (HERMES, '<tool_call>{"arguments": {"x": 1}, "name": "a"}</tool_call>\n<tool_call>{"name": "b"}', [A, B]),
    (HERMES, OPEN_A + '"{\\"x\\": 1}"}', [A]),
    (HERMES, OPEN_A + '{"x": "</tool_call>"}}', [("a", {"x": "</tool_call>"})]),
    (HERMES, OPEN_A + "{'x': 1,\n</tool_call>", [A]),
    (HERMES, OPEN_A + '{"s": "say("hi")", "x": NaN}}', [("a", {"s": 'say("hi")', "x": "NaN"})]),
    (HERMES, OPEN_A + r'{"s": "\ud83d\ude42 \u00e9 \d"}}', [("a", {"s": "🙂 é \\d"})]),
    (HERMES, OPEN_A + '{"s": 0047, "n": "12", "l": [1]}}', [("a", {"s": "0047", "n": 12, "l": ["1"]})]),
    (UNMARKED, f"{CALL_A}; {CALL_B}", [A, B]),
    (UNMARKED, '<|tag|>{"type": "function", "name": "a", "parameters": {"x": 1}}', [A]),
    (WITH_IDS, '[CALL]a[IDENT]abc123[ARGS]{"x": 1}[CALL]b[ARGS]{}', [A, B]),
    (TAGS, "<c a><p s>12</p><p n>007</p><p x>1</p></c>", [("a", {"s": "12", "n": 7, "x": 1})]),
    (TAGS, "<c a><p either>12</p></c><c a><p either>012</c>", [("a", {"either": 12}), ("a", {"either": "012"})]),
    (TAGS, "<c a><p l>['a', 'b']</p><p x>True</p><p n>few</p>", [("a", {"l": ["a", "b"], "x": True, "n": "few"})]),
    (CODE, "<c>[a(s='it\\'s\\n', x=(1, None)), b()]</c>", [("a", {"s": "it's\n", "x": [1, None]}), B]),
    (QUOTES, "<c>a{s:<q>a\\n, b:}<q>,x:{y:[<q><q>]}}</c>", [("a", {"s": "a\\n, b:}", "x": {"y": [""]}})]),
]
CASES = [
    *((reply_format, reply, ("", reply, [])) for reply_format, reply in AS_TEXT),
    *((reply_format, reply, ("", "", calls)) for reply_format, reply, calls in ONLY_CALLS),
    (HERMES, "<think>\nHm.\n</think>\n\nYes.", ("Hm.", "Yes.", [])),
    (HERMES, "<think>Cut off", ("Cut off", "", [])),
    (HERMES, "</think>\nYes.", ("", "Yes.", [])),
    (HERMES, f"On it.\n<tool_call>\n{CALL_A}\n</tool_call>\n<tool_call>{CALL_B}</tool_call>", ("", "On it.", [A, B])),
    (HERMES, f"<think><tool_call></think><tool_call>[{CALL_A}, {CALL_B}] Done.", ("<tool_call>", "Done.", [A, B])),
    (HERMES, f"<tool_call>[1]</tool_call><tool_call>{CALL_B}", ("", "<tool_call>[1]</tool_call>", [B])),
    (WRAPPED, "<think>Hm.</think>\n<say>\nYes.\n</say>", ("Hm.", "Yes.", [])),
    (HARMONY, f"{THOUGHT}<|channel|>final<|message|>Set it to=5.", ("Hm.", "Set it to=5.", [])),
    (HARMONY, THOUGHT + '<|channel|>commentary to=functions.a <|constrain|>json<|message|>{"x": 1}', ("Hm.", "", [A])),
    (
        HARMONY,
        f"{THOUGHT}<|channel|>commentary<|message|>On it.<|end|><|start|>assistant"
        " to=functions.b<|channel|>commentary json<|message|>{}<|call|>",
        ("Hm.", "On it.", [B]),
    ),
]
FRAGMENTS = [*"{}[]()\"'\\,:=<\n ", "<think>", "</think>", "</tool_call>", "</p>", "<p s>", "<p l>", "<q>", "ab", "1"]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab_", min_size=1), inner, max_size=3),
    max_leaves=6,
)


def split(pieces, reply_format, stops=(), **options):
    return formats.split(pieces, reply_format, TOOLS, stops, **options)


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


@given(st.sampled_from(FORMATS), st.lists(st.sampled_from(FRAGMENTS), max_size=12), st.data())
def test_nonsense_amid_a_call_still_gives_objects_however_cut(reply_format, nonsense, data):
    reply = write_calls(reply_format.calls, [("id", "a", {"s": "v", "l": ["w"], "x": {"y": 1}})])
    at = data.draw(st.integers(0, len(reply)))
    reply = reply[:at] + "".join(nonsense) + reply[at + data.draw(st.integers(0, 30)) :]
    whole = split([reply], reply_format)
    assert split(cut(reply, data), reply_format) == whole
    assert all(isinstance(arguments, dict) for _, arguments in whole[2])


@given(st.sampled_from(FORMATS), st.text(), st.lists(VALUES, max_size=2))
def test_any_arguments_read_back(reply_format, text, values):
    arguments = {"s": text, "x": values}
    assert split([write_calls(reply_format.calls, [("id", "a", arguments)])], reply_format)[2] == [("a", arguments)]


@pytest.mark.parametrize("reply_format", FORMATS)
def test_arguments_stream_and_a_call_that_is_cut_short_is_not_passed_off_as_whole(reply_format):
    reply = write_calls(reply_format.calls, [("id", "a", {"l": ["x"], "s": "first second"})])
    begun = reply[: reply.index(" second")]
    so_far = '{"l": ["x"], "s": "first'
    assert ReplySplitter((), reply_format, TOOLS).feed(begun) == [("call", "a"), ("arguments", so_far)]
    assert split(begun, reply_format, cut_short=True)[2] == [("a", so_far)]
    assert split(begun, reply_format)[2] == [("a", json.loads(so_far + '"}'))]


def test_endless_nesting_is_read_without_recursing_endlessly():
    assert split([OPEN_A + '{"x": ' + "[" * 3000], HERMES)[2][0][0] == "a"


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
    assert split("Hm.</think>Yes.", HERMES, begun="reasoning") == ("Hm.", "Yes.", [])
