"""Reads --examples: a list, a file, JSON, or texts separated by |."""

import json
import os
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt

from triptych.errors import InvalidRequestError
from triptych.media.local_files import as_text

MARKDOWN = (".md", ".markdown")
OTHER_FORMATS = (
    *(".csv", ".tsv", ".jsonl", ".ndjson", ".yaml", ".yml", ".toml", ".xml", ".html", ".htm", ".ipynb"),
    *(".rtf", ".pdf", ".doc", ".docx", ".odt", ".xls", ".xlsx"),
)
FORMATS = "Give a text file with one example a line, a Markdown list, or a JSON list of strings."
OPENS_AS_JSON = re.compile(r"""\s*(\[\s*(["'{]|$)|\{\s*")""")  # which "[Draft] Write a note" does not


def read_examples(setting: tuple[str, ...] | Path | str) -> tuple[str, ...]:
    if isinstance(setting, tuple):
        are_files = all(os.path.isfile(os.path.expanduser(each)) for each in setting)  # as from a shell's *.txt
        return tuple(text for each in setting for text in _read_file(each)) if are_files else setting
    if isinstance(setting, Path) or _is_path(setting):
        return _read_file(str(setting))
    return _read_json(setting, "--examples") if _is_json(setting) else _tidied(setting.split("|"))


def _is_path(text: str) -> bool:
    """One that exists, or is plainly meant to. "Summarise README.md" is an example."""
    if os.path.lexists(os.path.expanduser(text)):
        return True
    if "|" in text:
        return False
    one_word = len(text.split()) == 1
    in_a_folder = bool(re.match(r"(\.{1,2}|~|[a-zA-Z]:)[/\\]|/\S+/|[\w.-]+[/\\].*\.\w+$", text))
    known_kind = text.lower().endswith((*MARKDOWN, *OTHER_FORMATS))
    return text.lower().endswith((".txt", ".json")) or in_a_folder or (one_word and known_kind)


def _read_file(name: str) -> tuple[str, ...]:
    where, suffix = f"--examples {name}", Path(name).suffix.lower()
    try:
        data = Path(os.path.expanduser(name)).read_bytes()
    except OSError as error:
        raise InvalidRequestError(
            f"{where} cannot be read: {error.strerror}. If it is an example and not a file, end it with |."
        ) from None
    if suffix in OTHER_FORMATS:
        raise InvalidRequestError(f"{where}: {suffix} files are not read. {FORMATS}")
    try:
        text = as_text(data)
    except UnicodeDecodeError as error:
        raise InvalidRequestError(f"{where} cannot be read: {error}. Save it as UTF-8 text.") from None
    if "\0" in text:
        raise InvalidRequestError(f"{where} is not text. {FORMATS}")
    if _is_json(text) or (suffix == ".json" and text.lstrip().startswith(("[", "{"))):
        return _read_json(text, where)
    return _tidied(list(_markdown_texts(text, where)) if suffix in MARKDOWN else text.splitlines())


def _is_json(text: str) -> bool:
    try:
        return isinstance(json.loads(text), list | dict)
    except ValueError:
        return bool(OPENS_AS_JSON.match(text))


def _read_json(text: str, where: str) -> tuple[str, ...]:
    try:
        listed = json.loads(text)
    except ValueError as error:
        raise InvalidRequestError(f"{where} is not valid JSON: {error}.") from None
    if not isinstance(listed, list) or not all(isinstance(each, str) for each in listed):
        raise InvalidRequestError(f"{where} must be a list of strings.")
    return tuple(listed)


def _markdown_texts(text: str, where: str) -> Iterator[str]:
    """Each item of a list, and each line outside one, as it was typed. Headings and comments are not examples."""
    tokens = MarkdownIt().enable("table").disable(["code", "reference"]).parse(text)
    for token in tokens:
        is_comment = token.content.lstrip().startswith("<!--")
        if token.type in ("fence", "table_open") or (token.type == "html_block" and not is_comment):
            line = (token.map or [0])[0] + 1
            raise InvalidRequestError(f"{where}, line {line}: a table, code or HTML is not read. {FORMATS}")
    for opening, content in pairwise(tokens):
        if opening.type == "paragraph_open":
            lines = _tidied(content.content.splitlines())
            yield from [" ".join(lines)] if opening.level else lines


def _tidied(texts: list[str]) -> tuple[str, ...]:
    return tuple(text.strip() for text in texts if text.strip())
