"""What a template needs to be given, and what it drops without a word."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from triptych.text.probing.samples import (
    ANSWER,
    ASKED,
    IDS,
    KEYS,
    NAMES,
    PURPOSE,
    RESULT,
    RULE,
    THOUGHT,
    TOOLS,
    VALUES,
    TemplateProbe,
    Turn,
)

REASONING_FIELDS = ("reasoning_content", "reasoning", "thought", "tool_plan")  # transformers adds `thinking`
ARGUMENT = {KEYS[0]: VALUES[0]}


@dataclass(frozen=True)
class Spelling:
    """How an assistant's turn is put to the template."""

    arguments_as_text: bool = False
    no_text: str | None = ""  # the content beside calls
    needs_reasoning: bool = False  # even where there is none
    reasoning_field: str | None = None  # "content" is a part of type `thinking`; None, it is never read
    names_in_ids: bool = False  # the template writes only a call's id, which holds the tool's name

    def turn(self, content: Any, reasoning: str | None, calls: Sequence[tuple[str, str, Mapping[str, Any]]]) -> Turn:
        turn: Turn = {"role": "assistant", "content": content or (self.no_text if calls else "")}
        if self.needs_reasoning:
            turn["reasoning_content"] = ""
        if reasoning and self.reasoning_field == "content":
            parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
            turn["content"] = [{"type": "thinking", "thinking": reasoning}, *parts]
        elif reasoning and self.reasoning_field:
            turn[self.reasoning_field] = reasoning
        for call_id, name, arguments in calls:
            given = json.dumps(arguments, ensure_ascii=False) if self.arguments_as_text else arguments
            function = {"name": name, "arguments": given}
            turn.setdefault("tool_calls", []).append({"id": call_id, "type": "function", "function": function})
        return turn

    def call_id(self, given: str, name: str, index: int) -> str:
        return f"functions.{name}:{index}" if self.names_in_ids else given

    def calling(self, *arguments: Mapping[str, Any], reasoning: str | None = None, text: str = "") -> Turn:
        """A sample."""
        calls = [(self.call_id(IDS[at], NAMES[at], at), NAMES[at], each) for at, each in enumerate(arguments)]
        return self.turn(text, reasoning, calls)


@dataclass(frozen=True)
class Habits:
    spelling: Spelling
    lists_tools: bool
    needs_tool_list: bool  # even an empty one
    keeps_results: bool
    keeps_system: bool
    keeps_system_throughout: bool  # also where the last message is not the user's
    keeps_later_system: bool  # in its place
    keeps_lone_system: bool  # with no message after it, and the tools too
    keeps_text_with_reasoning: bool  # both, beside calls
    checks_ids: bool
    takes_documents: bool
    takes_parts: frozenset[str]  # the roles whose content may be a list
    shows_pictures_in_results: bool


def find_spelling(probe: TemplateProbe) -> Spelling:
    def written(spelling: Spelling) -> str:
        text = probe.after_question(spelling.calling(ARGUMENT), tools=TOOLS)
        return text if VALUES[0] in text and NAMES[0] in text else ""

    def faults(spelling: Spelling) -> tuple[int, ...]:
        text = written(spelling)
        misprints = (f"'{KEYS[0]}'", f'\\"{KEYS[0]}', "None")
        tried_last = (spelling.names_in_ids, spelling.arguments_as_text)
        # Given empty text beside calls, some write a second, empty turn.
        return not text, *(each in text for each in misprints), *tried_last, len("".join(text.split()))

    spelling = Spelling(needs_reasoning=not probe.after_question({"role": "assistant", "content": ANSWER}))
    ways = product((False, True), (False, True), ("", None))
    spelling = min((replace(spelling, names_in_ids=i, arguments_as_text=a, no_text=n) for i, a, n in ways), key=faults)
    for name in (*REASONING_FIELDS, "content"):
        trial = replace(spelling, reasoning_field=name)
        for turn in (trial.turn(ANSWER, THOUGHT, ()), trial.calling(ARGUMENT, reasoning=THOUGHT)):
            text = probe.after_question(turn, tools=TOOLS)
            if THOUGHT in text and not _shows_parts(text):
                return trial
    return spelling


def find_habits(probe: TemplateProbe, spelling: Spelling) -> Habits:
    def prompt(*turns: Turn, **options: Any) -> str:
        return probe.chat(*turns, prompt=True, **options)

    rule, later_rule = ({"role": "system", "content": text} for text in (RULE, "zqlater"))
    answer, call = spelling.turn(ANSWER, None, ()), spelling.calling(ARGUMENT)
    result = {"role": "tool", "content": RESULT, "name": NAMES[0], "tool_call_id": call["tool_calls"][0]["id"]}
    loop, later = prompt(ASKED, call, result, tools=TOOLS), prompt(rule, ASKED, answer, later_rule, ASKED)
    long_id = json.loads(json.dumps([call, result]).replace(IDS[0], f"call_{IDS[0]}"))
    both = prompt(ASKED, spelling.calling(ARGUMENT, reasoning=THOUGHT, text=ANSWER), result, tools=TOOLS)

    lists_tools, alone = PURPOSE in prompt(ASKED, tools=TOOLS), prompt(ASKED | {"role": "system"}, tools=TOOLS)

    def with_parts(role: str, *more: Turn) -> str:
        turns = [ASKED, call, result] if role == "tool" else [rule, ASKED, answer, ASKED]
        parted = [
            t | {"content": [{"type": "text", "text": "zqpart"}, *more]} if t["role"] == role else t for t in turns
        ]
        return prompt(*parted, tools=TOOLS)

    parts = {role: with_parts(role) for role in ("system", "assistant", "tool")}
    takes_parts = {role for role, text in parts.items() if "zqpart" in text and not _shows_parts(text)}
    return Habits(
        spelling,
        lists_tools=lists_tools,
        needs_tool_list="tools" in probe.options,
        keeps_results=RESULT in loop,
        keeps_system=RULE in prompt(rule, ASKED),
        keeps_system_throughout=RULE in probe.chat(rule, ASKED, answer),
        keeps_later_system=RULE in later and "zqlater" in later.partition(ANSWER)[2],
        keeps_lone_system=bool(alone) and (PURPOSE in alone) == lists_tools,
        keeps_text_with_reasoning=bool(both) or not loop,
        checks_ids=bool(loop) and not prompt(ASKED, *long_id, tools=TOOLS),
        takes_documents="zqtext" in prompt(ASKED, documents=[{"doc_id": "1", "title": "zqtitle", "text": "zqtext"}]),
        takes_parts=frozenset({"user", *takes_parts}),
        shows_pictures_in_results="tool" in takes_parts
        and with_parts("tool", {"type": "image"}) not in ("", parts["tool"]),
    )


def _shows_parts(text: str) -> bool:
    """As a template does that prints whatever content it is given."""
    return any(sign in text for sign in ("[{'type': 't", '[{"type": "t'))
