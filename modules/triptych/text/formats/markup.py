"""A format's text in units, so that no comparison cuts a marker in two, and as patterns that forgive spacing."""

import re
from collections.abc import Sequence
from itertools import takewhile

MARKER = r"<[^<>\s]+>|\[/?[A-Z_]{3,}\]"
UNIT = re.compile(rf"{MARKER}|\{{(?:name|id|index|key)\}}|\w+|.", re.DOTALL)
SPACE = r"\s{0,64}"  # bounded, as every pattern is: text is held back, and read again, while it may still match
SLOTS = {"{name}": r"(?P<name>[\w.:-]{1,128})", "{id}": r"[\w.:-]{1,128}", "{index}": r"\d{1,9}"}


def units(text: str) -> list[str]:
    return UNIT.findall(text)


def is_marker(unit: str) -> bool:
    return bool(re.fullmatch(MARKER, unit))


def common_start(*texts: str) -> str:
    return "".join(_agreed([units(text) for text in texts]))


def common_end(*texts: str) -> str:
    return "".join(_agreed([units(text)[::-1] for text in texts])[::-1])


def _agreed(rows: Sequence[list[str]]) -> list[str]:
    return [column[0] for column in takewhile(lambda column: len(set(column)) == 1, zip(*rows, strict=False))]


def loose(text: str) -> str:
    """A pattern for `text` with any spacing between its units, and none around them."""
    solid = [unit for unit in units(text) if not unit.isspace()]
    patterns = [re.sub(r"\\{(name|id|index)\\}", lambda slot: SLOTS[f"{{{slot[1]}}}"], re.escape(u)) for u in solid]
    for at in range(len(solid) - 2, 0, -1):
        if solid[at : at + 1] == ["{id}"] and solid[at - 2 : at - 1] == ["{name}"] and is_marker(solid[at - 1]):
            patterns[at - 1 : at + 1] = [f"(?:{patterns[at - 1]}{patterns[at]})?"]  # models leave out their ids
    return SPACE.join(patterns)


def trigger_of(opening: str) -> str:
    """The start of a first call that commits a reply to it. Empty where only its place, first in the reply, does."""
    lead = re.split(r"\{(?:name|id|index)\}", opening)[0].strip()
    if not re.search(r"[^\W\d]", re.sub(r'"\w*"', "", lead)):
        return ""
    first = units(opening.strip())[0]
    return first if is_marker(first) and "{" not in first else lead
