"""The command line. Its flags are made from the settings, so the two cannot drift apart."""

import argparse
import os
import signal
import sys
from contextlib import suppress
from typing import Any, Literal, NoReturn, get_args, get_origin

from triptych import __version__
from triptych.errors import TriptychError
from triptych.settings import Settings, read_settings

OPEN_FILES = 65536


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="triptych",
        description="Chat, pictures and speech with open models: a page and an OpenAI-compatible API on one port.",
        epilog="Each flag is also a variable: --chat-model is TRIPTYCH_CHAT_MODEL.",
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=__version__)
    for name, field in sorted(Settings.model_fields.items(), key=lambda item: item[0].startswith("max_")):
        shown = field.default not in (None, "", ()) and isinstance(field.default, str | int | float)
        options: dict[str, Any] = {"metavar": name.rpartition("_")[2].upper()}
        if field.annotation is bool:
            options, shown = {"action": "store_true"}, False
        elif get_origin(field.annotation) is Literal:
            options = {"choices": get_args(field.annotation)}
        elif get_origin(field.annotation) is tuple or name == "examples":
            options |= {"nargs": "*" if name == "enable_cors" else "+", "action": "extend"}
        text = f"{field.description}" + (f" (default: {field.default})" if shown else "")
        parser.add_argument(f"--{name.replace('_', '-')}", help=text.replace("%", "%%"), **options)
    return parser


def parse_settings(arguments: list[str] | None = None) -> Settings:
    values = vars(build_parser().parse_args(arguments))
    for name, value in values.items():
        if name == "examples":
            values[name] = value[0] if len(value) == 1 else value
        elif isinstance(value, list):
            values[name] = ",".join(value) or "*"
    return read_settings(**values)


def _allow_more_open_files() -> None:
    """Each connection is one, and the usual soft limit is 1,024, or 256 on a Mac."""
    with suppress(ImportError, OSError, ValueError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, OPEN_FILES if hard < 0 else min(hard, OPEN_FILES)), hard))


def main() -> NoReturn:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell starts background jobs with it ignored
    try:
        settings = parse_settings()
        from triptych.server import Server, wait_for_signal

        _allow_more_open_files()
        with Server(settings):
            wait_for_signal()
    except TriptychError as error:
        sys.exit(f"triptych: {error}")
    except KeyboardInterrupt:
        pass
    sys.stdout.flush()
    os._exit(0)  # every stream has been ended; a download or a long step need not be waited for
