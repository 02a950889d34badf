"""`triptych rm`."""

import re
import sys
from difflib import get_close_matches
from typing import Annotated

from cyclopts import Parameter

from triptych.cli.models_command import loaded_by_servers
from triptych.cli.screen import note
from triptych.errors import InvalidRequestError
from triptych.models.downloaded import Download, downloads, in_units
from triptych.models.names import plain_name
from triptych.rendering.terminal import printable


def rm(
    *names: str,
    model: Annotated[str | None, Parameter(show=False)] = None,
    yes: Annotated[bool, Parameter(alias="-y")] = False,
) -> int:
    """Delete models from the Hugging Face cache, which other programs share, with their quantized copies.

    Args:
        names: As `triptych models` lists them.
        yes: Do not ask first.
    """
    if not (names := (*names, *filter(None, [model]))):
        raise InvalidRequestError("Name at least one model.")
    present, kept = list(downloads()), False
    chosen = dict.fromkeys([_named(name, present) for name in names])
    loaded = [
        (url, name)
        for url, listed in loaded_by_servers()
        for name in (*listed.get("sources", ()), *(model["id"] for model in listed["data"]))
    ]
    for download in chosen:
        size = in_units(download.nbytes)
        for url in dict.fromkeys(url for url, name in loaded if _is_named(download, name)):
            note(
                f"{download.name} is in use by the server at {url}. That goes on answering with it, and once it has "
                "unloaded it, downloads it again for the next request."
            )
        if not yes:
            print(
                f"Delete {printable(download.name)} ({size}) from this machine? [y/N] ",
                end="",
                file=sys.stderr,
                flush=True,
            )
        if yes or (sys.stdin and sys.stdin.readline().strip().lower() in ("y", "yes")):
            download.delete()
            note(f"Deleted {download.name}, which frees {size}.")
        else:
            note(f"Kept {download.name}.")
            kept = True
    return int(kept)


def _is_named(download: Download, name: str) -> bool:
    """A server may have it at a revision."""
    return download.name.lower() == re.sub(r"@[^:]*", "", plain_name(name)).lower()


def _named(name: str, present: list[Download]) -> Download:
    plain = plain_name(name)
    alike = sorted(
        (each for each in present if each.name.lower() == plain.lower()), key=lambda each: each.name != plain
    )
    if not alike:
        meant = get_close_matches(name, [each.name for each in present], 1, 0.5)
        hint = f"Did you mean {meant[0]}?" if meant else "`triptych models` lists those that are."
        raise InvalidRequestError(f"{name} is not downloaded. {hint}")
    return alike[0]
