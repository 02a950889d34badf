"""The flags are made from the settings, so the two cannot drift apart."""

import argparse
from difflib import get_close_matches
from typing import Any, Literal, get_args, get_origin

from triptych import __version__
from triptych.settings import Settings, as_flag, read_settings

# Each begins at the setting that it is listed under.
GROUPS = {
    "host": "serving",
    "chat_model": "models",
    "device": "loading and memory",
    "title": "the page",
    "fastchat_worker": "FastChat",
    "max_body_mb": "limits",
}


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="triptych",
        usage="triptych [--chat-model MODEL] [--port PORT] [other options: see --help]",
        description="Chat, pictures and speech with open models: a page and an OpenAI-compatible API on one port.",
        epilog="Each flag is also a variable: --chat-model is TRIPTYCH_CHAT_MODEL.",
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=__version__)
    for name, field in sorted(Settings.model_fields.items(), key=lambda item: item[0].startswith("max_")):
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
        group.add_argument(as_flag(name), help=text.replace("%", "%%"), **options)
    return parser


def parse_settings(arguments: list[str] | None = None) -> Settings:
    parser = build_parser()
    known, unknown = parser.parse_known_args(arguments)
    if unknown:
        word = unknown[0].partition("=")[0]  # what follows may be a key
        flags = map(as_flag, Settings.model_fields)
        meant = get_close_matches(word, list(flags), 1) if word.startswith("-") else ["--chat-model"]
        parser.error(f"{word} is not an option." + (f" Did you mean {meant[0]}?" if meant else ""))
    values = vars(known)
    for name, value in values.items():
        if name == "examples":
            values[name] = value[0] if len(value) == 1 else value
        elif isinstance(value, list):
            values[name] = ",".join(value) or "*"
    return read_settings(**values)
