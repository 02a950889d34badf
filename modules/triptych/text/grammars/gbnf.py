"""llama.cpp's GBNF as llguidance's Lark.

llguidance has a converter, but it makes lexemes of rules, and its lexer is greedy: under `root ::= word "ing"` a text
never ends. Here the whole grammar is one regular expression if it can be, and otherwise every character is a lexeme.
"""

import json
import re
from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter

SYMBOL = re.compile(
    r"""(?P<space>\s+|\#[^\r\n]*)
    | (?P<head>[\w-]+)[ \t]*::=
    | (?P<name>[\w-]+)
    | "(?P<text>(?:\\.|[^"\\])*)"
    | \[(?P<set>(?:\\.|[^]\\])*)\]
    | (?P<token>!?<[^<>\s]+>)
    | (?P<operator>[()|*+?]|\{\s*\d+\s*(?:,\s*\d*\s*)?\})
    | (?P<any>\.)
    | (?P<stray>.)""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
CHARACTER = re.compile(r"\\x[0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\U[0-9a-fA-F]{8}|\\.|.", re.DOTALL)
MEMBER = re.compile(f"({CHARACTER.pattern})(?:-({CHARACTER.pattern}))?", re.DOTALL)  # a character, or a range
ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}

Symbol = tuple[str, str]  # a group of SYMBOL, and its text


def as_lark(gbnf: str) -> str:
    """Raises ValueError, which names the fault."""
    rules = _rules(gbnf)
    uses = {name: {text for kind, text in symbols if kind == "name"} for name, symbols in rules.items()}
    if undefined := {"root"}.union(*uses.values()) - rules.keys():
        raise ValueError(f"the rule {min(undefined)[:60]!r} is not defined")
    regular = not _has_cycle(uses) and not any(kind == "token" for each in rules.values() for kind, _ in each)
    names = {name: f"{'R' if regular else 'r'}{number}" for number, name in enumerate(rules)}
    lines = [f"{names[name]}: {' '.join(_expansion(symbols, names, regular))}" for name, symbols in rules.items()]
    return "\n".join([f"start: {names['root']}", *lines])


def _rules(gbnf: str) -> dict[str, list[Symbol]]:
    rules: dict[str, list[Symbol]] = {}
    symbols, depth = None, 0
    for match in SYMBOL.finditer(gbnf):
        kind = match.lastgroup or ""
        depth += {"(": 1, ")": -1}.get(match[0], 0)
        if kind == "head" and not depth:
            symbols = rules[match[kind]] = []
        elif kind != "space":
            if symbols is None or kind in ("stray", "head") or depth < 0:
                line = gbnf.count("\n", 0, match.start()) + 1
                raise ValueError(f"{gbnf[match.start() :][:20]!r} is not expected on line {line}")
            symbols.append((kind, match[kind]))
    if depth:
        raise ValueError("a parenthesis is not closed")
    return rules


def _has_cycle(uses: Mapping[str, set[str]]) -> bool:
    try:
        TopologicalSorter(uses).prepare()
    except CycleError:
        return True
    return False


def _expansion(symbols: list[Symbol], names: Mapping[str, str], regular: bool) -> Iterator[str]:
    previous = "("
    for kind, text in symbols:
        if kind == "operator" and text in ("|", ")") and previous in ("(", "|"):
            yield '""'
        yield (previous := names[text] if kind == "name" else _in_lark(kind, text, regular))
    if previous in ("(", "|"):
        yield '""'


def _in_lark(kind: str, text: str, regular: bool) -> str:
    match kind:
        case "text":
            characters = [*map(_unescaped, CHARACTER.findall(text))]
            pieces = ["".join(characters)] if regular or not characters else characters
            return f"({' '.join(map(_literal, pieces))})"
        case "set":
            return f"/[{'^' * text.startswith('^')}{''.join(_members(text.removeprefix('^')))}]/"
        case "token" if text.startswith("!"):
            if not text.startswith("!<["):
                raise ValueError(f"a negated token needs its id, as in !<[7]>, not {text[:60]}")
            return f"<[^{text[3:]}"
        case "any":
            return "/(?s:.)/"
    return "".join(text.split())


def _members(text: str) -> Iterator[str]:
    """By number, since more characters have a meaning in a regex's class than in GBNF's."""
    for ends in MEMBER.findall(text):
        yield "-".join(f"\\x{{{ord(_unescaped(end)):x}}}" for end in ends if end)


def _unescaped(written: str) -> str:
    if len(written) > 2:
        if (code := int(written[2:], 16)) > 0x10FFFF or 0xD800 <= code < 0xE000:
            raise ValueError(f"{written} is not a character")
        return chr(code)
    if len(written) == 2 and written[1].isalnum() and written[1] not in ESCAPES:
        raise ValueError(f"{written} is not an escape that GBNF has")
    return ESCAPES.get(written[1:], written[-1])


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f")
