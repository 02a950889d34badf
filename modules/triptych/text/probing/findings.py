"""All that is found out about one template."""

import functools
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from triptych.text.formats.reply_format import CallFormat, ReplyFormat
from triptych.text.formats.shipped import Shipped
from triptych.text.formats.stated import DEFAULT_FORMAT, HARMONY, HARMONY_SIGN
from triptych.text.probing.call_layout import requested_calls, with_other_starts, written_calls
from triptych.text.probing.efforts import Efforts, find_efforts
from triptych.text.probing.habits import ARGUMENT, Habits, Spelling, find_habits, find_spelling
from triptych.text.probing.prose_layout import OF_THINKING, ProseLayout
from triptych.text.probing.samples import ASKED, NAMES, TOOLS, TemplateProbe


@dataclass(frozen=True)
class Findings:
    reply_format: ReplyFormat
    habits: Habits
    efforts: Efforts
    reasons: bool
    lists_tools: bool  # and the model's way to call them is known
    writes_calls: bool
    writes_several_calls: bool  # in one turn


def examine(source: str, shipped: Shipped, tokens: Collection[str]) -> Findings:
    """`tokens` are the model's control tokens. The calls that a template writes outrank those of `shipped`.

    They are what the model was trained on, down to the spaces, which a pattern leaves open.
    """
    probe, efforts, spelling, prose = _first_look(source)
    habits = find_habits(probe, spelling)
    written: CallFormat | None = written_calls(prose, spelling)
    calls = written or shipped.calls
    if not calls and habits.lists_tools:
        calls = requested_calls(probe.chat(ASKED, prompt=True, tools=TOOLS), tokens)
    reasoning = shipped.reasoning or prose.reasoning
    reply_format = ReplyFormat(
        reasoning or DEFAULT_FORMAT.reasoning,
        with_other_starts(calls, source) if calls else DEFAULT_FORMAT.calls,
        shipped.answer or prose.answer,
    )
    if HARMONY_SIGN in source:
        reply_format = HARMONY
    return Findings(
        reply_format,
        habits,
        efforts,
        reasons=bool(reasoning) or reply_format is HARMONY,
        lists_tools=habits.lists_tools and bool(calls),
        writes_calls=bool(written) and habits.keeps_results,
        writes_several_calls=NAMES[1] in probe.after_question(spelling.calling(ARGUMENT, ARGUMENT), tools=TOOLS),
    )


def shows_reasoning(source: str) -> bool:
    """For a model that is not loaded."""
    return HARMONY_SIGN in source or bool(re.search(OF_THINKING, source) and _first_look(source)[3].reasoning)


@functools.lru_cache(maxsize=128)
def _first_look(source: str) -> tuple[TemplateProbe, Efforts, Spelling, ProseLayout]:
    needed: dict[str, Any] = {} if TemplateProbe(source).chat(ASKED) else {"tools": []}
    efforts = find_efforts(TemplateProbe(source, needed))
    probe = TemplateProbe(source, needed | efforts.arguments("high"))
    spelling = find_spelling(probe)
    return probe, efforts, spelling, ProseLayout(probe, spelling, efforts)
