"""`triptych models`."""

from collections.abc import Iterator
from typing import Any

from triptych.cli.options import Reach
from triptych.cli.screen import note
from triptych.errors import TriptychError
from triptych.models.downloaded import downloads, in_units
from triptych.rendering.terminal import printable
from triptych.running import running_servers


def models(*, reach: Reach | None = None) -> None:
    """List the models in this machine's cache, and which of your running servers has each loaded.

    One of the kind - has no weights here yet, or none that are served under its name.
    """
    reach = reach or Reach()
    rows = {} if reach.url else {each.name: [each.kind or "-", in_units(each.nbytes), ""] for each in downloads()}
    for url, listed in _listings(reach):
        for model in listed["data"]:
            row = rows.setdefault(model["id"], [model["kind"], in_units(model.get("size") or 0), ""])
            row[2] += f"{url} " if model["state"] == "ready" else ""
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
