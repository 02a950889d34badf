"""Renders sample chats. Their words occur in no template, so each can be found again in what comes out."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from transformers.utils.chat_template_utils import render_jinja_template

Turn = dict[str, Any]

RULE, QUESTION, ANSWER, THOUGHT, RESULT, PURPOSE = "zqrule", "zqask", "zqanswer", "zqthought", "zqresult", "zqpurpose"
NAMES, KEYS, VALUES = ("zqfirst", "zqsecond"), ("zqkeya", "zqkeyb"), ("zqvaluea", "zqvalueb")
IDS = ("zqid00001", "zqid00002")  # of the one shape that even templates which check ids accept
EOS = "<|zqeos|>"
ASKED: Turn = {"role": "user", "content": QUESTION}
PARAMETERS = {
    "type": "object",
    "properties": {key: {"type": "string", "description": "zqmeaning"} for key in KEYS},
    "required": [],
}
TOOLS = [{"type": "function", "function": {"name": n, "description": PURPOSE, "parameters": PARAMETERS}} for n in NAMES]


def render(source: str, turns: Sequence[Turn], **options: Any) -> str:
    return render_jinja_template([list(turns)], chat_template=source, **options)[0][0]


@dataclass(frozen=True)
class TemplateProbe:
    source: str
    options: Mapping[str, Any] = field(default_factory=dict)

    def chat(self, *turns: Turn, prompt: bool = False, **options: Any) -> str:
        """Empty if the template refuses. `prompt`: as it is given to the model for the next reply."""
        options = {"bos_token": "", "eos_token": EOS, **self.options, **options}
        for given in (turns, [_in_parts(turn) for turn in turns]):  # some templates of vision models read only parts
            try:
                text = render(self.source, given, add_generation_prompt=prompt, **options)
            except Exception:
                continue
            if QUESTION in text:
                return text
        return ""

    def after_question(self, *turns: Turn, prompt: bool = False, **options: Any) -> str:
        return self.chat(ASKED, *turns, prompt=prompt, **options).rpartition(QUESTION)[2]

    def names(self, pattern: str) -> list[str]:
        """The words of the source that match, which may be its variables."""
        return sorted(set(re.findall(rf"\b(?:{pattern})\b", self.source)))


def _in_parts(turn: Turn) -> Turn:
    content = turn.get("content")
    return {**turn, "content": [{"type": "text", "text": content}]} if isinstance(content, str) else turn
