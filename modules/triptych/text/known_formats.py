"""The reply formats that Triptych knows, and the signs by which a template shows that it uses one."""

import re
from collections.abc import Iterable
from dataclasses import replace

from triptych.text.reply_format import AnswerFormat, CallFormat, ReasoningFormat, ReplyFormat

THINK = ReasoningFormat("<think>", "</think>")

HERMES = ReplyFormat(
    name="hermes",
    markers=("<tool_call>", "</tool_call>", THINK.start, THINK.end),
    reasoning=THINK,
    calls=CallFormat(
        start_pattern=r"\s*<tool_call>",
        head_pattern=r"\s*<tool_call>\s*",
        tail_pattern=r"\s*</tool_call>",
        trigger="<tool_call>",
        opening='\n{"name": "{name}", "arguments": ',
        closing="}\n</tool_call>",
        between="\n",
    ),
)
LLAMA3 = ReplyFormat(
    name="llama3",
    markers=("<|python_tag|>", THINK.start, THINK.end),
    reasoning=THINK,
    calls=CallFormat(
        start_pattern=r'\s*<\|python_tag\|>|(?<=\A|</think>)\s*\{\s*"(?:name|type)"',
        head_pattern=r"[\s;]*(?:<\|python_tag\|>\s*)?",
        tail_pattern=r"\s*;",
        trigger="",
        opening='{"name": "{name}", "parameters": ',
        closing="}",
        between="; ",
    ),
)
MISTRAL = ReplyFormat(
    name="mistral",
    markers=("[TOOL_CALLS]", "[CALL_ID]", "[ARGS]", "[THINK]", "[/THINK]"),
    reasoning=ReasoningFormat("[THINK]", "[/THINK]"),
    calls=CallFormat(
        start_pattern=r"\s*\[TOOL_CALLS\]",
        head_pattern=r"\s*\[TOOL_CALLS\]\s*(?:(?P<name>[\w.:-]+)(?:\[CALL_ID\]\w+)?(?:\[ARGS\])?\s*)?",
        tail_pattern="",
        trigger="[TOOL_CALLS]",
        opening="{name}[ARGS]",
        closing="",
        id_length=9,
    ),
)
MISTRAL_LIST = replace(
    MISTRAL,
    name="mistral-list",
    calls=replace(MISTRAL.calls, opening='{"name": "{name}", "arguments": ', closing="}", between=", ", as_array=True),
)
HARMONY = ReplyFormat(
    name="harmony",
    markers=("<|channel|>", "<|message|>", "<|start|>", "<|end|>", "<|constrain|>", "<|call|>"),
    reasoning=ReasoningFormat(
        "<|channel|>analysis<|message|>", "<|end|>", padding="", followed_by="<|start|>assistant", only_first=False
    ),
    answer=AnswerFormat(
        start="<|channel|>final<|message|>",
        start_pattern=r"<\|channel\|>(?:final|commentary)(?: ?<\|constrain\|>\w+)?<\|message\|>",
        end="<|end|>",
    ),
    calls=CallFormat(
        start_pattern=r"(?:<\|channel\|>\w+)? to=",
        head_pattern=r"(?:<\|start\|>assistant)?(?:<\|channel\|>\w+)?"
        r" to=(?:functions\.)?(?P<name>[\w.:-]+)[^{]*?<\|message\|>\s*",
        tail_pattern=r"\s*<\|(?:call|end)\|>",
        trigger="",
        opening="<|channel|>commentary to=functions.{name} <|constrain|>json<|message|>",
        closing="",
        between=None,
    ),
)
DEFAULT_FORMAT = HERMES  # which our own tool prompt asks for

# In a rendered call to the tool NAME.
SIGNS_IN_CALL = {
    HARMONY: r"to=functions\.NAME",
    HERMES: r'<tool_call>\s*\{\s*"name":\s*"NAME"',
    MISTRAL: r"\[TOOL_CALLS\]\s*NAME",
    MISTRAL_LIST: r'\[TOOL_CALLS\]\s*\[\s*\{\s*"name":\s*"NAME"',
    LLAMA3: r'\{"name":\s*"NAME",\s*"parameters":\s*\{"',
}
SIGNS_IN_SOURCE = {HARMONY: "<|channel|>"}


def format_of_call(rendered: str, tool: str) -> ReplyFormat | None:
    """The format of a chat in which a template has written a call to `tool`."""
    return next((each for each, sign in SIGNS_IN_CALL.items() if re.search(sign.replace("NAME", tool), rendered)), None)


def format_of_source(template: str) -> ReplyFormat:
    """For a template that writes no call in a known format."""
    return next((each for each, sign in SIGNS_IN_SOURCE.items() if sign in template), DEFAULT_FORMAT)


def shows_reasoning(template: str, formats: Iterable[ReplyFormat] = SIGNS_IN_CALL) -> bool:
    """Whether the template handles reasoning as one of `formats` marks it."""
    return any(each.reasoning.start in template for each in formats)
