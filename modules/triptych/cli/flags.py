"""The flags are made from the settings, so the two cannot drift apart."""

import argparse
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any, Literal, get_args, get_origin

from triptych import __version__
from triptych.settings import Limits, Settings, as_flag, read_settings

# Each begins at the setting that it is listed under.
GROUPS = {
    "host": "serving",
    "chat_model": "models",
    "mcp_config": "MCP",
    "device": "loading and memory",
    "title": "the page",
    "fastchat_worker": "FastChat",
    "max_body_mb": "limits",
}


_NAMES = sorted(Settings.model_fields, key=lambda name: name.startswith("max_"))
# Those that mean something to a command that loads a model itself.
LOADING = {*_NAMES[_NAMES.index("log_level") : _NAMES.index("title")], *Limits.model_fields}
LOADING -= {"mcp_config", "mcp_server", "allow_models", "model_timeout"}


def build_parser(commands: Mapping[str, str]) -> argparse.ArgumentParser:
    listed = "\n".join(
        f"  {name:12}{what}" for name, what in {"serve": "what `triptych` alone does", **commands}.items()
    )
    parser = argparse.ArgumentParser(
        prog="triptych",
        usage="triptych [--chat-model MODEL] [--port PORT] [other options]\n       triptych COMMAND [--help]",
        description="Chat, pictures and speech with open models. Alone, it serves a page and an API on one port."
        f"\n\ncommands:\n{listed}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        epilog="Each flag is also a variable: --chat-model is TRIPTYCH_CHAT_MODEL.",
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=__version__)
    for name in _NAMES:
        field = Settings.model_fields[name]
        if name in GROUPS:
            group = parser.add_argument_group(GROUPS[name])
        shown = field.default not in (None, "", ()) and isinstance(field.default, str | int | float)
        counts = name.startswith("max_") and field.annotation is int
        options: dict[str, Any] = {
            "metavar": "N" if counts else name.rpartition("_")[2].upper().replace("CORS", "ORIGIN")
        }
        if field.annotation is bool:
            options, shown = {"action": "store_true"}, False
        elif get_origin(field.annotation) is Literal:
            options = {"choices": get_args(field.annotation)}
        elif get_origin(field.annotation) is tuple or name == "examples":
            options |= {"nargs": "*" if name == "enable_cors" else "+", "action": "extend"}
        text = f"{field.description}" + (f" (default: {field.default})" if shown else "")
        group.add_argument(
            as_flag(name), *["--model"] * (name == "chat_model"), help=text.replace("%", "%%"), **options
        )
    return parser


def parse_settings(arguments: list[str], commands: Mapping[str, str] = {}) -> Settings:
    parser = build_parser(commands)
    known, unknown = parser.parse_known_args(arguments)
    if unknown:
        word = unknown[0].partition("=")[0]  # what follows may be a key
        known_words = map(as_flag, Settings.model_fields) if word.startswith("-") else commands
        meant = get_close_matches(word, list(known_words), 1) or ([] if word.startswith("-") else _meant_by(word))
        parser.error(f"{word} is not an option." + (f" Did you mean {meant[0]}?" if meant else " See --help."))
    values = vars(known)
    for name, value in values.items():
        if name == "examples":
            values[name] = value[0] if len(value) == 1 else value
        elif isinstance(value, list):
            values[name] = ",".join(value) if value else "*"  # the flag alone
    return read_settings(**values)


def _meant_by(word: str) -> list[str]:
    """A stray word may be a question, a model, or another program's command."""
    if " " in word:
        return ['chat "..."']
    return ["--chat-model"] if "/" in word or "." in word else {"list": ["models"], "run": ["chat"]}.get(word, [])
