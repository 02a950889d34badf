"""`triptych chat`."""

import os
import shlex
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from triptych.cli.dialogue import Dialogue
from triptych.cli.options import Asking, Others, Venue, sort_out
from triptych.cli.screen import LiveMarkdown, PlainText, note
from triptych.errors import InvalidRequestError, TriptychError
from triptych.flows.tools.tool_loop import MAX_STEPS
from triptych.media.local_files import as_text
from triptych.rendering.terminal import without_path

HELP = """/file PATH  attach a picture, recording, video or document to the next message
/retry      answer the last message again
/clear      begin anew
/exit       leave, as Ctrl-D does
Ctrl-C stops an answer. Alt-Enter starts a new line. The arrows and Ctrl-R recall what you typed."""


def chat(
    *prompt: str,
    file: Annotated[list[str] | None, Parameter(alias=["-f", "--attach", "--image"])] = None,
    mcp_config: Annotated[Path | None, Parameter(env_var="TRIPTYCH_MCP_CONFIG")] = None,
    max_steps: int | None = None,
    asking: Asking | None = None,
    place: Venue | None = None,
    **others: Others,
) -> int:
    """Answer a prompt, after any text that is piped in. With neither, hold a conversation.

    Args:
        prompt: The question.
        file: A picture, recording, video or document to attach, or its URL. It may be given several times.
        mcp_config: An mcpServers file, whose tools the model may call.
        max_steps: The most rounds of tool calls for one answer (8).
    """
    asking, place, (settings, options) = asking or Asking(), place or Venue(), sort_out(others)
    if max_steps is not None and (max_steps < 0 or not mcp_config):
        raise InvalidRequestError("--max-steps must be at least 0, and needs --mcp-config.")
    body, servers = asking.body() | options | {"model": place.model}, None
    if mcp_config and not asking.choices:
        from triptych.flows.tools.mcp_tools import mcp_servers

        servers = mcp_servers(mcp_config)
    service, steps = place.service(settings), MAX_STEPS if max_steps is None else max_steps
    dialogue = Dialogue(service, body, asking.opening(), servers.tools if servers else list, steps)
    for each in file or ():
        dialogue.attach(each)
    text = os.fsencode(" ".join(prompt)).decode(errors="replace")
    if sys.stdin and sys.stdin.isatty() and not text:
        return _converse(dialogue)
    text = "\n\n".join(filter(None, (_piped(dialogue), text)))
    if not (text or dialogue.attached):
        raise InvalidRequestError("There is no prompt: give one, or pipe one in.")
    return 0 if dialogue.ask(text, PlainText()) else 1


def _piped(dialogue: Dialogue) -> str:
    """What is not text is attached."""
    data = sys.stdin.buffer.read() if sys.stdin and not sys.stdin.isatty() else b""
    with suppress(UnicodeDecodeError):
        if not (data.startswith(b"%PDF-") or "\0" in (text := as_text(data))):
            return text.rstrip()
    dialogue.attach_data("the piped input", data)
    return ""


def _converse(dialogue: Dialogue) -> int:
    from triptych.cli.line_editor import line_editor

    editor = line_editor()
    note("Type a message, or /help. Ctrl-D leaves.")
    while True:
        try:
            if (line := editor.prompt("> ").strip()) in ("/exit", "/quit", "/bye"):
                return 0
            if line:
                _act(line, dialogue)
        except KeyboardInterrupt:
            continue
        except EOFError:
            return 0
        except TriptychError as error:
            note(without_path(error))


def _act(line: str, dialogue: Dialogue) -> None:
    screen = LiveMarkdown() if dialogue.is_prose and sys.stdout.isatty() else PlainText()
    command, _, rest = line.partition(" ")
    if command == "/file" and rest:
        with suppress(ValueError):  # a file that is dropped on a terminal comes quoted
            rest = rest if os.path.exists(os.path.expanduser(rest)) else " ".join(shlex.split(rest))
        dialogue.attach(rest)
        note(f"{rest} goes with your next message.")
    elif line == "/clear":
        dialogue.clear()
        note("The conversation is empty.")
    elif line == "/retry":
        dialogue.retry(screen)
    elif line.startswith("/") and command[1:].isalpha():
        problem = "/file needs a path." if line == "/file" else f"{line} is not a command."
        note(HELP if line == "/help" else f"{problem}\n{HELP}")
    else:
        dialogue.ask(line, screen)
        print()
