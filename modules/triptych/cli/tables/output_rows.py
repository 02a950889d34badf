"""Results as CSV or JSONL."""

import csv
import io
import json
import re
from collections.abc import Iterator
from typing import Any

FORMULA = re.compile(r"[\t\r\n]|[\s\x00-\x1f\ufeff]*[=+\-@\uff1d\uff0b\uff0d\uff20]")
NUMBER = re.compile(r"[+-]?(\d[\d.,]*|\.\d+)([eE][+-]?\d+)?%?", re.ASCII)
# A spreadsheet that expects semicolons would begin a new cell after one, whatever the quotes.
HIDDEN_FORMULA = re.compile(r'(?<=;)(?="?[=+\-@])')
LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}  # at which some readers would split a line


def encoded_rows(suffix: str, columns: list[str], rows: Iterator[dict[str, Any]], marked: bool) -> Iterator[bytes]:
    """A piece for each row, any header with the first. `marked` opens CSV with the mark by which Excel knows UTF-8."""
    is_csv, text = suffix.lower() in (".csv", ".tsv"), io.StringIO(newline="")
    table = csv.writer(text, "excel-tab" if suffix.lower() == ".tsv" else "excel")
    if is_csv:
        text.write("\ufeff" * marked)
        table.writerow(map(as_cell, columns))
    for row in rows:
        if is_csv:
            table.writerow([as_cell(row.get(name)) for name in columns])
        else:
            text.write(json.dumps(row, ensure_ascii=False).translate(LINE_BREAKS) + "\n")
        yield text.getvalue().encode(errors="backslashreplace")
        text.seek(0)
        text.truncate()
    yield text.getvalue().encode(errors="backslashreplace")


def as_cell(value: Any) -> str:
    """Text that a spreadsheet would run gets an apostrophe before it."""
    text = "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    if NUMBER.fullmatch(text):
        return text
    return ("'" if FORMULA.match(text) else "") + HIDDEN_FORMULA.sub("'", text)
