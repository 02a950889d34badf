"""How calls are written: read from the calls that a template writes, or failing that from what it tells the model."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

from triptych.text.formats.markup import MARKER, common_end, common_start, trigger_of, units
from triptych.text.formats.reply_format import CallFormat, LiteralArguments, TaggedArguments
from triptych.text.formats.stated import CALLS_BY_SIGN, NAMED_JSON
from triptych.text.probing.habits import ARGUMENT, Spelling
from triptych.text.probing.prose_layout import ProseLayout
from triptych.text.probing.samples import EOS, IDS, KEYS, NAMES, TOOLS, VALUES

Writer = Callable[..., str]  # a reply that makes one call for each mapping of arguments

BOTH = dict(zip(KEYS, VALUES, strict=True))
LITERAL = re.compile(
    rf"""(?P<open>[{{(])\s*(?P<key_quote>["']?){KEYS[0]}(?P=key_quote)(?P<assign>\s*[:=]\s*)(?P<quote>\S+?)"""
    rf"{VALUES[0]}(?P=quote)(?:(?P<comma>\s*,\s*).*?{VALUES[1]}(?P=quote))?\s*(?P<close>[}})])",
    re.DOTALL,
)
MARKUP = "zq<\n&"
SAMPLES = {"integer": 7031, "number": 70.31, "boolean": True, "array": [7031], "object": {"zq": 7031}, "null": None}


def written_calls(prose: ProseLayout, spelling: Spelling) -> CallFormat | None:
    def write(*arguments: Mapping[str, Any]) -> str:
        text = prose.reply(spelling.calling(*arguments), tools=TOOLS)
        text = text.removesuffix(common_end(text, prose.turn_end)).removesuffix(EOS).strip()
        return re.sub("|".join(IDS), "{id}", re.sub("|".join(NAMES), "{name}", text))

    one = write(ARGUMENT)
    if VALUES[0] not in one or "{name}" not in one.partition(KEYS[0])[0]:
        return None
    style = _literal_style(write) or _tagged_style(write)
    if style is None:
        return None
    style = replace(style, sorts_keys=KEYS[1] in write(dict(reversed(BOTH.items()))).partition(VALUES[0])[2])
    if isinstance(style, TaggedArguments):
        argument = style.key_start + KEYS[0] + style.value_start("string") + VALUES[0] + style.value_end
        argument = argument.replace("{key}", KEYS[0])
    else:
        argument = next(LITERAL.finditer(one))[0]
    texts = write(ARGUMENT, ARGUMENT).split(argument)
    if len(texts) != 3:
        head, _, tail = one.partition(argument)
        return CallFormat(head, tail, style, between=None)
    head, link, tail = texts
    head, link = _with_index(head, link)
    opening = common_end(head, link)
    closing = common_start(link.removesuffix(opening), tail)
    between = link.removesuffix(opening).removeprefix(closing)
    if "{name}" not in opening:
        return CallFormat(head, tail, style, between=None)
    return CallFormat(opening, closing, style, head.removesuffix(opening), between, tail.removeprefix(closing))


def requested_calls(prompt: str, tokens: Collection[str]) -> CallFormat | None:
    """`prompt` offers tools, and `tokens` are the model's control tokens."""
    example = (
        rf'({MARKER})(\s*\[?)\s*\{{\s*"name": .{{1,40}}?, "(arguments|parameters)": .{{1,60}}?\}}(\]?\s*)({MARKER})'
    )
    if shown := re.search(example, prompt):
        start, end, opening = shown[1] + shown[2], shown[4] + shown[5], NAMED_JSON.replace("arguments", shown[3])
        if "[" in shown[2]:
            return CallFormat(opening, "}", start=start, between=", ", end=end)
        return CallFormat(start + opening, "}" + end, between="\n")
    if told := re.search(rf"({MARKER}) followed by a JSON (?:list|array)", prompt):
        return CallFormat(NAMED_JSON, "}", start=f"{told[1]}[", between=", ", end="]")
    return next(
        (calls for signs, calls in CALLS_BY_SIGN.items() if any(s in prompt or s in tokens for s in signs)), None
    )


def with_other_starts(calls: CallFormat, source: str) -> CallFormat:
    """Where nothing marks a call, the model may have a marker that its template uses only for built-in tools."""
    if trigger_of(calls.start + calls.opening):
        return calls
    return replace(calls, other_starts=tuple(sorted(set(re.findall(r"<\|\w*_tag\|>", source)))))


def _literal_style(write: Writer) -> LiteralArguments | None:
    if not (found := LITERAL.search(write(BOTH))) or not found["comma"]:
        return None
    escapes = f"{VALUES[0]}\\\\" in write({KEYS[0]: f"{VALUES[0]}\\"})
    comma = ", " if "\n" in found["comma"] else found["comma"]
    brackets = found["open"] + found["close"]
    style = LiteralArguments(brackets, found["key_quote"], found["assign"], comma, found["quote"])
    return replace(style, escapes=escapes or style.is_json)


def _tagged_style(write: Writer) -> TaggedArguments | None:
    pattern = f"(.*?){KEYS[0]}(.*?){VALUES[0]}(.*?){KEYS[1]}.*?{VALUES[1]}(.*)"
    if not (found := re.fullmatch(pattern, write(BOTH), re.DOTALL)):
        return None
    head, value_start, link, tail = found.groups()
    link, tail = link.replace(KEYS[0], "{key}"), tail.replace(KEYS[1], "{key}")
    key_start = common_end(head, link)
    value_end = common_start(link.removesuffix(key_start), tail)
    if not (key_start + value_end).strip() or not value_end or not value_start.strip():
        return None
    starts = {"string": value_start}
    same_but_for_words = re.sub(r"\w+", r"\\w+", re.escape(value_start))
    for name, value in SAMPLES.items():
        written = re.match(same_but_for_words, write({KEYS[0]: value}).partition(KEYS[0])[2])
        starts[name] = written[0] if written else value_start
    wrapped = f"{KEYS[0]}{re.escape(value_start)}(.+){MARKUP}(.+?){re.escape(value_end)}"
    wrapper = (around[1], around[2]) if (around := re.search(wrapped, write({KEYS[0]: MARKUP}))) else None
    separator = link.removesuffix(key_start).removeprefix(value_end)
    return TaggedArguments(key_start, tuple(starts.items()), value_end, separator, wrapper)


def _with_index(head: str, link: str) -> tuple[str, str]:
    """A number in which the first call's opening and the second's differ counts the calls."""
    first, second = units(head), units(link)
    for at in range(-1, -min(len(first), len(second)) - 1, -1):
        if first[at] != second[at]:
            if not (first[at].isdigit() and second[at].isdigit()):
                break
            first[at] = second[at] = "{index}"
    return "".join(first), "".join(second)
