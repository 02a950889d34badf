"""The formats that probing cannot find, each with the sign by which a model shows that it uses one."""

from triptych.text.formats.markup import SLOTS, SPACE
from triptych.text.formats.reply_format import AnswerFormat, CallFormat, LiteralArguments, ReasoningFormat, ReplyFormat

THINK = ReasoningFormat("<think>", "</think>")
NAMED_JSON = '{"name": "{name}", "arguments": '
PYTHON = LiteralArguments(brackets="()", key_quote="", assign="=")

# What our own tool prompt asks for.
DEFAULT_FORMAT = ReplyFormat(THINK, CallFormat(f"<tool_call>\n{NAMED_JSON}", "}\n</tool_call>", between="\n"))

# Its models do not write a call as their template does, and they may change channels at any time.
HARMONY_SIGN = "<|channel|>analysis<|message|>"
HARMONY = ReplyFormat(
    ReasoningFormat(HARMONY_SIGN, "<|end|>", padding="", followed_by="<|start|>assistant", only_first=False),
    CallFormat(
        opening="<|channel|>commentary to=functions.{name} <|constrain|>json<|message|>",
        between=None,
        end="<|call|>",
        other_openings=(" to=functions.{name}<|channel|>commentary json<|message|>",),
        opening_pattern=rf"(?:<\|channel\|>\w{{1,16}})? to=(?:functions\.)?{SLOTS['{name}']}"
        rf"(?:{SPACE}(?:<\|channel\|>\w{{1,16}}|<\|constrain\|>|json|code)){{0,4}}{SPACE}<\|message\|>",
    ),
    AnswerFormat(
        start="<|channel|>final<|message|>",
        end="<|end|>",
        start_pattern=r"<\|channel\|>(?:final|commentary)(?: ?<\|constrain\|> ?\w{1,16})?<\|message\|>",
    ),
)

# For a template that offers tools but writes no call, and shows none. The sign is a control token, or in the prompt.
CALLS_BY_SIGN = {
    ("<|tool_call_start|>", "List of tools: "): CallFormat(
        "{name}", "", PYTHON, start="<|tool_call_start|>[", between=", ", end="]<|tool_call_end|>"
    ),
}
