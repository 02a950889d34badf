"""Errors that name the field at fault, from our own checks and from pydantic's."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from pydantic_core import ErrorDetails, PydanticCustomError, ValidationError

from triptych.errors import InvalidRequestError

MISSING, UNSUPPORTED, UNKNOWN = "missing_required_parameter", "unsupported_parameter", "unknown_parameter"
CASE = "|"  # opens the tag of a union's member, which pydantic puts in a location and which is no field
PROBLEMS = {
    "missing": "is required",
    "string_type": "must be a string",
    "bool_type": "must be true or false",
    "bytes_type": "must be an uploaded file",
}


def refuse(param: str, problem: str, code: str | None = None) -> NoReturn:
    raise InvalidRequestError(f"'{param}' {problem}.", param=param, code=code)


def fault(problem: str, field: str = "", code: str | None = None) -> PydanticCustomError:
    """For a validator to raise. pydantic knows where the value is; `field` leads further into it."""
    return PydanticCustomError("fault", "{problem}", {"problem": problem, "field": field, "code": code or ""})


def missing(field: str) -> PydanticCustomError:
    return fault(PROBLEMS["missing"], field, MISSING)


def not_among(choices: Iterable[str], value: Any) -> str:
    return f"must be one of {', '.join(choices)}, not {str(value)[:60]!r}"


@contextmanager
def blaming(param: str) -> Iterator[None]:
    """Name the field in errors from code that does not know it."""
    try:
        yield
    except InvalidRequestError as error:
        if error.param:
            raise
        raise type(error)(f"'{param}': {error}", param=param) from None


def refuse_first(error: ValidationError, path: str) -> NoReturn:
    """`path` is where the validated value lies in its request."""
    first = error.errors(include_url=False)[0]
    context = first.get("ctx", {})
    if isinstance(ours := context.get("error"), InvalidRequestError):
        raise ours from None
    for step in (*first["loc"], context.get("field", "")):
        if isinstance(step, int):
            path += f"[{step}]"
        elif step and not step.startswith(CASE):
            path += f".{step}" if path else step
    refuse(path or "body", problem_of(first), MISSING if first["type"] == "missing" else context.get("code") or None)


def problem_of(error: ErrorDetails) -> str:
    """In words that follow a field's name."""
    context = error.get("ctx", {})
    if error["type"] == "literal_error":
        return not_among(context["expected"].split("'")[1::2], error["input"])
    return context.get("problem") or PROBLEMS.get(error["type"], error["msg"])
