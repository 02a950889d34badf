"""`triptych models`."""

from collections.abc import Iterator
from typing import Any

from triptych.cli.options import Reach
from triptych.cli.screen import note
from triptych.errors import TriptychError
from triptych.home.database import HomeError
from triptych.home.presets import SavedPresets
from triptych.models.downloaded import downloads, in_units
from triptych.rendering.terminal import printable
from triptych.running import running_servers


def models(*, reach: Reach | None = None) -> None:
    """List your presets, the models in this machine's cache, and which of your running servers has each loaded.

    One of the kind - has no weights here yet, or none that are served under its name. A preset has its model
    in brackets.
    """
    reach = reach or Reach()
    rows = {} if reach.url else {each.name: [each.kind or "-", in_units(each.nbytes), ""] for each in downloads()}
    try:
        presets = SavedPresets(reach.folder).all()
    except HomeError as error:
        presets = []
        note(f"The presets are not listed. {error}")
    bases = {preset.name: preset.model for preset in presets}
    rows |= {name: ["preset", "-", ""] for name in bases}
    for url, listed in _listings(reach):
        for model in listed["data"]:
            if preset := model.get("preset"):
                bases.setdefault(model["id"], preset["model"])
            kind, size = ("preset", 0) if preset else (model["kind"], model.get("size") or 0)
            row = rows.setdefault(model["id"], [kind, in_units(size), ""])
            row[2] += f"{url} " if model["state"] == "ready" else ""
    for name, base in bases.items():
        rows[name][2] = f"{rows[name][2] or rows.get(base, [''] * 3)[2]}({base})"
    table = [["NAME", "KIND", "SIZE", "LOADED AT"], *([name, *row] for name, row in rows.items())]
    width = max(len(row[0]) for row in table)
    for name, kind, size, loaded in table:
        print(printable(f"{name:{width}}  {kind:13}  {size:>8}  {loaded}".rstrip()))


def _listings(reach: Reach) -> Iterator[tuple[str, dict[str, Any]]]:
    if not reach.url:
        return loaded_by_servers(reach.api_key)
    from triptych.cli.served import Served

    return iter([(reach.url, Served(reach.url, reach.api_key).models(loaded_only=False))])


def loaded_by_servers(key: str | None = None) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each server that this user has running, with its listing of the models that it has loaded."""
    for url in running_servers():
        from triptych.cli.served import Served

        try:
            yield url, Served(url, key).models(loaded_only=True)
        except TriptychError as error:
            note(f"{url} was not asked what it has loaded. {error}")
