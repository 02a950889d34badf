"""The limits on JSON as a whole, which come before any field is looked at."""

import json
import math
from typing import Any

from triptych.errors import InvalidRequestError, TooLargeError
from triptych.settings import Limits

VALUES_A_MEGABYTE, FEWEST_VALUES = 32_000, 100_000  # of the limit on size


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
