"""Replaces a prompt's placeholders with the tokens of its pictures and recordings."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace

from triptych.types import MediaSpan, Prompt


@dataclass(frozen=True)
class Expansion:
    """What stands in for one placeholder. Its spans count from its own start."""

    token_ids: list[int]
    spans: list[MediaSpan]

    @property
    def nbytes(self) -> int:
        return sum(span.nbytes for span in self.spans)


Expander = Callable[[int], Expansion]  # given the tokens that there is room for


def with_media(
    token_ids: list[int],
    media: Mapping[int, Iterator[Expander]],
    control: Collection[int],
    respell: Callable[[list[int]], list[int]],
    limit: int,
) -> Prompt:
    """`media` is by placeholder. `respell` tokenizes plain text afresh. Past `limit` tokens, no more is expanded."""
    ids: list[int] = []
    spans: list[MediaSpan] = []
    plain: list[int] = []
    crosses_seam = False

    def add(token: int, from_media: bool) -> None:
        """Text that an expansion begins or ends with may merge with the text beside it."""
        nonlocal plain, crosses_seam
        if token not in control:
            plain.append(token)
            crosses_seam |= from_media
            return
        ids.extend(respell(plain) if crosses_seam else plain)
        ids.append(token)
        plain, crosses_seam = [], False

    for token in token_ids:
        if token not in media or len(ids) > limit:
            add(token, False)
            continue
        expansion = next(media[token])(limit - len(ids))
        starts = {span.start: span for span in expansion.spans}
        for offset, each in enumerate(expansion.token_ids):
            add(each, True)
            if span := starts.get(offset):
                spans.append(replace(span, start=len(ids) - 1, end=len(ids) - 1 + span.end - span.start))
    return Prompt((*ids, *(respell(plain) if crosses_seam else plain)), tuple(spans))
