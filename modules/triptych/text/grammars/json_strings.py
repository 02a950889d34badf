"""A grammar for a text, rewritten for that text as it stands in a JSON string, with its escapes."""

import json
import re
from graphlib import CycleError, TopologicalSorter

import regex

from triptych.types import Grammar

ESCAPED = {'"': r'\\"', "\\": r"\\\\", "\n": r"\\n", "\r": r"\\r", "\t": r"\\t"}  # as regexes
PLAIN = r'[^"\\\x00-\x1f]'
REGEX_PIECE = re.compile(
    r"(?P<syntax>\(\?[a-zA-Z-]*[:)]|\(\?P?<\w+>|\{\d*,?\d*\}|[()|*+?^$]|\\[AzbB])"
    r"|\[\^?\]?(?:\[:\w+:\]|\\.|[^\]\\])*\]|\\[pPxu]\{\w+\}|\\x\w\w|\\u\w{4}|\\[pP]\w|\\.|.",
    re.DOTALL,
)
STRING = r'"(?:\\.|[^"\\\n])*"'
LARK_PIECE = re.compile(
    rf"(?P<comment>(?://|#).*)|(?P<low>{STRING})\s*\.\.\s*(?P<high>{STRING})|(?P<string>{STRING})"
    r"|/(?P<regex>(?:\\.|[^/\\])+)/(?P<flags>[imslux]*)|%import\s+common(?P<imports>.*)"
    r"|(?P<unsupported>%(?:json|regex|lark)|~(?!\s*\d))"
)
NAME_OR_OTHER = re.compile(
    rf"{STRING}i?|/(?:\\.|[^/\\])+/[imslux]*|%import.*|(?P<alias>->\s*\w+)"
    r"|(?P<only_for_rules>%\w+|<|^[ \t]*\w+\[|::)"
    r"|^[ \t]*[?!]*(?P<defined>[\w-]+)(?:\.-?\d+)?[ \t]*:|(?P<used>[A-Za-z_][\w-]*)",
    re.MULTILINE,
)
COMMON = {  # those of Lark's common terminals that can hold such a character
    "LF": r"\n",
    "CR": r"\r",
    "NEWLINE": r"(\r?\n)+",
    "WS": r"[ \t\r\n]+",
    "WS_INLINE": r"[ \t]+",
    "ESCAPED_STRING": r'"([^"\\]|\\.)*"',
    "SH_COMMENT": r"#[^\n]*",
    "CPP_COMMENT": r"\/\/[^\n]*",
    "SQL_COMMENT": r"--[^\n]*",
    "C_COMMENT": r"\/\*([^*]|\*+[^*\/])*\*+\/",
}


def within_json(grammar: Grammar) -> Grammar:
    """Raises ValueError for one that cannot be rewritten."""
    if grammar.syntax == "gbnf":
        raise ValueError("it must be a regex or Lark")
    if grammar.syntax == "regex":
        return Grammar("regex", _regex(grammar.definition))
    return Grammar("lark", _as_one_terminal(LARK_PIECE.sub(_lark_piece, grammar.definition)))


def _as_one_terminal(lark: str) -> str:
    """If no rule is recursive. The lexer never backs up, so /.*/ would take the backslash of a newline after it."""
    pieces = list(NAME_OR_OTHER.finditer(lark))
    uses: dict[str, set[str]] = {}
    used: set[str] = set()
    for piece in pieces:
        if piece["defined"]:
            used = uses.setdefault(piece["defined"], set())
        elif piece["used"]:
            used.add(piece["used"])
    try:
        TopologicalSorter(uses).prepare()
    except CycleError:
        return lark
    if "start" not in uses or any(piece["only_for_rules"] for piece in pieces):
        return lark
    terminals = {name: f"FOR_RULE_{at}" for at, name in enumerate(uses) if name.lstrip("_")[:1].islower()}

    def renamed(piece: re.Match[str]) -> str:
        if name := piece["defined"]:
            return f"{terminals.get(name, name)}:"
        return "" if piece["alias"] else terminals.get(piece["used"], piece[0])

    return f"start: {terminals['start']}\n{NAME_OR_OTHER.sub(renamed, lark)}"


def _regex(pattern: str, flags: str = "") -> str:
    dotall = "s" in flags or re.search(r"\(\?[a-z]*s", pattern)

    def rewritten(piece: re.Match[str]) -> str:
        atom = piece[0]
        if piece["syntax"]:
            return atom
        try:
            probe = regex.compile(re.sub(r"\\[xu]\{(\w+)\}", _as_python, atom), regex.DOTALL if dotall else 0)
        except regex.error as error:
            raise ValueError(str(error)) from None
        escapes = [escape for character, escape in ESCAPED.items() if probe.fullmatch(character)]
        if atom == "." or re.match(r"\[|\\[dDsSwWpP]", atom):
            escapes.append(PLAIN if atom == "." else f"[{atom}&&{PLAIN}]")
        return f"(?:{'|'.join(escapes)})" if escapes else atom

    return REGEX_PIECE.sub(rewritten, pattern)


def _as_python(code: re.Match[str]) -> str:
    return f"\\U{code[1].zfill(8)}"


def _lark_piece(piece: re.Match[str]) -> str:
    if piece["unsupported"]:
        raise ValueError(f"{piece['unsupported']} cannot stand within a JSON string")
    if piece["low"]:
        low, high = (f"\\x{{{ord(_text(piece[end])):x}}}" for end in ("low", "high"))
        return f"/{_regex(f'[{low}-{high}]')}/"
    if piece["string"]:
        return json.dumps(json.dumps(_text(piece["string"]), ensure_ascii=False)[1:-1], ensure_ascii=False)
    if piece["regex"]:
        return f"/{_regex(piece['regex'], piece['flags'])}/{piece['flags']}"
    if piece["imports"]:
        names = re.findall(r"(\w+)(?:\s*->\s*(\w+))?", re.split("//|#", piece["imports"])[0])
        return "\n".join(
            f"{alias or name}: /{_regex(COMMON[name])}/"
            if name in COMMON
            else f"%import common.{name} -> {alias or name}"
            for name, alias in names
        )
    return ""


def _text(literal: str) -> str:
    return json.loads(re.sub(r"\\(?:x(\w\w)|.)", lambda code: f"\\u00{code[1]}" if code[1] else code[0], literal))
