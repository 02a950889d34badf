"""Shows an answer as it comes. Only the answer goes to stdout; all else goes to stderr."""

import sys
from contextlib import ExitStack
from typing import Any

from triptych.rendering.terminal import printable

LONGEST_NOTE = 300


def note(text: str, end: str = "\n") -> None:
    dim, plain = ("\x1b[2m", "\x1b[0m") if sys.stderr.isatty() else ("", "")
    print(f"{dim}{printable(text)}{plain}", end=end, file=sys.stderr, flush=True)


def agreed(question: str) -> bool:
    print(f"{printable(question)} [y/N] ", end="", file=sys.stderr, flush=True)
    return bool(sys.stdin) and sys.stdin.readline().strip().lower() in ("y", "yes")


def shortened(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= LONGEST_NOTE else f"{line[:LONGEST_NOTE]}..."


class PlainText:
    def __init__(self) -> None:
        self._open_line = False

    def write(self, text: str) -> None:
        if text := printable(text):
            print(text, end="", flush=True)
            self._open_line = not text.endswith("\n")

    def close(self) -> None:
        self.write("\n" * self._open_line)


class LiveMarkdown:
    """Finished blocks are printed for good, and only the last is redrawn, so a long answer scrolls as text does."""

    def __init__(self) -> None:
        from rich.console import Console

        self._console = Console()
        self._console.width -= 3  # an echoed ^C would else wrap, and leave a line that is never redrawn
        self._text = ""
        self._live: Any = None
        self._drawing = ExitStack()

    def write(self, text: str) -> None:
        from rich.live import Live

        self._text += printable(text)
        if not self._live:
            self._live = self._drawing.enter_context(
                Live(console=self._console, transient=True, refresh_per_second=8, redirect_stderr=False)
            )
        whole_lines = self._text[: self._text.rfind("\n") + 1]
        starts = [each.map[0] for each in _rendered(whole_lines).parsed if each.map and not each.level]
        if "\n" in text and len(starts) > 1:
            *done, self._text = self._text.split("\n", starts[-1])
            self._live.update("")
            self._console.print(_rendered("\n".join(done)), "")
        self._live.update(_rendered(self._text))

    def close(self) -> None:
        if self._live:
            self._live.update("")
            self._drawing.close()
            self._console.print(_rendered(self._text))
        self._text, self._live = "", None


def _rendered(text: str) -> Any:
    from markdown_it import MarkdownIt
    from rich.markdown import Markdown

    # A link's address is written out, since its text could claim another.
    shown = Markdown("", hyperlinks=False, code_theme="ansi_dark")
    shown.parsed = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"]).parse(text)
    for token in (child for block in shown.parsed for child in block.children or ()):
        token.type = "hardbreak" if token.type == "softbreak" else token.type
        token.content = printable(token.content)  # an entity can stand for a control character
    return shown
