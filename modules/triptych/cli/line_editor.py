"""The prompt of a conversation. It recalls the questions of saved ones, so those that are deleted leave no trace."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from prompt_toolkit import PromptSession
from prompt_toolkit.history import FileHistory, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.output import create_output

from triptych.home.database import HomeError, from_json
from triptych.home.history import History
from triptych.home.messages import text_of
from triptych.rendering.terminal import printable
from triptych.running import state_folder

MOST_RECALLED = 1000
LONGEST_RECALLED = 4000  # characters; more was piped or pasted


def line_editor(history: History) -> PromptSession[str]:
    keys = KeyBindings()

    @keys.add("escape", "enter")
    def new_line(event: Any) -> None:
        event.current_buffer.insert_text("\n")

    recalled = [*dict.fromkeys([*_questions(history), *_typed_in_old_releases()])][::-1]
    return PromptSession(history=InMemoryHistory(recalled), key_bindings=keys, output=create_output(sys.stderr))


def _questions(history: History) -> list[str]:
    """The newest first."""
    sql = (
        "SELECT turns.json FROM turns CROSS JOIN conversations ON conversations.id = turns.conversation "
        "WHERE deleted IS NULL AND json_extract(turns.json, '$.message.role') = 'user' "
        "ORDER BY turns.rowid DESC LIMIT ?"
    )
    with suppress(HomeError), history.database.reading() as connection:
        texts = (text_of(from_json(text)["message"]) for (text,) in connection.execute(sql, [MOST_RECALLED]))
        return [printable(text) for text in texts if 0 < len(text) <= LONGEST_RECALLED]
    return []


def _typed_in_old_releases() -> Iterator[str]:
    """They kept it in a file, to which nothing is added."""
    with suppress(OSError):
        yield from FileHistory(path := state_folder() / "history").load_history_strings()
        path.chmod(0o600)  # a copy or a backup may have widened it
