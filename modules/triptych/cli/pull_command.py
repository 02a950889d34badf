"""`triptych pull`."""

from dataclasses import replace

from tqdm import tqdm

from triptych.cli.options import OtherSettings, Venue, sort_out
from triptych.cli.screen import note
from triptych.errors import InvalidRequestError
from triptych.library.progress import waiting_stream
from triptych.rendering.terminal import printable
from triptych.types import Downloaded, TextDelta


def pull(*names: str, update: bool = False, place: Venue | None = None, **others: OtherSettings) -> None:
    """Download models, and only the files that running them needs.

    Args:
        names: Hub ids, voices, or repo:Q4_K_M for a GGUF file.
        update: Fetch the newest revision of one that is here already, and then delete the old.
    """
    place = place or Venue()
    if not (names := (*names, *filter(None, [place.model]))):
        raise InvalidRequestError("Name at least one model.")
    service = replace(place, model=None).service(sort_out(others, takes_options=False)[0])
    for name in names:
        with waiting_stream() as stream:
            service.pull(name, stream, update)
        told = []
        with tqdm(desc=printable(name), unit="B", unit_scale=True, mininterval=0.3, leave=not update) as bar:
            for event in stream:
                if isinstance(event, Downloaded):
                    bar.total = event.total
                    bar.update(event.done - bar.n)
                elif isinstance(event, TextDelta):
                    told.append(event.text)
        note("\n".join(told) or f"{name} is ready.")
