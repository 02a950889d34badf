"""`triptych models`."""

from triptych.cli.options import Reach
from triptych.cli.screen import note
from triptych.errors import TriptychError
from triptych.models.downloaded import downloads
from triptych.rendering.terminal import printable
from triptych.running import running_servers


def models(*, reach: Reach | None = None) -> None:
    """List the models in this machine's cache, and which of your running servers has each loaded.

    One of the kind - has no weights here yet, or none that are served under its name.
    """
    reach = reach or Reach()
    rows = {} if reach.url else {each.name: [each.kind or "-", in_units(each.nbytes), ""] for each in downloads()}
    for url in [reach.url] if reach.url else running_servers():
        from triptych.cli.served import Served

        try:
            listed = Served(url, reach.api_key).models(loaded_only=not reach.url)
        except TriptychError as error:
            if reach.url:
                raise
            note(f"{url} was not asked what it has loaded. {error}")
            continue
        for model in listed:
            row = rows.setdefault(model["id"], [model["kind"], in_units(model.get("size") or 0), ""])
            row[2] += f"{url} " if model["state"] == "ready" else ""
    table = [["NAME", "KIND", "SIZE", "LOADED AT"], *([name, *row] for name, row in rows.items())]
    width = max(len(row[0]) for row in table)
    for name, kind, size, loaded in table:
        print(printable(f"{name:{width}}  {kind:13}  {size:>8}  {loaded}".rstrip()))


def in_units(nbytes: int) -> str:
    return f"{nbytes / 1e9:.1f} GB" if nbytes >= 1e9 else f"{max(1, nbytes / 1e6):.0f} MB" if nbytes else "-"
