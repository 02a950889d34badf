"""What a field may hold, as annotations: `Annotated[int, Range(0, 20)]`.

A limit given as text is the name of a setting, which `Body.read` hands to the validators.
"""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, cast

from pydantic import (
    BeforeValidator,
    Field,
    GetCoreSchemaHandler,
    GetJsonSchemaHandler,
    GetPydanticSchema,
    PlainValidator,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)
from pydantic_core import CoreSchema, core_schema

from triptych.requests.body import as_mapping
from triptych.requests.refusals import UNSUPPORTED, fault, problem_of

Limit = int | str


@dataclass(frozen=True)
class Range:
    """For an int or a float. numpy's numbers count, and so does 3.0 as a whole number; true and "3" do not."""

    low: float
    high: float | None = None

    def __get_pydantic_core_schema__(self, source: type, handler: GetCoreSchemaHandler) -> CoreSchema:
        low, high = self.low, self.high
        problem = f"must be at least {low:.10g}" if high is None else f"must be from {low:.10g} to {high:.10g}"
        bounded = handler.generate_schema(Annotated[source, Field(ge=low, le=high)])
        worded = core_schema.custom_error_schema(bounded, "fault", custom_error_message=problem)
        return core_schema.no_info_before_validator_function(_whole if source is int else _real, worded)


@dataclass(frozen=True)
class UpTo:
    """The setting that caps a count."""

    limit: str

    def __get_pydantic_core_schema__(self, source: type, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.with_info_after_validator_function(self._check, handler(source))

    def _check(self, count: int, info: ValidationInfo) -> int:
        if count > (most := getattr(info.context, self.limit)):
            raise fault(f"must be from 1 to {most}")
        return count


@dataclass(frozen=True)
class Array:
    """For every `tuple[X, ...]`. Its length is checked before any entry, and its first bad entry ends the checks."""

    longest: Limit | None = None

    def __get_pydantic_core_schema__(self, source: type, handler: GetCoreSchemaHandler) -> CoreSchema:
        bounds = {"max_length": self.longest} if isinstance(self.longest, int) else {}
        entries = cast(CoreSchema, {**handler(source), "fail_fast": True, **bounds})
        return core_schema.with_info_before_validator_function(self._check, entries)

    def _check(self, value: Any, info: ValidationInfo) -> tuple[Any, ...]:
        if not isinstance(value, list | tuple):
            raise fault("must be an array")
        if self.longest is not None:
            check_length(value, getattr(info.context, self.longest) if isinstance(self.longest, str) else self.longest)
        return tuple(value)


@dataclass(frozen=True, eq=False)
class Unsupported:
    """A known option that cannot be honoured, but for the values that ask for nothing."""

    unless: tuple[Any, ...] = ()
    hint: str = ""

    def __get_pydantic_core_schema__(self, source: type, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_plain_validator_function(self.check)

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return {"enum": [None, *self.unless], "description": f"This {self._problem}."}

    def check(self, value: Any, field: str = "") -> None:
        if value is not None and value not in self.unless:
            raise fault(self._problem, field, UNSUPPORTED)

    @property
    def _problem(self) -> str:
        return "is not supported" + (f": {self.hint}" if self.hint else "")


def check_length(entries: Any, longest: int) -> None:
    if len(entries) > longest:
        raise fault(f"has {len(entries)} entries; the limit is {longest}")


def _whole(value: Any) -> int:
    if type(value) is int:  # a prompt can be a million of these
        return value
    whole = isinstance(value, numbers.Integral) or (isinstance(value, float) and value.is_integer())
    if isinstance(value, bool) or not whole:
        raise fault("must be a whole number")
    return int(value)


def _real(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise fault("must be a number")
    return value if isinstance(value, int) else float(value)  # an int can be too large to convert


def _as_one_param(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    try:
        return validate(value)
    except ValidationError as error:
        first = error.errors(include_url=False)[0]
        in_array = any(isinstance(step, int) for step in first["loc"])
        raise fault("has an entry that " * in_array + problem_of(first)) from None


# For a dict. pydantic 2.12, to which a Space is held, takes `Field(fail_fast=True)` only on sequences.
FIRST_FAULT_ONLY = GetPydanticSchema(lambda source, handler: cast(CoreSchema, {**handler(source), "fail_fast": True}))
ONE_PARAM = WrapValidator(_as_one_param)  # a fault in an entry is blamed on the field, with no index or key
EMPTY_IS_UNSET = BeforeValidator(lambda value: as_mapping(value) or None)
OBJECT_OR_EMPTY: Any = Field(default_factory=dict, validate_default=True)  # if it is left out, its fields are missed

JsonObject = Annotated[Mapping[str, Any], PlainValidator(as_mapping, json_schema_input_type=dict[str, Any])]
Refused = Annotated[None, Unsupported()]
