"""`triptych rm`."""

import re
from contextlib import suppress
from difflib import get_close_matches
from typing import Annotated

from cyclopts import Parameter

from triptych.cli.models_command import loaded_by_servers
from triptych.cli.options import Home, home_folder
from triptych.cli.screen import agreed, note
from triptych.errors import InvalidRequestError
from triptych.home.database import HomeError
from triptych.home.presets import Preset, SavedPresets
from triptych.models.downloaded import Download, downloads, in_units
from triptych.models.names import plain_name


def rm(
    *names: str,
    model: Annotated[str | None, Parameter(show=False)] = None,
    yes: Annotated[bool, Parameter(alias="-y")] = False,
    home: Home = None,
) -> int:
    """Delete presets, or models from the Hugging Face cache, which other programs share, with their quantized copies.

    Args:
        names: As `triptych models` lists them.
        yes: Do not ask first.
    """
    if not (names := (*names, *filter(None, [model]))):
        raise InvalidRequestError("Name at least one model.")
    present, kept = list(downloads()), False
    saved = SavedPresets(home_folder(home))
    known = [preset.name for preset in _saved_in(saved)]
    chosen = dict.fromkeys([_named(name, present, known) for name in names if name not in known])
    for name in dict.fromkeys(filter(known.__contains__, names)):
        if yes or agreed(f"Delete the preset {name}?"):
            saved.remove(name)
            note(f"Deleted the preset {name}. Its model stays.")
        else:
            note(f"Kept {name}.")
            kept = True
    loaded = [
        (url, name)
        for url, listed in (loaded_by_servers() if chosen else ())
        for name in (*listed.get("sources", ()), *(model["id"] for model in listed["data"]))
    ]
    for download in chosen:
        size = in_units(download.nbytes)
        for url in dict.fromkeys(url for url, name in loaded if _is_named(download, name)):
            note(
                f"{download.name} is in use by the server at {url}. That goes on answering with it, and once it has "
                "unloaded it, downloads it again for the next request."
            )
        if users := [each.name for each in _saved_in(saved) if _is_named(download, each.model)]:
            note(f"{download.name} is the model of the preset {', '.join(users)}, which downloads it again when used.")
        if yes or agreed(f"Delete {download.name} ({size}) from this machine?"):
            download.delete()
            note(f"Deleted {download.name}, which frees {size}.")
        else:
            note(f"Kept {download.name}.")
            kept = True
    return int(kept)


def _saved_in(saved: SavedPresets) -> list[Preset]:
    """A full disk, which `rm` is there to mend, may well have made the home folder unusable."""
    with suppress(HomeError):
        return saved.all()
    return []


def _is_named(download: Download, name: str) -> bool:
    """A server may have it at a revision."""
    return download.name.lower() == re.sub(r"@[^:]*", "", plain_name(name)).lower()


def _named(name: str, present: list[Download], presets: list[str]) -> Download:
    plain = plain_name(name)
    alike = sorted(
        (each for each in present if each.name.lower() == plain.lower()), key=lambda each: each.name != plain
    )
    if not alike:
        meant = get_close_matches(name, [*presets, *(each.name for each in present)], 1, 0.5)
        hint = f"Did you mean {meant[0]}?" if meant else "`triptych models` lists those that are."
        raise InvalidRequestError(f"{name} is not downloaded, and is no preset. {hint}")
    return alike[0]
