"""How each family of models writes its reasoning and its tool calls."""

import re
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Dialect:
    """Patterns read a reply; the plain strings beside them write one, for grammars."""

    name: str
    calls_start: str  # a pattern for where the calls begin
    call_head: str  # a pattern for what stands before each call's JSON; it may capture the tool's name
    call_tail: str  # a pattern for what may follow it
    trigger: str  # what commits a reply to a call; empty where only a reply's first character can
    opening: str  # follows the trigger, with {name} for the tool; the arguments come next
    closing: str
    markers: tuple[str, ...]  # the control tokens among all these
    between: str | None = ""  # separates calls; None where a turn holds only one
    repeats_trigger: bool = True
    ending: str = ""
    reasoning_start: str = "<think>"
    reasoning_end: str = "</think>"


THINK = ("<think>", "</think>")

HERMES = Dialect(
    name="hermes",
    calls_start=r"\s*<tool_call>",
    call_head=r"\s*<tool_call>\s*",
    call_tail=r"\s*</tool_call>",
    trigger="<tool_call>",
    opening='\n{"name": "{name}", "arguments": ',
    closing="}\n</tool_call>",
    between="\n",
    markers=("<tool_call>", "</tool_call>", *THINK),
)
LLAMA3 = Dialect(
    name="llama3",
    calls_start=r'\s*<\|python_tag\|>|(?<=\A|</think>)\s*\{\s*"(?:name|type)"',
    call_head=r"[\s;]*(?:<\|python_tag\|>\s*)?",
    call_tail=r"\s*;",
    trigger="",
    opening='{"name": "{name}", "parameters": ',
    closing="}",
    between="; ",
    markers=("<|python_tag|>", *THINK),
)
MISTRAL_LIST = Dialect(
    name="mistral-list",
    calls_start=r"\s*\[TOOL_CALLS\]",
    call_head=r"\s*\[TOOL_CALLS\]\s*(?:(?P<name>[\w.:-]+)(?:\[CALL_ID\]\w+)?(?:\[ARGS\])?\s*)?",
    call_tail="",
    trigger="[TOOL_CALLS]",
    opening='{"name": "{name}", "arguments": ',
    closing="}",
    between=", ",
    repeats_trigger=False,
    ending="]",
    markers=("[TOOL_CALLS]", "[CALL_ID]", "[ARGS]", "[THINK]", "[/THINK]"),
    reasoning_start="[THINK]",
    reasoning_end="[/THINK]",
)
MISTRAL = replace(
    MISTRAL_LIST, name="mistral", opening="{name}[ARGS]", closing="", between="", ending="", repeats_trigger=True
)
HARMONY = Dialect(
    name="harmony",
    calls_start=r"(?:<\|channel\|>\w+)? to=",
    call_head=r"(?:<\|start\|>assistant)?(?:<\|channel\|>\w+)?"
    r" to=(?:functions\.)?(?P<name>[\w.:-]+)[^{]*?<\|message\|>\s*",
    call_tail=r"\s*<\|(?:call|end)\|>",
    trigger="",
    opening="<|channel|>commentary to=functions.{name} <|constrain|>json<|message|>",
    closing="",
    between=None,
    markers=("<|channel|>", "<|message|>", "<|start|>", "<|end|>", "<|constrain|>", "<|call|>"),
    reasoning_start="<|channel|>analysis<|message|>",
    reasoning_end="<|end|>",
)
HARMONY_NEXT_MESSAGE = "<|start|>assistant"
HARMONY_ANSWER = "<|channel|>final<|message|>"


def recognise(rendered_call: str, name: str) -> Dialect | None:
    """The dialect of a chat in which a template has written a call to the tool `name`."""
    signs = [
        (HARMONY, rf"to=functions\.{name}"),
        (HERMES, rf'<tool_call>\s*\{{\s*"name":\s*"{name}"'),
        (MISTRAL, rf"\[TOOL_CALLS\]\s*{name}"),
        (MISTRAL_LIST, rf'\[TOOL_CALLS\]\s*\[\s*\{{\s*"name":\s*"{name}"'),
        (LLAMA3, rf'\{{"name":\s*"{name}",\s*"parameters":\s*\{{"'),
    ]
    return next((dialect for dialect, sign in signs if re.search(sign, rendered_call)), None)
