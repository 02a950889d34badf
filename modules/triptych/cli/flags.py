"""The flags are made from the settings, so the two cannot drift apart."""

import inspect
import re
import sys
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import Annotated, Any, Literal, NoReturn, get_origin

from cyclopts import App, CycloptsError, Group, Parameter

from triptych import __version__
from triptych.rendering.terminal import printable
from triptych.settings import Limits, Settings, as_flag, read_settings

# Each begins at the setting that it is listed under.
GROUPS = {
    "host": "Serving",
    "chat_model": "Models",
    "mcp_config": "MCP",
    "device": "Loading and memory",
    "title": "The page",
    "fastchat_worker": "FastChat",
    "max_body_mb": "Limits",
}
SUMMARY = "Chat, pictures and speech with open models. Alone, it serves a page and an API on one port."
USAGE = "Usage: triptych [--chat-model MODEL] [--port PORT] [other options]\n       triptych COMMAND [--help]"

_NAMES = sorted(Settings.model_fields, key=lambda name: name.startswith("max_"))
# Those that mean something to a command that loads a model itself.
LOADING = {*_NAMES[_NAMES.index("log_level") : _NAMES.index("title")], *Limits.model_fields}
LOADING -= {"mcp_config", "mcp_server", "allow_models", "model_timeout"}


def parse_settings(arguments: list[str], commands: Mapping[str, str] = {}) -> Settings:
    """Exits after --help or --version, and on a mistake in the command line. `commands` are for help and hints."""
    app = _app(commands)
    try:
        action, bound, unknown, _ = app.parse_known_args(arguments)
    except CycloptsError as error:
        error.verbose = False
        _refuse(str(error))
    if action is not app.default_command:
        sys.exit(action(*bound.args, **bound.kwargs))
    if unknown:
        word = unknown[0].partition("=")[0]  # what follows may be a key
        known_words = map(as_flag, Settings.model_fields) if word.startswith("-") else commands
        meant = get_close_matches(word, list(known_words), 1) or ([] if word.startswith("-") else _meant_by(word))
        _refuse(f"{word} is not an option." + (f" Did you mean {meant[0]}?" if meant else " See --help."))
    values = dict(bound.arguments)
    for name, value in values.items():
        if name == "examples":
            values[name] = value[0] if len(value) == 1 else value
        elif isinstance(value, list):
            values[name] = ",".join(value) if value else "*"  # the flag alone
    return read_settings(**values)


def _app(commands: Mapping[str, str]) -> App:
    def serve() -> None:
        """cyclopts reads the flags from a function's signature."""

    serve.__signature__ = inspect.Signature(list(_flags()))  # type: ignore[attr-defined]
    listed = (f"  {name:12}{what}" for name, what in {"serve": "what `triptych` alone does", **commands}.items())
    return App(
        "triptych",
        usage=USAGE,
        help="\n".join([SUMMARY, "", "Commands:", *listed]),
        help_epilogue="Each flag is also a variable: --chat-model is TRIPTYCH_CHAT_MODEL.",
        help_format="plaintext",
        group_commands="Help",
        version=__version__,
        default_command=serve,
    )


def _flags() -> Iterator[inspect.Parameter]:
    """Numbers and paths stay text, so that the settings check a flag as they do a variable."""
    for position, name in enumerate(_NAMES):
        field = Settings.model_fields[name]
        if name in GROUPS:
            group = Group(GROUPS[name], sort_key=position)
        kind: Any = str
        options: dict[str, Any] = {}
        if field.annotation is bool or get_origin(field.annotation) is Literal:
            kind = field.annotation
        elif get_origin(field.annotation) is tuple or name == "examples":
            kind, options = list[str], {"consume_multiple": 0 if name == "enable_cors" else 1, "json_list": False}
        elif name in ("title", "description", "system_prompt"):  # prose, which may open with a dash
            options = {"allow_leading_hyphen": True, "validator": _is_no_flag}
        shows_default = kind is not bool and field.default != "" and isinstance(field.default, str | int | float)
        counts = name.startswith("max_") and field.annotation is int
        flag = Parameter(
            as_flag(name),
            alias="--model" if name == "chat_model" else (),
            group=group,
            help=f"{field.description} (default: {field.default})" if shows_default else field.description,
            metavar="N" if counts else name.rpartition("_")[2].upper().replace("CORS", "ORIGIN"),
            negative=(),
            show_default=False,
            allow_repeating=True,
            **options,
        )
        annotation = Annotated[kind | None, flag]
        yield inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _is_no_flag(_: type, text: str | None) -> None:
    if text and re.match(r"--\w", text):
        raise ValueError("It needs a text before the next flag.")


def _refuse(problem: str) -> NoReturn:
    print(f"triptych: {printable(problem)}", file=sys.stderr)
    sys.exit(2)


def _meant_by(word: str) -> list[str]:
    """A stray word may be a question, a model, or another program's command."""
    if " " in word:
        return ['chat "..."']
    return ["--chat-model"] if "/" in word or "." in word else {"list": ["models"], "run": ["chat"]}.get(word, [])
