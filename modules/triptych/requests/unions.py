"""Unions whose member is picked by a look at the value.

pydantic's plain unions try every member and report the faults of all, which is slow and names no one field.
"""

from collections.abc import Callable, Mapping
from operator import itemgetter
from typing import Annotated, Any

from pydantic import AfterValidator, GetCoreSchemaHandler, GetJsonSchemaHandler
from pydantic_core import CoreSchema, core_schema
from typing_extensions import TypedDict

from triptych.requests.body import without_nulls
from triptych.requests.refusals import CASE, fault, missing, not_among

Json = dict[str, Any]


class _Union:
    """An annotation whose cases, which are types, take the place of the type that it is on."""

    def __init__(self, cases: Mapping[str, Any], pick: Callable[[Any], str]) -> None:
        self.cases = cases
        self._pick = pick

    def check(self, value: Any) -> Any:
        """Raise unless the value has a case."""
        return value

    def describe(self, name: str, schema: Json) -> Json:
        return schema

    def __get_pydantic_core_schema__(self, source: type, handler: GetCoreSchemaHandler) -> CoreSchema:
        choices: dict[Any, Any] = {CASE + name: handler.generate_schema(case) for name, case in self.cases.items()}
        union = core_schema.tagged_union_schema(choices, lambda value: CASE + self._pick(value))
        return core_schema.no_info_before_validator_function(self.check, union)

    def __get_pydantic_json_schema__(self, schema: Any, handler: GetJsonSchemaHandler) -> Json:
        while schema["type"] != "tagged-union":  # past the validators around it
            schema = schema["schema"]
        cases = [self.describe(tag.removeprefix(CASE), handler(case)) for tag, case in schema["choices"].items()]
        return {"anyOf": cases}


class ByShape(_Union):
    """Cases for a `text`, an `array`, an `object` or any `other` value. With no `other`, such a value has `problem`."""

    SHAPES: Mapping[str, Any] = {"text": str, "array": list | tuple, "object": Mapping}

    def __init__(self, problem: str = "", **cases: Any) -> None:
        super().__init__(cases, self._shape_of)
        self._problem = problem

    def check(self, value: Any) -> Any:
        if self._shape_of(value) not in self.cases:
            raise fault(self._problem)
        return value

    def _shape_of(self, value: Any) -> str:
        return next((name for name in self.cases if isinstance(value, self.SHAPES.get(name, ()))), "other")


class ByType(_Union):
    """Objects, told apart by their `type`, which is required unless it has a `default`."""

    def __init__(self, default: str | None = None, **cases: Any) -> None:
        super().__init__(cases, lambda given: given.get("type", default))
        self._default = default

    def check(self, value: Any) -> Json:
        given = without_nulls(value)
        if (kind := given.get("type", self._default)) is None:
            raise missing("type")
        if not (isinstance(kind, str) and kind in self.cases):
            raise fault(not_among(self.cases, kind), "type")
        return given

    def describe(self, name: str, schema: Json) -> Json:
        required = {} if name == self._default else {"required": ["type"]}
        return {"allOf": [{"type": "object", "properties": {"type": {"const": name}}, **required}, schema]}


class _Nesting(_Union):
    def check(self, value: Any) -> Json:
        return without_nulls(value)


def flat_or_under(key: str, inner: Any) -> Any:
    """The type of an object that has `inner`'s fields itself, or one level down. Either way it is read as `inner`."""
    outer: Any = TypedDict(f"Nested{inner.__name__}", {key: inner})  # type: ignore[misc]
    cases = {"nested": Annotated[outer, AfterValidator(itemgetter(key))], "flat": inner}
    return Annotated[inner, _Nesting(cases, lambda given: "nested" if key in given else "flat")]
