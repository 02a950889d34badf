"""Text as a person would read it aloud. A phonemizer skips some signs, and reads others by their names."""

import re
import unicodedata
from collections.abc import Callable

import emoji

from triptych.speech.sentences import POWER

NUMBER = r"\d(?:[\d,]*\d)?(?:\.\d+)?"
CURRENCIES = {
    "$": ("dollar", "cent", "cents"),
    "\u20ac": ("euro", "cent", "cents"),
    "\u00a3": ("pound", "penny", "pence"),
    "\u20b9": ("rupee", "paisa", "paise"),
}
SIGNS = "".join(CURRENCIES)
SCALES = {"k": "thousand", "K": "thousand", "M": "million", "B": "billion", "bn": "billion"}
UNITS = {
    **{"km/h": "kilometre per hour", "mph": "mile per hour", "km": "kilometre", "cm": "centimetre", "mm": "millimetre"},
    **{"kg": "kilogram", "mg": "milligram", "ml": "millilitre", "lb": "pound", "lbs": "pound", "oz": "ounce"},
    **{"ms": "millisecond", "kB": "kilobyte", "KB": "kilobyte", "MB": "megabyte", "GB": "gigabyte", "TB": "terabyte"},
    **{"\u00b0C": "degree Celsius", "\u00b0F": "degree Fahrenheit"},
}
COMPARISONS = {">=": "greater than or equal to", "<=": "less than or equal to", ">": "greater than", "<": "less than"}
RAISED = "\u207b\u2070\u00b9\u00b2\u00b3\u2074\u2075\u2076\u2077\u2078\u2079"
Rule = tuple[str, str | Callable[[re.Match[str]], str]]


def _counted(number: str, noun: str) -> str:
    first, space, rest = noun.partition(" ")
    return f"{number} {first}{'s' * (number != '1')}{space}{rest}"


def _money(found: re.Match[str]) -> str:
    sign, amount, scale = found.groups()
    (unit, part, parts), (whole, _, fraction) = CURRENCIES[sign], amount.partition(".")
    if scale:
        return f" {amount} {SCALES.get(scale, scale.strip())} {unit}s"
    if len(fraction) != 2:
        return f" {_counted(amount, unit)} "
    small = f"{int(fraction)} {part if int(fraction) == 1 else parts}"
    if not int(fraction):
        return f" {_counted(whole, unit)} "
    return f" {small} " if whole == "0" else f" {_counted(whole, unit)} and {small} "


def _year(found: re.Match[str]) -> str:
    century, rest = found.groups()
    return f"{century} {'hundred' if rest == '00' else f'oh {rest[1]}' if rest[0] == '0' else rest}"


def _spelt(found: re.Match[str]) -> str:
    return ", ".join(" ".join(group) for group in re.findall(r"\d+", found[0]))


IN_ANY_LANGUAGE: list[Rule] = [
    (r"https?://(?:www\.)?", ""),
    (r"<(/?[^\W\d][^<>]{0,30}(?<! ))>", r" \1 "),  # the name of a key, or a blank to fill in
    (r"\s*(?:-+|=+)>\s*|\s*\|\s*|\s-{2,3}\s", ", "),
    (POWER.pattern, "^"),
    (r"(?<=\d) ?\* ?(?=\d)|(?<=\w) \* (?=\w)", " \u00d7 "),
    ("!=", " \u2260 "),
    (r"\.{2,}|(?<=\w)([!?])(?=\w)", lambda found: f"{found[1] or ','} "),
]
IN_ENGLISH: list[Rule] = [
    (r"\\frac\{([^{}]*)\}\{([^{}]*)\}", r"\1 over \2"),
    (r"(?<![\w.-])\(?\d{3}\)?[- ]\d{3}-\d{4}(?![\w-])|(?<![.\d])\d{13,}", _spelt),
    (r"(?<![\w.-])\d{3}-0\d{3}(?![\w-])", _spelt),
    # With no area code, it may as well be a range.
    (
        r"(?i)\b(?:call|(?:tele)?phone|tel|dial|ring|fax|text|number)\b(?:\D{1,16}\d{3}-\d{4}(?<!00)(?![\w-]))+",
        lambda found: re.sub(r"\d{3}-\d{4}", _spelt, found[0]),
    ),
    (r"(?<![\d-])(\d+) ?- ?(?=[\d.]+ ?= ?-?\d)", r"\1 minus "),
    (rf"([{SIGNS}])({NUMBER}(?:{'|'.join(SCALES)}))[-\u2013][{SIGNS}]?(?=\d)", r"\1\2 to \1"),
    (r"(?<![\d-])(\d+) ?\u2013 ?(?=[$\d])|(?<![\d-])(\d+)-(?=\$?\d+(?![\d-]))", r"\1\2 to "),
    (rf"([{SIGNS}])({NUMBER})( (?:thousand|[mb]illion|trillion)\b|(?:{'|'.join(SCALES)})\b)?", _money),
    (rf"({NUMBER}) ?({'|'.join(UNITS)})\b", lambda found: _counted(found[1], UNITS[found[2]])),
    (  # "of 2048 tokens" is a count
        r"\b((?i:in|since|from|until|by|year|(?:of|to)(?! \d+ [a-z]{2,}[^\Wsiua]s\b)) )"
        r"(?:1[1-9]\d\d|20[1-9]\d)\b(?![.,]\d)",
        lambda found: found[1] + re.sub(r"(\d\d)(\d\d)", _year, found[0][-4:]),
    ),
    (r"(?<![\d.,])(19)(\d\d)(?!\d|[.,]\d)", _year),
    (
        r"\b(\d{1,2}):(00|0\d)\b(?!:)",
        lambda found: f"{found[1]} " + ("o'clock" if found[2] == "00" else f"oh {found[2][1]}"),
    ),
    (r"\b([A-G])#(?!\w)", r"\1 sharp"),
    (r"#(?=\d)|\bNo\. (?=\d)", " number "),
    (r"(?<=[\w)]) ?\^ ?\{?([23])(?!\.?\d)\}?", lambda found: " squared " if found[1] == "2" else " cubed "),
    (r"(?<=[\w)]) ?\^ ?(?=[\w({\u2212-])", " to the power of "),
    (r"(?<![<>])([<>]=?)(?![<>])(?= ?[\w$(-])", lambda found: f" {COMPARISONS[found[1]]} "),
    (r"(?<!~)~ ?(?=\d)", " about "),
    (r"(?<![\w.])\.(?=\d)", " point "),
    (r"(?<=[a-z] )A\b(?![-'\u2019.]\w)", "A-"),  # the letter, which the phonemizer takes for the article
]
SILENT = re.compile(r"[*_`#~\\\[\]{}]|[<>^](?! ?\d)|(?<!\d)(?<!\d )[<>^]|\$\$|([-=+])\1{2,}")
_RULES = {
    english: [(re.compile(pattern), words) for pattern, words in IN_ANY_LANGUAGE + IN_ENGLISH * english]
    for english in (False, True)
}


def as_said(text: str, language: str) -> str:
    """Every word and number is kept. Emoji, and signs that only decorate, are not."""
    text = re.sub(
        f"[{RAISED}]+", r"^\g<0>", emoji.replace_emoji(text, lambda sign, _: sign[0] if sign[0].isdigit() else " ")
    )
    # Bold, wide and circled letters would be read as their code points. A fraction is read better as it is.
    text = "".join(map(_plain, text))
    for pattern, words in _RULES[language.lower().startswith("en")]:
        text = pattern.sub(words, text)
    text = " ".join(SILENT.sub(" ", text).split()).lstrip(", ")
    return text if any(character.isalnum() for character in text) else ""


def _plain(character: str) -> str:
    if unicodedata.category(character) in ("Cc", "Cs"):
        return " "
    is_styled = unicodedata.decomposition(character).startswith(("<font", "<wide", "<circle", "<su", "<noBreak"))
    return (
        unicodedata.normalize("NFKC", character) if is_styled and character not in "\u2122\u00aa\u00ba" else character
    )
