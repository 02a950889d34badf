"""The command line: one file a command."""

from triptych.cli.commands import main

__all__ = ["main"]  # which copies of the first release's app.py call
