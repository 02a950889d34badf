"""MathML on one line, as people type formulas."""

import re
from typing import Any

FORMS = {
    "mfrac": "{}/{}",
    "msup": "{}^{}",
    "msub": "{}_{}",
    "msubsup": "{}_{}^{}",
    "mover": "{}^{}",
    "munder": "{}_{}",
    "munderover": "{}_{}^{}",
    "mroot": "{}^(1/{})",
}


def as_formula(math: Any) -> str:
    if tex := math.find(re.compile("annotation$"), encoding="application/x-tex"):
        return f"${tex.get_text().strip()}$"
    text = " ".join(_written(math).split())
    follows_a_number = str(math.previous_sibling or "")[-1:].isdigit()
    return " " * follows_a_number + text


def _written(tag: Any) -> str:
    name, children = tag.name.rpartition(":")[2], tag.find_all(recursive=False)
    if name.startswith("annotation") or name == "mphantom":
        return ""
    if not children:
        text = tag.get_text().strip()
        return f" {text} " if name == "mtext" or (name == "mi" and len(text) > 1) else text
    parts = [_written(child) for child in children]
    if name in FORMS and len(parts) == FORMS[name].count("{}"):
        return f" {FORMS[name].format(*map(_as_one_term, parts))} "
    if name == "msqrt":
        return f"sqrt({''.join(parts).strip()})"
    if name == "mfenced":
        return tag.get("open", "(") + ", ".join(parts) + tag.get("close", ")")
    return {"mtable": "; ", "mtr": ", "}.get(name, "").join(parts)


def _as_one_term(text: str) -> str:
    return text.strip() if re.fullmatch(r"\s*(.|[\d.]+|[^\W\d]+|\([^()]*\))\s*", text) else f"({text.strip()})"
