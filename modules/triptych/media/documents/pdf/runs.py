"""Joins characters into runs: words on one line, with no wide gap among them. Here y grows downwards."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

from triptych.media.documents import markup

RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")
UNSPACED = re.compile("[\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]")
DIRECTIONS = {"L": "L", "R": "R", "AL": "R", "EN": "9", "AN": "9", "ET": "%", "CS": ",", "ES": ","}
# By those classes, what keeps its order in a line that runs the other way.
LEFT_TO_RIGHT = re.compile(r"(?:%*9+(?:,9+)*%*)?L(?:[^R]*[L9])?|%*9+(?:,9+)*%*")
OTHER_WAY = re.compile(r"R(?:[^L]*R)?")
MIRRORED = str.maketrans("()[]{}", ")(][}{")
LIGATURES = {frozenset("ل" + alef): "ل" + alef for alef in "اأإآ"}
# In ems.
WIDE_GAP, WORD_GAP = 1.0, 0.17


@dataclass(slots=True)
class Run:
    text: str
    left: float
    right: float
    base: float
    size: float
    before: str = ""  # what pdfium found between it and the one before: a space, a line feed or nothing
    is_guessed: bool = False  # its font does not say which character it is
    is_field: bool = False

    @property
    def middle(self) -> float:
        return (self.left + self.right) / 2

    def overlaps(self, other: "Run") -> bool:
        return min(self.right, other.right) - max(self.left, other.left) > 0.3 * min(self.size, other.size)

    def is_level_with(self, other: "Run") -> bool:
        return abs(self.base - other.base) < 0.6 * min(max(self.size, other.size), 1.5 * min(self.size, other.size))


class Rule(NamedTuple):
    """A line that is drawn across or down."""

    at: float
    start: float
    end: float


def joined(pieces: Sequence[Run], walls: Sequence[Rule]) -> list[Run]:
    """Of words or characters in the order in which they are drawn. No run crosses a wall."""
    runs = []
    for strip in _strips(pieces):
        is_mixed = any(RIGHT_TO_LEFT.match(piece.text) for piece in strip)
        base = strip[0].base
        crossing = [wall.at for wall in walls if wall.start < base - 1 < wall.end]
        for parts in _split(_as_seen(strip) if is_mixed else strip, crossing):
            main = max(parts, key=lambda part: len(part.text)) if len(parts) > 6 else max(parts, key=_size)
            left, right = min(part.left for part in parts), max(part.right for part in parts)
            text = _in_reading_order(parts) if is_mixed else _with_scripts(parts)
            runs.append(Run(text, left, right, main.base, main.size))
    return [run for run in runs if run.text.strip()]


def _size(run: Run) -> float:
    return run.size


def _strips(pieces: Sequence[Run]) -> Iterator[list[Run]]:
    strip: list[Run] = []
    for piece in pieces:
        if strip and not (piece.is_level_with(last := strip[-1]) or _goes_down(last, piece)):
            yield strip
            strip = []
        strip.append(piece)
    yield from filter(None, [strip])


def _goes_down(last: Run, piece: Run) -> bool:
    """As Chinese and Japanese may be written."""
    return not piece.before and abs(piece.left - last.left) < last.size and bool(UNSPACED.match(piece.text))


def _split(strip: list[Run], walls: list[float]) -> Iterator[list[Run]]:
    parts: list[Run] = []
    for piece in strip:
        if parts:
            last, em = parts[-1], max(parts[-1].size, piece.size)
            is_walled = any(last.right - 1 < wall < piece.left + 1 for wall in walls)
            if is_walled or piece.left - last.right > WIDE_GAP * em or piece.right < last.left - 2 * em:
                yield parts
                parts = []
        parts.append(piece)
    yield from filter(None, [parts])


def _with_scripts(parts: list[Run]) -> str:
    texts, last = [], parts[0]
    opens_with_a_mark = len(parts[0].text) < 4 and any(map(_is_small, parts[:1] * 3, parts[1:4]))
    anchor = max(parts[:4], key=_size) if opens_with_a_mark else parts[0]
    for piece in parts:
        text, lift = piece.text, (anchor.base - piece.base) / anchor.size
        is_apart = piece.before == " " or (bool(piece.before) and piece.left - last.right > WORD_GAP * piece.size)
        is_spaced = is_apart and piece is not last
        if lift > 0.2 and (_is_small(piece, anchor) or (lift > 0.3 and text.isdigit() and not is_spaced)):
            text = markup.raised(text)
        elif lift < -0.08 and _is_small(piece, anchor):
            text = markup.lowered(text)
        else:
            anchor = piece
        texts.append(" " + text if is_spaced else text)
        last = piece
    return "".join(texts)


def _is_small(piece: Run, beside: Run) -> bool:
    return 0.4 < piece.size / beside.size < 0.9


def _as_seen(strip: list[Run]) -> list[Run]:
    """From left to right, since pdfium's own order for Arabic and Hebrew is neither that nor the reader's."""
    glyphs: list[Run] = []
    has_gaps = any(piece.is_guessed for piece in strip)  # where one glyph names the whole word, the others name nothing
    for piece in strip:
        if has_gaps and not (piece.text.isascii() or RIGHT_TO_LEFT.match(piece.text)):
            continue
        is_same_glyph = glyphs and (piece.left, piece.right) == (glyphs[-1].left, glyphs[-1].right)
        if is_same_glyph and RIGHT_TO_LEFT.match(piece.text):  # it has turned a ligature's letters round too
            glyphs[-1].text = piece.text + glyphs[-1].text
        else:
            glyphs.append(replace(piece))
    letters = sorted((each for each in glyphs if not _is_accent(each)), key=lambda each: each.middle)
    for accent in filter(_is_accent, glyphs if letters else ()):
        min(letters, key=lambda letter: abs(letter.middle - accent.middle)).text += accent.text
    joins = {frozenset(map(id, pair)): not pair[1].before for pair in pairwise(glyphs)}
    spaced = {id(each) for each in glyphs if each.before}
    for last, letter in pairwise(letters):
        changes_script = sum(bool(RIGHT_TO_LEFT.match(each.text)) for each in (last, letter)) == 1
        is_parted = changes_script and last.text[0].isalpha() and letter.text[0].isalpha() and id(last) in spaced
        gap = (letter.left - last.right) / letter.size
        is_joined = joins.get(frozenset((id(last), id(letter))), False)
        letter.before = " " if is_parted or gap > (0.4 if is_joined else 0.12) else ""
    for letter in letters:
        letter.text = "الله" if letter.text == "هللا" else LIGATURES.get(frozenset(letter.text), letter.text)
    return letters


def _is_accent(piece: Run) -> bool:
    return all(map(unicodedata.combining, piece.text))


def _in_reading_order(parts: list[Run]) -> str:
    texts = [text for part in parts for text in (part.before, part.text) if text][bool(parts[0].before) :]
    classes = [unicodedata.bidirectional(text[0]) for text in texts]
    kinds = "".join(DIRECTIONS.get(each, "-") for each in classes)
    kinds = kinds.replace("%", "-") if "AL" in classes else kinds  # in Arabic, such a sign is no part of its number
    latin = sum(len(text) for text, kind in zip(texts, kinds, strict=True) if kind == "L")
    if latin > 2 * kinds.count("R") and kinds.strip("-,9%")[-1:] == "L":
        spans = [found.span() for found in OTHER_WAY.finditer(kinds)]
    else:
        spans = [(0, len(texts))]
    for start, end in spans if "R" in kinds else ():
        for found in LEFT_TO_RIGHT.finditer(kinds, start, end):
            texts[found.start() : found.end()] = reversed(texts[found.start() : found.end()])
        texts[start:end] = reversed(texts[start:end])
    return _with_brackets_paired("".join(texts))


def _with_brackets_paired(text: str) -> str:
    """Some files name a bracket by its shape, and some by its meaning."""
    return re.sub(r"(?<!\S)[)\]}]+(?=\w)|(?<=\w)[(\[{]+(?!\w)", lambda found: found[0].translate(MIRRORED), text)
