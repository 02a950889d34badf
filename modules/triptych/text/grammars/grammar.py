"""Holds a reply to a JSON Schema or to tool calls, token by token, with llguidance. Reasoning stays free."""

from __future__ import annotations

import copy
import re
import time
from typing import Any

import numpy as np
from llguidance import LLMatcher, regex_to_lark

from triptych.errors import InvalidRequestError
from triptych.text.formats.markup import trigger_of, units
from triptych.text.formats.reply_format import ReplyFormat
from triptych.text.formats.stated import DEFAULT_FORMAT
from triptych.text.grammars.argument_rules import ArgumentRules
from triptych.text.grammars.lark_rules import ANY_TEXT, LarkRules
from triptych.text.grammars.subgrammars import Shape, answer_rule, try_out
from triptych.text.vocabulary import Vocabulary
from triptych.types import ToolUse

# Working out text that is forced ahead takes seconds where a schema forces much, and we would not use it.
OPTIONS = '%llguidance {"no_forcing": true}'
# Masks are computed on the thread that every request shares. A usual one takes under a millisecond.
MOST_SECONDS, SECONDS_A_TOKEN = 1.0, 0.03
MOST_FORCED_CALLS = 16
GAP, BLANK_LINE = r"/ |\n{1,2}/?", r"/\n{1,2}/?"


class GrammarConstraint:
    def __init__(
        self, matcher: LLMatcher, vocabulary: Vocabulary, end_tokens: tuple[int, ...], direct: LLMatcher | None = None
    ) -> None:
        """`direct` is the same grammar without the reasoning that `matcher` allows first."""
        self._matcher, self._direct = matcher, direct
        self._vocabulary = vocabulary
        self._end_tokens = end_tokens
        self._seconds_left = MOST_SECONDS

    def allowed(self, logits: Any = None) -> np.ndarray:
        allowed = self._mask()
        # A model that was about to answer in prose would take reasoning for the one way to, and never close it.
        if self._direct and logits is not None and not allowed[int(logits.argmax())]:
            self._matcher, self._direct = self._direct.deep_copy(), None
            return self._mask()
        return allowed

    def _mask(self) -> np.ndarray:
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
        self._direct = None
        if token not in self._end_tokens:
            self._matcher.consume_token(token)

    def accept(self, tokens: list[int]) -> bool:
        """Those that were written before, if they fit."""
        return self._matcher.try_consume_tokens(tokens) == len(tokens)

    def copy(self) -> GrammarConstraint:
        clone = copy.copy(self)
        clone._matcher = self._matcher.deep_copy()
        return clone


class GrammarWriter:
    """Writes the grammar of one request."""

    def __init__(self, vocabulary: Vocabulary, reply_format: ReplyFormat = DEFAULT_FORMAT, salt: str = "") -> None:
        self._vocabulary, self._format, self._salt = vocabulary, reply_format, salt
        self._rules = LarkRules(vocabulary, reply_format)

    def constraint(
        self,
        shape: Shape | None,
        tool_use: ToolUse,
        end_tokens: tuple[int, ...],
        may_reason: bool = False,
        reasoning: bool = False,
    ) -> GrammarConstraint:
        """`reasoning`: the prompt has opened the reasoning already."""
        try_out(shape, tool_use.tools, salt=self._salt)
        rules, marks = self._rules, self._format.reasoning
        body = rules.rule(self._body(shape, tool_use, end_tokens))
        direct = self._matcher(body) if may_reason and not reasoning else None
        if may_reason or reasoning:
            thought, after = rules.until(marks.end), rules.literal(marks.followed_by) or BLANK_LINE
            if not reasoning:
                declined = f" | {rules.literal(marks.end)}" if marks.only_first else ""
                thought = f"({GAP} {rules.literal(marks.start)} {thought}{declined})"
            body = f"({thought} {after}){'' if reasoning else '?'} {body}"
        return GrammarConstraint(self._matcher(body), self._vocabulary, end_tokens, direct)

    def _matcher(self, start: str) -> LLMatcher:
        grammar = "\n".join([OPTIONS, f"start: {start}", *self._rules.lines])
        matcher = LLMatcher(self._vocabulary.for_grammars(), grammar, log_level=0)
        if matcher.is_error():
            raise InvalidRequestError(f"The schema cannot be enforced: {matcher.get_error().splitlines()[0]}")
        return matcher

    def _body(self, shape: Shape | None, tool_use: ToolUse, end_tokens: tuple[int, ...]) -> str:
        rules, marks, calls = self._rules, self._format.answer, self._format.calls
        answer = bare = ANY_TEXT if shape is None else rules.rule(answer_rule(shape))
        if marks.optional and shape is not None:
            answer = f"{bare} | {rules.literal(marks.start)} {bare} {rules.literal(marks.end)}"
        elif marks.start and not marks.optional:
            answer = f"{GAP} {rules.literal(marks.start)} {bare}"
        if not tool_use.tools:
            return answer
        trigger = trigger_of(calls.start + calls.opening)
        openings = [(calls.start + calls.opening).lstrip().removeprefix(trigger), *calls.other_openings]
        rest, *others = self._calls(tool_use, openings, end_tokens)
        first = " | ".join([f"{GAP} {rules.literal(trigger)} {rest}", *others])
        if calls.other_starts:
            first = f"{GAP} ({' | '.join(map(rules.literal, calls.other_starts))})? {rest}"
        if tool_use.required:
            return first
        if answer != ANY_TEXT:
            return f"{answer} | {first}"
        if trigger:
            return f"{answer} | {rules.until(trigger)} {rest}"
        return f"{self._no_call(tool_use)} | {first}"

    def _calls(self, tool_use: ToolUse, openings: list[str], end_tokens: tuple[int, ...]) -> list[str]:
        """A rule for all the calls, for each way to open the first."""
        rules, marks = self._rules, self._format.calls
        tools = {
            tool.name: ArgumentRules(rules, tool, f"tools[{index}]").of(marks.arguments)
            for index, tool in enumerate(tool_use.tools)
            if tool_use.only in (None, tool.name)
        }
        several = tool_use.parallel and marks.between is not None
        closing, end = (marks.closing, marks.end) if several else ("", marks.closing + marks.end)
        for token in end_tokens:  # which the sampler allows wherever the grammar may end
            end = end.partition(self._vocabulary.decode([token]) or "\0")[0]

        def call(opening: str) -> str:
            choices = (
                f"{rules.literal(opening.replace('{name}', name))} {arguments} {rules.literal(closing)}"
                for name, arguments in tools.items()
            )
            return rules.rule(" | ".join(choices))

        more = f"{call(f'{marks.between}{marks.opening}')}{{0,{MOST_FORCED_CALLS - 1}}}" if several else ""
        return [rules.rule(f"{call(opening)} {more} {rules.literal(end)}") for opening in openings]

    def _no_call(self, tool_use: ToolUse) -> str:
        """Where no marker sets calls apart: any text that does not begin as one does."""
        marks = self._format.calls
        lead = (marks.start + marks.opening).strip().partition("{name}")[0]
        leads = [lead] if '"' in lead else [lead + tool.name for tool in tool_use.tools]
        starts = "|".join(r"\s*".join(map(re.escape, units(each.replace(" ", "")))) for each in leads)
        return self._rules.terminal(f"{ANY_TEXT} & ~/\\s*(?:{regex_to_lark(starts)})(?s:.*)/")
