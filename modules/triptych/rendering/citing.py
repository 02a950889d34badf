"""Says which passages of its documents an answer was made from."""

from collections.abc import Iterable

from triptych.types import Passage


def sources(passages: Iterable[Passage]) -> str:
    """Such as "From report.pdf, pages 3, 7"; nothing where every document went in whole."""
    files: dict[str, list[Passage]] = {}
    for passage in passages:
        files.setdefault(passage.file, []).append(passage)
    return "From " + "; ".join(f"{name}, {_places(own)}" for name, own in files.items()) if files else ""


def _places(passages: list[Passage]) -> str:
    numbers = sorted({number for each in passages if (number := each.page or each.line)})
    plural = "s" if len(numbers or passages) > 1 else ""
    if not numbers:
        return f"{len(passages)} passage{plural}"
    return f"{'page' if passages[0].page else f'passage{plural} at line'}{plural} {', '.join(map(str, numbers))}"
