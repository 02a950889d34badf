"""Where progress is shown."""

import sys


def is_watched() -> bool:
    """Whether stderr is a terminal or a notebook, where a line can be redrawn, and not a log."""
    return sys.stderr.isatty() or "ipykernel" in sys.modules
