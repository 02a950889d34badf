"""How a model lays out a reply: its reasoning, its answer and its tool calls.

A format is only a description. `ReplySplitter` reads it by the patterns, which forgive what models get slightly
wrong, and `GrammarWriter` writes it by the plain strings.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class ReasoningFormat:
    start: str
    end: str
    padding: str = "\n"  # may stand before `end`, and is no part of the reasoning
    followed_by: str = ""  # what must come after `end`; if nothing, a blank line may
    only_first: bool = True  # later in a reply, `start` is just something that the answer mentions


@dataclass(frozen=True)
class AnswerFormat:
    """Empty where the answer is whatever is neither reasoning nor a call."""

    start: str = ""
    start_pattern: str = ""
    end: str = ""


@dataclass(frozen=True)
class CallFormat:
    start_pattern: str  # where the calls begin
    head_pattern: str  # what stands before each call's JSON; it may capture the tool's `name`
    tail_pattern: str  # what may follow it
    trigger: str  # what commits a reply to a call; empty where only a reply's first character can
    opening: str  # follows the trigger, with {name} for the tool; the arguments come next
    closing: str
    between: str | None = ""  # separates calls; None where a turn holds only one
    as_array: bool = False  # one trigger and a JSON array, in place of a trigger for each call
    id_length: int | None = None  # where a call's id must be just so many letters and digits


@dataclass(frozen=True)
class ReplyFormat:
    name: str
    markers: tuple[str, ...]  # the control tokens among all the strings below
    reasoning: ReasoningFormat
    calls: CallFormat
    answer: AnswerFormat = AnswerFormat()
