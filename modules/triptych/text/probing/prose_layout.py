"""Where a reply begins and ends in what a template writes, and how its reasoning and its answer are marked."""

import re
from functools import cached_property
from typing import Any

from triptych.text.formats.markup import MARKER, common_end, common_start, is_marker, units
from triptych.text.formats.reply_format import AnswerFormat, ReasoningFormat
from triptych.text.probing.efforts import Efforts
from triptych.text.probing.habits import ARGUMENT, Spelling
from triptych.text.probing.samples import ANSWER, ASKED, EOS, NAMES, THOUGHT, TOOLS, TemplateProbe, Turn

OF_THINKING = "(?i:think|thought|reason)"


class ProseLayout:
    def __init__(self, probe: TemplateProbe, spelling: Spelling, efforts: Efforts) -> None:
        self._probe, self._spelling = probe, spelling
        self._answer_turn = spelling.turn(ANSWER, None, ())
        self._prompt = probe.after_question(prompt=True)
        self._always_prompts = self._prompt == probe.after_question()
        lead, unreasoned = (
            probe.after_question(self._answer_turn).partition(ANSWER)[0],
            probe.after_question(prompt=True, **efforts.off),
        )
        if not common_start(unreasoned, self._prompt):  # it has added to the question
            unreasoned = ""
        # The end of the question and the start of the assistant's turn: all that these have in common.
        self._header = common_start(*filter(None, (self._prompt, lead, unreasoned)))
        self.reasoning = self._written_reasoning() or self._mentioned_reasoning()
        if self.reasoning and self.reasoning.start in self._prompt:
            self._header = common_start(self._header, self._prompt.rpartition(self.reasoning.start)[0])
        elif not self.reasoning and re.search(MARKER, common_end(self._prompt, lead)):
            self._header = lead  # the prompt has more before the same header

    @cached_property
    def answer(self) -> AnswerFormat:
        start, _, after = self.reply(self._answer_turn).partition(ANSWER)
        if not start.strip() and (
            asked := re.search(r"<(response|answer)>.*?</\1>", self._probe.chat(ASKED), re.DOTALL)
        ):
            return AnswerFormat(f"<{asked[1]}>", f"</{asked[1]}>", optional=True)
        closers = units(after.strip())
        end = "".join(closers[:-1]).strip() or (after.strip() if start.strip() else "")  # the last ends the turn
        return AnswerFormat(
            start if start.strip() else "", end if 0 < len(closers) < 12 and is_marker(closers[0]) else ""
        )

    @cached_property
    def turn_end(self) -> str:
        return self.reply(self._answer_turn).partition(ANSWER)[2]

    def reply(self, turn: Turn, **options: Any) -> str:
        """What the model would write for the turn after any reasoning, up to its end token."""
        reasoning = self.reasoning
        text = self._past_header(self._probe.after_question(turn, **options))
        if reasoning:
            text = re.sub(rf"\A\s*(?:{re.escape(reasoning.start)})?\s*(?:{re.escape(reasoning.end)})?", "", text)
        if self._always_prompts:
            text = text.removesuffix(common_end(text, self._prompt))
        return "".join(text.partition(EOS)[:2])

    def _past_header(self, text: str) -> str:
        return text.removeprefix(common_start(text, self._header))

    def _written_reasoning(self) -> ReasoningFormat | None:
        """From a template that writes the reasoning of a turn, before its answer or only before its calls."""
        probe, spelling = self._probe, self._spelling
        answered = probe.after_question(spelling.turn(ANSWER, THOUGHT, ()))
        called = probe.after_question(spelling.calling(ARGUMENT, reasoning=THOUGHT), tools=TOOLS)
        before, found, after = (answered if THOUGHT in answered else called).partition(THOUGHT)
        if not found:
            return None
        start = self._past_header(before).strip() or self._past_header(self._prompt).strip()
        opener = re.search(rf"(?s:.*)(<[^<>]*>?{OF_THINKING}.*)", before)
        if opener and (not start or re.match(OF_THINKING, start)):  # every turn opens with it, or with part of it
            start = opener[1].strip()
        lead = self._past_header(probe.after_question(self._answer_turn).partition(ANSWER)[0]).strip()
        end, to_call = after.partition(ANSWER)[0].rstrip(), called.partition(THOUGHT)[2].partition(NAMES[0])[0]
        if ANSWER not in after:
            end = match[0] if (match := re.match(rf"\s*(?:{MARKER})", after)) else ""
        elif lead and start not in lead and end.removesuffix(lead).strip():
            end = end.removesuffix(lead)
        elif to_call:
            end = common_start(end, to_call).strip() or end
        return ReasoningFormat(start, end.strip()) if start and end.strip() else None

    def _mentioned_reasoning(self) -> ReasoningFormat | None:
        """From a template that only asks for reasoning, opens it, or cuts it out of earlier turns."""
        source = self._probe.source
        if closer := re.search(rf"([<\[])/([\w:|]*{OF_THINKING}[\w:|]*[>\]])", source):
            return ReasoningFormat(closer[1] + closer[2], closer[0])
        if opener := re.search(rf"<([\w:]*{OF_THINKING}[\w:]*>)", source):
            return ReasoningFormat(opener[0], f"</{opener[1]}")
        marked = dict.fromkeys(each for each in re.findall(MARKER, source) if re.search(OF_THINKING, each))
        starts, ends = ([m for m in marked if re.search(words, m, re.IGNORECASE)] for words in ("start|begin", "end"))
        return ReasoningFormat(starts[0], ends[0]) if starts and ends else None
