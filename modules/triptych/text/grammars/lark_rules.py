"""The rules of one grammar in llguidance's dialect of Lark, where a control token cannot be spelled as text."""

import json
import re
from collections.abc import Callable

from triptych.errors import InvalidRequestError
from triptych.text.formats.reply_format import ReplyFormat
from triptych.text.vocabulary import Vocabulary

ANY_TEXT = "/(?s:.*)/"
SLOT_RULES = {"{id}": "/[A-Za-z0-9_]{1,32}/", "{index}": "/[0-9]{1,3}/"}
MOST_CHARACTERS = 4_000_000


class LarkRules:
    def __init__(self, vocabulary: Vocabulary, reply_format: ReplyFormat) -> None:
        tokens = vocabulary.for_grammars()
        ids = {marker: vocabulary.added[marker] for marker in vocabulary.added_in(reply_format.markup)}
        self._control = {marker: f"<[{each}]>" for marker, each in ids.items() if tokens.is_special_token(each)}
        self._markers = "|".join(map(re.escape, sorted(self._control, key=len, reverse=True))) or "(?!)"
        self._names: dict[str, str] = {}
        self._room = MOST_CHARACTERS
        self.lines: list[str] = []

    def rule(self, expansion: str, attributes: str = "", kind: str = "rule") -> str:
        return self.named(attributes + expansion, lambda: expansion, attributes, kind)

    def terminal(self, expansion: str) -> str:
        return self.rule(expansion, kind="TEXT")

    def named(self, key: str, expand: Callable[[], str], attributes: str = "", kind: str = "rule") -> str:
        """One rule for each `key`, which `expand` may refer to in turn."""
        if (name := self._names.get(kind + key)) is None:
            name = self._names[kind + key] = f"{kind}_{len(self._names)}"
            expansion = expand()
            self.spend(len(expansion))
            self.lines.append(f"{name}{attributes}: {expansion}")
        return name

    def spend(self, characters: int) -> None:
        self._room -= characters
        if self._room < 0:
            raise InvalidRequestError("The tools' schemas are too intricate to be enforced.", param="tools")

    def literal(self, markup: str) -> str:
        """For a format's own text, with its control tokens and its slots."""
        special = self._control | SLOT_RULES
        pieces = re.split(rf"({self._markers}|\{{id\}}|\{{index\}})", markup)
        return " ".join(special.get(piece) or quoted(piece) for piece in pieces if piece)

    def until(self, marker: str) -> str:
        """Any text, and the marker. A model that spells a control token out has written it too, as the parser sees."""
        text, rest = self._parted(marker)
        spelled = self.rule(f"{ANY_TEXT} {quoted(marker)}", "[lazy]")
        if not rest:
            return spelled
        return self.rule(f"{self.terminal(f'{ANY_TEXT} {quoted(text)}')} {self.literal(rest)} | {spelled}")

    def enclosed(self, body: str, end: str, never: str) -> str:
        """Text that fits the terminal `body` and does not hold the terminal `never`, then `end`."""
        text, rest = self._parted(end)
        inner = self.terminal(f"({body}) & ~({ANY_TEXT} {never} {ANY_TEXT})")
        return f"{self.terminal(f'{inner} {quoted(text)}')} {self.literal(rest)}"  # the lexer never backs up

    def _parted(self, markup: str) -> tuple[str, str]:
        """At its first control token."""
        text = re.split(self._markers, markup, maxsplit=1)[0]
        return text, markup[len(text) :]


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f") if text else ""
