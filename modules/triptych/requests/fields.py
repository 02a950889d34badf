"""Reads typed values out of JSON-like data, with errors that name the field."""

from __future__ import annotations

import json
import math
import numbers
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any, NoReturn

from triptych.errors import InvalidRequestError, TooLargeError
from triptych.settings import Limits

VALUES_A_MEGABYTE, FEWEST_VALUES = 32_000, 100_000  # of the limit on size

# These only label a request, so they pass even in strict mode.
BOOKKEEPING = (
    "user",
    "metadata",
    "store",
    "service_tier",
    "safety_identifier",
    "prompt_cache_key",
    "prompt_cache_retention",
    "prompt_cache_options",
)


def refuse(param: str, problem: str, code: str | None = None) -> NoReturn:
    raise InvalidRequestError(f"'{param}' {problem}.", param=param, code=code)


@contextmanager
def blaming(param: str) -> Iterator[None]:
    """Name the field in errors from code that does not know it."""
    try:
        yield
    except InvalidRequestError as error:
        if error.param:
            raise
        raise type(error)(f"'{param}': {error}", param=param) from None


def count_values(text: str | bytes, limits: Limits, what: str) -> int:
    """An upper bound, found without parsing: once parsed, "[[],[],...]" takes twenty times its size."""
    count = sum(text.count(mark) if isinstance(text, str) else text.count(mark.encode()) for mark in ",[{")
    if count > (most := max(FEWEST_VALUES, int(limits.max_json_mb * VALUES_A_MEGABYTE))):
        raise TooLargeError(f"{what} holds more than {most:,} JSON values.")
    return count


def load_json(text: str | bytes, limits: Limits, what: str) -> Any:
    count_values(text, limits, what)
    return parse_counted(text, limits.max_json_depth, what)


def parse_counted(text: str | bytes, max_depth: int, what: str) -> Any:
    """For text that has passed `count_values`."""
    try:
        value = json.loads(text)
    except RecursionError:
        raise InvalidRequestError(f"{what} is nested more than {max_depth} levels deep.") from None
    except ValueError as error:
        raise InvalidRequestError(f"{what} is not valid JSON: {error}.") from None
    check_tree(value, max_depth, what)
    return value


def check_tree(value: Any, max_depth: int, what: str) -> None:
    """Refuse what JSON's syntax lets through but no tokenizer or encoder can take."""
    level = [value]
    for _ in range(max_depth + 1):
        below: list[Any] = []
        for node in level:
            if isinstance(node, dict):
                below += [*node, *node.values()]
            elif isinstance(node, list | tuple):
                below += node
            elif isinstance(node, float) and not math.isfinite(node):
                raise InvalidRequestError(f"{what} holds {node}, which is not a JSON number.")
            elif isinstance(node, str) and not node.isascii():
                try:
                    node.encode()
                except UnicodeEncodeError:
                    raise InvalidRequestError(f"{what} holds half of a surrogate pair, which is not text.") from None
        if not (level := below):
            return
    raise InvalidRequestError(f"{what} is nested more than {max_depth} levels deep.")


def check_integer(value: Any, param: str, low: float = -math.inf, high: float = math.inf) -> int:
    whole = isinstance(value, numbers.Integral) or (isinstance(value, float) and value.is_integer())
    if isinstance(value, bool) or not whole:
        refuse(param, "must be a whole number")
    return int(_in_range(value, param, low, high))


def check_number(value: Any, param: str, low: float, high: float) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        refuse(param, "must be a number")
    return float(_in_range(value, param, low, high))


def _in_range(value: Any, param: str, low: float, high: float) -> Any:
    if not low <= value <= high:
        refuse(param, f"must be at least {low:.10g}" if high == math.inf else f"must be from {low:.10g} to {high:.10g}")
    return value


class Fields:
    """One object of a request. Null means unset, and each getter returns None for that."""

    def __init__(self, values: Any, path: str = "") -> None:
        if hasattr(values, "model_dump"):  # a message as the openai package returned it
            values = values.model_dump()
        if not isinstance(values, Mapping):
            refuse(path or "body", "must be an object")
        self.values: Mapping[str, Any] = values
        self.path = path
        self._read: set[str] = set()

    def param(self, name: str) -> str:
        return f"{self.path}.{name}" if self.path else name

    def get(self, name: str) -> Any:
        self._read.add(name)
        return self.values.get(name)

    def require(self, name: str) -> Any:
        if (value := self.get(name)) is None:
            refuse(self.param(name), "is required", "missing_required_parameter")
        return value

    def text(self, name: str) -> str | None:
        return self._of_type(name, str, "a string")

    def required_text(self, name: str) -> str:
        self.require(name)
        return self._of_type(name, str, "a string")

    def flag(self, name: str) -> bool | None:
        return self._of_type(name, bool, "true or false")

    def array(self, name: str, longest: float = math.inf) -> list[Any]:
        values = self._of_type(name, list | tuple, "an array") or []
        if len(values) > longest:
            refuse(self.param(name), f"has {len(values)} entries; the limit is {longest}")
        return list(values)

    def integer(self, name: str, low: float = -math.inf, high: float = math.inf) -> int | None:
        value = self.get(name)
        return None if value is None else check_integer(value, self.param(name), low, high)

    def number(self, name: str, low: float, high: float) -> float | None:
        value = self.get(name)
        return None if value is None else check_number(value, self.param(name), low, high)

    def choice(self, name: str, choices: Collection[str]) -> Any:
        value = self.get(name)
        if value is not None and not (isinstance(value, str) and value in choices):
            refuse(self.param(name), f"must be one of {', '.join(choices)}, not {str(value)[:60]!r}")
        return value

    def child(self, name: str) -> Fields:
        value = self.get(name)
        return Fields({} if value is None else value, self.param(name))

    def children(self, name: str, longest: float = math.inf) -> list[Fields]:
        return [Fields(each, f"{self.param(name)}[{at}]") for at, each in enumerate(self.array(name, longest))]

    def unsupported(self, *names: str, unless: tuple[Any, ...] = (), hint: str = "") -> None:
        """Refuse known options that cannot be honoured, but for values that ask for nothing."""
        for name in names:
            if (value := self.get(name)) is not None and value not in unless:
                refuse(self.param(name), "is not supported" + (f": {hint}" if hint else ""), "unsupported_parameter")

    def refuse_unread(self, *allowed: str) -> None:
        for name, value in self.values.items():
            if value is not None and name not in self._read and name not in allowed:
                meant = get_close_matches(name[:100], [*self._read, *allowed], 1, 0.75)
                hint = f"; {meant[0]} is" if meant else ""
                refuse(self.param(name), f"is not a known option{hint}", "unknown_parameter")

    def _of_type(self, name: str, kind: Any, description: str) -> Any:
        value = self.get(name)
        if value is not None and not isinstance(value, kind):
            refuse(self.param(name), f"must be {description}")
        return value
