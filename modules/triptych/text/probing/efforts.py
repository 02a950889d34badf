"""The arguments by which a template turns reasoning on and off, and sets how much of it there is."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from triptych.text.probing.samples import ASKED, TemplateProbe

LADDER = ("minimal", "low", "medium", "high", "xhigh", "max")
USUAL_LEVELS = ("low", "medium", "high")  # of a template that writes whatever word it is given
WORDS_FOR_OFF = ("none", "no_think", "off")
THINKING = "(?:think|thinking|reasoning)"
# Patterns for a switch's name, with the values for on and off that it may take. None leaves it unset.
SWITCHES: dict[str, tuple[tuple[Any, Any], ...]] = {
    f"(?:enable_|use_)?{THINKING}(?:_enabled)?": ((True, False),),
    f"(?:disable|skip|no)_{THINKING}": ((False, True),),
    f"{THINKING}_(?:mode|option)": (
        ("enabled", "disabled"),
        ("thinking", "chat"),
        ("think", "no_think"),
        ("on", "off"),
    ),
    f"{THINKING}_budget": ((None, 0),),
}


@dataclass(frozen=True)
class Efforts:
    on: Mapping[str, Any]
    off: Mapping[str, Any]  # empty if reasoning cannot be turned off
    levels: Mapping[str, Mapping[str, Any]]

    def arguments(self, effort: str) -> dict[str, Any]:
        """For the nearest that the template has; of two as near, the greater."""
        if effort == "none" and self.off:
            return dict(self.off)
        wanted = LADDER.index(effort) if effort in LADDER else 0
        nearest = min(self.levels, key=lambda level: abs(LADDER.index(level) - wanted - 0.1), default="")
        return {**self.on, **self.levels.get(nearest, {})}


def find_efforts(probe: TemplateProbe) -> Efforts:
    def prompt(arguments: Mapping[str, Any]) -> str:
        return probe.chat(ASKED, prompt=True, **arguments)

    on: dict[str, Any] = {}
    off: dict[str, Any] = {}
    for pattern, pairs in SWITCHES.items():
        for name, (yes, no) in ((name, pair) for name in probe.names(pattern) for pair in pairs):
            turned_on = {} if yes is None else {name: yes}
            texts = {prompt(turned_on), prompt({name: no})}
            if len(texts) == 2 and all(texts) and name not in off:
                on, off = on | turned_on, off | {name: no}

    levels: dict[str, dict[str, Any]] = {}
    for name in probe.names(f"{THINKING}_(?:effort|strength|level)"):
        named = [word for word in (*LADDER, *WORDS_FOR_OFF) if re.search(f"[\"']{word}[\"']", probe.source)]
        unset, unknown = prompt(on), prompt(on | {name: "zqlevel"})
        texts_of = {word: text for word in named if (text := prompt(on | {name: word})) and text != unknown}
        if words := [word for word in WORDS_FOR_OFF if word in texts_of]:
            off[name] = words[0]
        known = {*texts_of, *(USUAL_LEVELS if "zqlevel" in unknown else ())}
        found = {word: {name: word} for word in LADDER if word in known}
        if found and unknown and "zqlevel" not in unknown:  # it singles some out, and treats the rest alike
            found.setdefault("medium", {name: "medium"} if unset != unknown else {})
        levels = levels or found
    return Efforts(on, off, levels)
