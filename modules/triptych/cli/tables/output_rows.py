"""Writes results as CSV or JSONL, each as soon as it is its turn."""

import csv
import json
import os
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

FORMULA = re.compile(r"[\t\r\n]|[\s\x00-\x1f\ufeff]*[=+\-@\uff1d\uff0b\uff0d\uff20]")
NUMBER = re.compile(r"[+-]?(\d[\d.,]*|\.\d+)([eE][+-]?\d+)?%?", re.ASCII)
# A spreadsheet that expects semicolons would begin a new cell after one, whatever the quotes.
HIDDEN_FORMULA = re.compile(r'(?<=;)(?="?[=+\-@])')
LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}  # at which some readers would split a line


def write_rows(path: Path, columns: list[str], rows: Iterator[dict[str, Any]], marked: bool) -> None:
    """`marked` opens a CSV file with the byte order mark by which Excel knows UTF-8."""
    is_csv, first = path.suffix.lower() in (".csv", ".tsv"), list(islice(rows, 1))  # a refused run replaces nothing
    encoding = "utf-8-sig" if is_csv and marked else "utf-8"
    with path.open("w", encoding=encoding, errors="backslashreplace", newline="") as file:
        table = csv.writer(file, "excel-tab" if path.suffix.lower() == ".tsv" else "excel")
        if is_csv:
            table.writerow(map(as_cell, columns))
        for row in chain(first, rows):
            if is_csv:
                table.writerow([as_cell(row.get(name)) for name in columns])
            else:
                file.write(json.dumps(row, ensure_ascii=False).translate(LINE_BREAKS) + "\n")
            file.flush()
        os.fsync(file.fileno())  # the checkpoint is deleted next


def as_cell(value: Any) -> str:
    """Text that a spreadsheet would run gets an apostrophe before it."""
    text = "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    if NUMBER.fullmatch(text):
        return text
    return ("'" if FORMULA.match(text) else "") + HIDDEN_FORMULA.sub("'", text)
