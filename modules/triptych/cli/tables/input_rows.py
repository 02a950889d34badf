"""Reads a CSV or JSONL file a row at a time, as often as is needed."""

import csv
import json
import re
import unicodedata
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import count, islice
from pathlib import Path
from typing import IO, Any, NamedTuple

from triptych.errors import InvalidRequestError

JSON_LINES = (".jsonl", ".ndjson", ".json")
DELIMITERS = ",;\t|"
NO_DELIMITER = "\x1f"
SPACE_AFTER_A_QUOTE = re.compile(r'(?<=") +$')
ROWS_BEFORE_A_HEADER = 30
LONGEST_CELL = 64_000_000


class InputRow(NamedTuple):
    cells: dict[str, Any]
    problem: str = ""


class RowSource:
    def __init__(self, path: Path, encoding: str | None, needed: Collection[str]) -> None:
        """`needed` are the columns by which a CSV file's header is known, under any title."""
        self.path, self.is_csv = path, path.suffix.lower() not in JSON_LINES
        if not path.is_file():
            raise InvalidRequestError(f"{path} is not a file.")
        with path.open("rb") as file:
            start = file.read(4)
        if start in (b"PK\3\4", b"\xd0\xcf\x11\xe0", b"PAR1"):
            raise InvalidRequestError(f"{path} is a workbook, or packed. Save it as CSV UTF-8.")
        self.encoding = encoding or json.detect_encoding(start)
        csv.field_size_limit(LONGEST_CELL)
        self._delimiter, self._header_line, self.header = self._find_header(needed) if self.is_csv else ("", 0, [])

    def __iter__(self) -> Iterator[InputRow]:
        return self._csv_rows() if self.is_csv else self._json_rows()

    @contextmanager
    def _opened(self, newline: str | None) -> Iterator[IO[str]]:
        try:
            with self.path.open(encoding=self.encoding, newline=newline) as file:
                if file.read(1) != "\ufeff":
                    file.seek(0)
                yield file
        except UnicodeError:
            raise InvalidRequestError(
                f"{self.path} is not text in {self.encoding}. Save it as UTF-8, or name its encoding, such as "
                "--encoding cp1252 for Excel's plain CSV in Western languages."
            ) from None
        except LookupError:
            raise InvalidRequestError(f"--encoding {self.encoding} is not known.") from None

    def _json_rows(self) -> Iterator[InputRow]:
        with self._opened(None) as file:
            for number, line in enumerate(file, 1):
                if line.strip() in ("[", "{") or (number == 1 and self.path.suffix == ".json" and line.startswith("[")):
                    raise InvalidRequestError(f"{self.path} is one JSON document. JSONL has an object on each line.")
                try:
                    if line.strip():
                        yield InputRow(_as_cells(json.loads(line.lstrip("\ufeff"))))
                except (ValueError, RecursionError) as error:
                    yield InputRow({}, f"Line {number} is not JSON: {getattr(error, 'msg', error)}.")

    def _csv_rows(self) -> Iterator[InputRow]:
        width = len(self.header)
        for line, cells in self._records(self._delimiter, strict=True):
            if line > self._header_line:
                problem = f"Line {line} has {len(cells)} cells, and the header {width}. Is a quote missing?"
                named = dict(zip(self.header, [*cells, *[""] * width], strict=False))
                yield InputRow(named, problem if any(map(str.strip, cells[width:])) else "")

    def _records(self, delimiter: str, strict: bool) -> Iterator[tuple[int, list[str]]]:
        """Those that are not blank, each with its first line."""
        with self._opened(None) as file:
            lines = (SPACE_AFTER_A_QUOTE.sub("", each) for each in file)
            reader, line = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict), 1
            try:
                for cells in reader:
                    if any(map(str.strip, cells)):
                        yield line, cells
                    line = reader.line_num + 1
            except csv.Error as error:
                problem = f"{self.path}, line {line}: {error}. A quote within a quoted cell must be doubled."
                raise InvalidRequestError(problem) from None

    def _find_header(self, needed: Collection[str]) -> tuple[str, int, list[str]]:
        """The delimiter is the one that makes the widest header with all the needed columns."""
        wanted, found, widest = set(map(plain_name, needed)), [], []
        for delimiter in (NO_DELIMITER, *DELIMITERS):
            for line, cells in islice(self._records(delimiter, strict=False), ROWS_BEFORE_A_HEADER):
                names = [" ".join(cell.split()) for cell in cells]
                widest.append((len(names), -line, names))
                if wanted <= set(map(plain_name, names)):
                    found.append((delimiter, line, names))
                    break
        if not widest:
            raise InvalidRequestError(f"{self.path} is empty.")
        if not found:
            raise missing_columns(self.path, needed, max(each for each in widest if each[1] == widest[0][1])[2])
        delimiter, line, names = max(found, key=lambda each: (-each[1], len(each[2])))
        while not names[-1] and not self._is_used(delimiter, line, len(names) - 1):
            names.pop()
        for name in names:
            if plain_name(name) in wanted and sum(plain_name(each) == plain_name(name) for each in names) > 1:
                raise InvalidRequestError(f"{self.path} has two columns called {name!r}. Rename one.")
        for at, name in enumerate(names):
            if not name or name in names[:at]:
                others = (f"{name or 'column'}_{number}" for number in count(at + 1))
                names[at] = next(other for other in others if other not in names)
        return delimiter, line, names

    def _is_used(self, delimiter: str, header_line: int, column: int) -> bool:
        rows = self._records(delimiter, strict=False)
        return any(line > header_line and "".join(cells[column:]).strip() for line, cells in rows)


def plain_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).split()).casefold()


def missing_columns(path: Path, needed: Collection[str], columns: Collection[str]) -> InvalidRequestError:
    absent = next((name for name in needed if plain_name(name) not in map(plain_name, columns)), "")
    example = max(columns, key=lambda name: name.lower() in ("text", "input", "question"), default="text")
    return InvalidRequestError(
        f"{path} has no column {absent!r}. It has: {', '.join(columns)[:300]}. "
        f'Name those to ask about in a template, such as --prompt "Sum this up: {{{example[:40]}}}".'
    )


def _as_cells(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {"messages" if isinstance(value, list) else "prompt": value}
