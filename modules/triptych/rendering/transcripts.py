"""A transcript as a table of times and text."""

from collections.abc import Iterable
from html import escape

from triptych.media.subtitles import clock
from triptych.types import Segment


def to_html(segments: Iterable[Segment]) -> str:
    rows = (
        f'<tr><td style="opacity:.6;vertical-align:top">{clock(each.start)[:8].removeprefix("00:")}</td>'
        f'<td style="text-align:left">{escape(each.text.strip())}</td></tr>'
        for each in segments
    )
    return f'<table class="transcript">{"".join(rows)}</table>'
