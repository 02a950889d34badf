"""How a model lays out a reply: its reasoning, its answer and its tool calls.

A format is only a description, in the very text that the template writes. `ReplySplitter` reads by it and forgives
what models get slightly wrong; `GrammarWriter` holds a model to it exactly.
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
    end: str = ""
    optional: bool = False  # the model also answers without them
    start_pattern: str = ""  # for reading, where there are several ways to start


@dataclass(frozen=True)
class LiteralArguments:
    """All the arguments are one literal, in JSON or a dialect such as `(city='Oslo')` or `{city:<q>Oslo<q>}`."""

    brackets: str = "{}"
    key_quote: str = '"'
    assign: str = ": "
    comma: str = ", "
    quote: str = '"'
    escapes: bool = True  # within an argument's quotes, a backslash starts an escape
    sorts_keys: bool = False

    @property
    def is_json(self) -> bool:
        return (self.brackets, self.key_quote, self.quote) == ("{}", '"', '"')


@dataclass(frozen=True)
class TaggedArguments:
    """Each argument stands between tags, a string as it is and any other value as JSON."""

    key_start: str
    value_starts: tuple[tuple[str, str], ...]  # for each JSON type, all between a key and its value
    value_end: str  # may hold {key}
    separator: str = ""
    wrapper: tuple[str, str] | None = None  # around a string that holds markup
    sorts_keys: bool = False

    def value_start(self, json_type: str) -> str:
        return dict(self.value_starts).get(json_type, self.value_starts[0][1])


@dataclass(frozen=True)
class CallFormat:
    """Two calls are: start, opening, arguments, closing, between, opening, arguments, closing, end.

    `opening` and `closing` may hold {name}, {id} and {index}.
    """

    opening: str
    closing: str = ""
    arguments: LiteralArguments | TaggedArguments = LiteralArguments()
    start: str = ""
    between: str | None = ""  # None where a turn holds only one call
    end: str = ""
    other_starts: tuple[str, ...] = ()  # markers that the model may put first, though its template does not
    other_openings: tuple[str, ...] = ()  # that a grammar allows for the first call too
    opening_pattern: str = ""  # for reading, where there are several ways to open; it captures `name`


@dataclass(frozen=True)
class ReplyFormat:
    reasoning: ReasoningFormat
    calls: CallFormat
    answer: AnswerFormat = AnswerFormat()

    @property
    def markup(self) -> str:
        """All its text. A control token that occurs here must reach the parser."""
        reasoning, answer, calls = self.reasoning, self.answer, self.calls
        texts = [reasoning.start, reasoning.end, reasoning.followed_by, answer.start, answer.end]
        texts += [calls.start, calls.opening, calls.closing, calls.between or "", calls.end, *calls.other_starts]
        texts += calls.other_openings
        if isinstance(tags := calls.arguments, TaggedArguments):
            texts += [tags.key_start, *dict(tags.value_starts).values(), tags.value_end, tags.separator]
            texts += tags.wrapper or ()
        else:
            texts.append(tags.quote)
        return "\0".join(texts)
