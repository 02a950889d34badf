"""A conversation as the page exports it (scripts/saving/format.js), which docs/page.md describes."""

from collections.abc import Iterable
from typing import Any

from triptych.home.database import Json
from triptych.home.messages import children_by_parent, chosen_path

FORMAT, VERSION = "triptych-conversation", 1


def document_of(summary: Json, turns: list[Json], tokens: Iterable[Json] = ()) -> Json:
    """With every version. Its files are still named as `stored:ID`."""
    children, path = children_by_parent(turns), chosen_path(summary, turns)
    last, chosen = path[-1] if path else {"id": "", "parent": ""}, summary.get("chosen", {})
    beside = [each for each in children[last["parent"]] if each is not last] if last.get("comparison") else []
    rivals = [each for each in beside if each.get("comparison") == last["comparison"]]
    shown, every = {turn["id"] for turn in (*path, *rivals)}, list(children[""])
    for turn in every:
        every += children[turn["id"]]
    others = [turn for turn in every if turn["id"] not in shown]
    system = (
        [{"message": {"role": "system", "content": summary["system"]}, "details": {}}] if summary.get("system") else []
    )
    places = {turn["id"]: at for at, turn in enumerate([*path, *others], len(system))}
    tokens_of = {each["id"]: each.get("tokens") for each in tokens}

    def entry(turn: Json) -> Json:
        more = _given(
            tokens=tokens_of.get(turn["id"]),
            created=turn["created"] if others else None,  # for the order of versions
            rivals=list(map(entry, rivals)) if turn is last and rivals else None,
        )
        return {"message": turn["message"], "details": turn.get("details", {}) | more}

    def version(turn: Json) -> Json:
        """Only what differs from the newest version being shown is marked."""
        parent, versions = turn["parent"], children[turn["parent"]]
        is_undone = chosen.get(parent) == ""
        wanted = (summary.get("undone", {}) if is_undone else chosen).get(parent)
        last_chosen = next((each for each in versions if each["id"] == wanted), versions[-1])
        is_chosen = turn is last_chosen and not any(each["id"] in shown for each in versions)
        marks = _given(
            chosen=(is_chosen and turn is not versions[-1]) or None,
            undone=(is_chosen and is_undone and parent != last["id"]) or None,
        )
        return _given(after=places.get(parent)) | entry(turn) | marks

    entries = [*system, *map(entry, path)]
    return _given(
        format=FORMAT,
        version=VERSION,
        title=summary.get("name") or summary.get("title") or None,
        messages=[each["message"] for each in entries],
        details=[each["details"] for each in entries],
        versions=list(map(version, others)) or None,
    )


def _given(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}
