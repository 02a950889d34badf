"""Holds a reply to a JSON Schema or to tool calls, token by token, with llguidance. Reasoning stays free."""

from __future__ import annotations

import copy
import json
import re
import time

import numpy as np
from llguidance import LLMatcher

from triptych.errors import InvalidRequestError
from triptych.text.known_formats import DEFAULT_FORMAT
from triptych.text.reply_format import ReplyFormat
from triptych.text.subgrammars import Shape, answer_rule, arguments_schema, json_rule, try_out
from triptych.text.vocabulary import Vocabulary
from triptych.types import ToolUse

# Working out text that is forced ahead takes seconds where a schema forces much, and we would not use it.
OPTIONS = '%llguidance {"no_forcing": true}'
# Masks are computed on the thread that every request shares. A usual one takes under a millisecond.
MOST_SECONDS, SECONDS_A_TOKEN = 1.0, 0.03
MOST_FORCED_CALLS = 16
ANY_TEXT = "/(?s:.*)/"


class GrammarConstraint:
    def __init__(self, matcher: LLMatcher, vocabulary: Vocabulary, end_tokens: tuple[int, ...]) -> None:
        self._matcher = matcher
        self._vocabulary = vocabulary
        self._end_tokens = end_tokens
        self._seconds_left = MOST_SECONDS

    def allowed(self) -> np.ndarray:
        began = time.thread_time()
        bits = np.unpackbits(np.frombuffer(self._matcher.compute_bitmask(), np.uint8), bitorder="little")
        self._seconds_left = min(MOST_SECONDS, self._seconds_left + SECONDS_A_TOKEN) - (time.thread_time() - began)
        if self._matcher.is_error() or self._seconds_left < 0:
            cause = self._matcher.get_error().partition("\n")[0] or "it is too intricate"
            raise InvalidRequestError(f"The schema could not be followed: {cause}")
        allowed = bits[: self._vocabulary.size].view(bool)
        # llguidance knows one end token; a model may have others.
        allowed[self._vocabulary.for_grammars().eos_token] = False
        allowed[list(self._end_tokens)] = self._matcher.is_accepting()
        return allowed

    def advance(self, token: int) -> None:
        if token not in self._end_tokens:
            self._matcher.consume_token(token)

    def copy(self) -> GrammarConstraint:
        twin = copy.copy(self)
        twin._matcher = self._matcher.deep_copy()
        return twin


class GrammarWriter:
    """Writes llguidance's dialect of Lark for one request."""

    def __init__(self, vocabulary: Vocabulary, reply_format: ReplyFormat = DEFAULT_FORMAT) -> None:
        self._vocabulary = vocabulary
        self._tokens = vocabulary.for_grammars()
        self._format = reply_format
        self._rules: list[str] = []
        ids = {marker: vocabulary.added.get(marker) for marker in reply_format.markers}
        self._control = {marker: i for marker, i in ids.items() if i is not None and self._tokens.is_special_token(i)}

    def constraint(
        self,
        shape: Shape | None,
        tool_use: ToolUse,
        end_tokens: tuple[int, ...],
        may_reason: bool = False,
        reasoning: bool = False,
    ) -> GrammarConstraint:
        """`reasoning`: the prompt has opened the reasoning already."""
        try_out(shape, tool_use.tools)
        body = self._rule(self._body(shape, tool_use))
        if may_reason or reasoning:
            marks = self._format.reasoning
            after = self._literal(marks.followed_by) or r"/\n{1,2}/?"
            thought = f"{self._until(marks.end)} {after}"
            body = f"{thought} {body}" if reasoning else f"({self._literal(marks.start)} {thought})? {body}"
        matcher = LLMatcher(self._tokens, "\n".join([OPTIONS, f"start: {body}", *self._rules]), log_level=0)
        if matcher.is_error():
            raise InvalidRequestError(f"The schema cannot be enforced: {matcher.get_error().splitlines()[0]}")
        return GrammarConstraint(matcher, self._vocabulary, end_tokens)

    def _body(self, shape: Shape | None, tool_use: ToolUse) -> str:
        lead, trigger = self._literal(self._format.answer.start), self._format.calls.trigger
        answer = ANY_TEXT if shape is None else self._rule(answer_rule(shape))
        if not tool_use.tools:
            return f"{lead} {answer}"
        calls = self._calls(tool_use)
        if tool_use.required:
            return f"{self._literal(trigger)} {calls}"
        if shape is not None or lead:
            return f"{lead} {answer} | {self._literal(trigger)} {calls}"
        if trigger:
            return f"{answer} | {self._until(trigger)} {calls}"
        return rf"/\s*[^{{\s](?s:.*)/ | {calls}"

    def _calls(self, tool_use: ToolUse) -> str:
        """Everything after the first trigger."""
        marks, alternatives = self._format.calls, []
        for index, tool in enumerate(tool_use.tools):
            if tool_use.only in (None, tool.name):
                arguments = self._rule(json_rule(arguments_schema(tool, f"tools[{index}]")))
                opening = self._literal(marks.opening.replace("{name}", tool.name))
                alternatives.append(f"{opening} {arguments} {self._literal(marks.closing)}")
        call = self._rule(" | ".join(alternatives))
        more = ""
        if tool_use.parallel and marks.between is not None:
            between = self._literal(marks.between + ("" if marks.as_array else marks.trigger))
            more = f"({between} {call}){{0,{MOST_FORCED_CALLS - 1}}}"
        return f'/ ?\\[/ {call} {more} "]"' if marks.as_array else f"{call} {more}"

    def _until(self, marker: str) -> str:
        if marker in self._control:
            return f"{ANY_TEXT} {self._literal(marker)}"
        return self._rule(f"{ANY_TEXT} {json.dumps(marker)}", "[lazy]")

    def _literal(self, text: str) -> str:
        pieces = re.split(f"({'|'.join(map(re.escape, self._control))})", text) if self._control else [text]
        return " ".join(f"<[{self._control[p]}]>" if p in self._control else json.dumps(p) for p in pieces if p)

    def _rule(self, expansion: str, attributes: str = "") -> str:
        name = f"rule_{len(self._rules)}"
        self._rules.append(f"{name}{attributes}: {expansion}")
        return name
