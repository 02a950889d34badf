"""Reading OpenAI's messages and a conversation's tree of turns, as the page's script does."""

from collections import defaultdict
from collections.abc import Iterable

from triptych.home.database import Json

LONGEST_OPENING = 80


def text_of(message: Json) -> str:
    content = message.get("content")
    if isinstance(content, str):
        return content
    return "\n".join(str(part.get("text") or "") for part in _parts(message) if part.get("type") == "text")


def file_names(message: Json) -> list[str]:
    files = (part.get("file") for part in _parts(message))
    return [str(file["filename"]) for file in files if isinstance(file, dict) and file.get("filename")]


def opening_of(message: Json) -> str:
    text = text_of(message).strip() or next(iter(file_names(message)), "")
    return " ".join(text[: 4 * LONGEST_OPENING].split())[:LONGEST_OPENING]


def title_of(summary: Json) -> str:
    return summary.get("name") or summary.get("title") or summary.get("opening") or "Untitled"


def children_by_parent(turns: Iterable[Json]) -> defaultdict[str, list[Json]]:
    """Turns with one parent are versions of each other. The oldest comes first."""
    children = defaultdict(list)
    for turn in sorted(turns, key=lambda turn: turn["created"]):
        children[turn["parent"]].append(turn)
    return children


def chosen_path(summary: Json, turns: Iterable[Json]) -> list[Json]:
    """The turns that are shown: at each fork the chosen version, or else the newest."""
    children, chosen = children_by_parent(turns), summary.get("chosen", {})
    path, parent = [], ""
    while (versions := children[parent]) and chosen.get(parent) != "":
        path.append(next((turn for turn in versions if turn["id"] == chosen.get(parent)), versions[-1]))
        parent = path[-1]["id"]
    return path


def _parts(message: Json) -> list[Json]:
    content = message.get("content")
    return [part for part in content if isinstance(part, dict)] if isinstance(content, list) else []
