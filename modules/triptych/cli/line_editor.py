"""The prompt of a conversation, with what was typed in earlier ones."""

import sys
from contextlib import suppress
from typing import Any

from prompt_toolkit import PromptSession
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.output import create_output

from triptych.running import state_folder


def line_editor() -> PromptSession[str]:
    history: History = InMemoryHistory()
    with suppress(OSError):
        state_folder().mkdir(0o700, parents=True, exist_ok=True)
        (path := state_folder() / "history").touch(0o600)
        path.chmod(0o600)  # a copy or a backup may have widened it
        history = FileHistory(path)
    keys = KeyBindings()

    @keys.add("escape", "enter")
    def new_line(event: Any) -> None:
        event.current_buffer.insert_text("\n")

    return PromptSession(history=history, key_bindings=keys, output=create_output(sys.stderr))
