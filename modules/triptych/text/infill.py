"""Prompts that ask a model for the text between a prefix and a suffix, by the control tokens in its vocabulary."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from triptych.text.vocabulary import Vocabulary

PREFIX, SUFFIX = "the prefix", "the suffix"
# Each is the order of a prompt: texts, and tokens by the words in them, whatever stands around and between those.
LAYOUTS = (
    ("fim prefix", PREFIX, "fim suffix", SUFFIX, "fim middle"),
    ("code prefix", PREFIX, "code suffix", SUFFIX, "code middle"),
    ("fim begin", PREFIX, "fim hole", SUFFIX, "fim end"),
    ("pre", PREFIX, "suf", SUFFIX, "mid"),
    ("suffix", SUFFIX, "prefix", PREFIX),
)
# A filling ends as a file does, and not with the token that ends a chat's turn.
ENDINGS = re.compile(r"fim \w+|eot|end ?of ?text|file ?sep\w*|repo ?name")


def has_infill(added_tokens: Iterable[str]) -> bool:
    return _layout(_by_words(added_tokens)) is not None


@dataclass(frozen=True)
class Infill:
    vocabulary: Vocabulary
    layout: tuple[int | str, ...]
    end_tokens: tuple[int, ...]

    @classmethod
    def of(cls, vocabulary: Vocabulary) -> Infill | None:
        tokens = _by_words(text for text, token in vocabulary.added.items() if token < vocabulary.size)
        if not (layout := _layout(tokens)):
            return None
        ids = {words: vocabulary.added[text] for words, text in tokens.items()}
        ends = tuple(token for words, token in ids.items() if words in layout or ENDINGS.fullmatch(words))
        return cls(vocabulary, tuple(ids.get(part, part) for part in layout), ends)

    def prompt(self, prefix: str | Sequence[int], suffix: str) -> tuple[int, ...]:
        texts = {PREFIX: self._as_text(prefix) if isinstance(prefix, str) else prefix, SUFFIX: self._as_text(suffix)}
        start = self.vocabulary.tokenizer.bos_token_id
        opening = [start] if start in self.vocabulary.encode("", framed=True) else []
        return (*opening, *(t for part in self.layout for t in (texts[part] if isinstance(part, str) else [part])))

    def _as_text(self, text: str) -> list[int]:
        """A file may mention these tokens. One that is not marked special is only kept out by a cut inside it."""
        vocabulary = self.vocabulary
        vocabulary.check_size(len(text))
        unmarked = [
            re.escape(marker)
            for marker, token in vocabulary.added.items()
            if token in self.end_tokens and token not in vocabulary.special
        ]
        cuts = [match.start() + 1 for match in re.finditer("|".join(unmarked), text)] if unmarked else []
        pieces = (text[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True))
        return [token for piece in pieces for token in vocabulary.encode_plainly(piece)]


def _by_words(added_tokens: Iterable[str]) -> dict[str, str]:
    """`<pre>` is HTML, which some vocabularies have, so a lone word counts only in capitals."""
    tokens = {" ".join(re.findall("[a-z0-9]+", text.lower())): text for text in added_tokens if "/" not in text}
    return {
        words: text
        for words, text in tokens.items()
        if not text.isalnum() and (" " in words or text.isupper() or ENDINGS.fullmatch(words))
    }


def _layout(tokens: dict[str, str]) -> tuple[str, ...] | None:
    return next((each for each in LAYOUTS if set(each) - {PREFIX, SUFFIX} <= tokens.keys()), None)
