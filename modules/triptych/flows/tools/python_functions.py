"""A Python function as a tool. Its signature gives the schema, and its docstring the descriptions."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from typing import Annotated, Any

import docstring_parser
from pydantic import ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_json

from triptych.errors import InvalidRequestError
from triptych.flows.tools.runnable import Runnable, ToolError
from triptych.streams.stream import Stream


class _Untitled(GenerateJsonSchema):
    """A title would only repeat a parameter's name, at the cost of tokens."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def as_runnable(function: Callable[..., Any], loop: asyncio.AbstractEventLoop | None = None) -> Runnable:
    """A coroutine runs on `loop`, the caller's, where what it holds may belong."""
    named = getattr(function, "func", function)  # of a partial
    name = getattr(named, "__name__", type(named).__name__)
    if name == "<lambda>":
        raise InvalidRequestError("A tool needs a name, so it cannot be a lambda.", param="tools")
    docstring = docstring_parser.parse(inspect.getdoc(named) or "")
    try:
        parameters = _open_parameters(function)
        notes = {each.arg_name: each.description for each in docstring.params}
        # By alias, since a parameter may be called `schema` or `_private`.
        fields = {f"p{at}": _field(each, notes.get(each.name)) for at, each in enumerate(parameters)}
        checker = create_model(name, __config__=ConfigDict(extra="forbid"), **fields)
        schema = checker.model_json_schema(schema_generator=_Untitled)
    except (PydanticUserError, NameError, TypeError, ValueError) as error:
        cause = str(error).partition("\n")[0].partition(". Set")[0]
        raise InvalidRequestError(f"The signature of {name} gives no JSON schema: {cause}.", param="tools") from None
    del schema["title"]

    def run(arguments: dict[str, Any], stream: Stream) -> str:
        try:
            checked = checker.model_validate(arguments)
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
            raise ToolError(f"Wrong arguments. {'; '.join(faults)}.") from None
        values = {each.name: getattr(checked, key) for key, each in zip(fields, parameters, strict=True)}
        by_place = [values.pop(each.name) for each in parameters if each.kind is each.POSITIONAL_ONLY]
        result = function(*by_place, **values)
        if inspect.isawaitable(result):
            result = _awaited(result, loop, stream)
        return result if isinstance(result, str) else to_json(result, fallback=str, bytes_mode="base64").decode()

    return Runnable(name, (docstring.description or "").strip(), schema, run)


def _open_parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """What a partial has bound, such as a key, is not the model's to see or to change."""
    bound = getattr(function, "keywords", ())
    every = inspect.signature(function, eval_str=True).parameters.values()
    return [
        each for each in every if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD) and each.name not in bound
    ]


def _field(parameter: inspect.Parameter, note: str | None) -> Any:
    kind = Any if parameter.annotation is parameter.empty else parameter.annotation
    described = Field(alias=parameter.name, description=note) if note else Field(alias=parameter.name)
    return Annotated[kind, described], ... if parameter.default is parameter.empty else parameter.default


def _awaited(result: Awaitable[Any], loop: asyncio.AbstractEventLoop | None, stream: Stream) -> Any:
    async def wait() -> Any:
        return await result

    if loop is None:
        return asyncio.run(wait())
    future = asyncio.run_coroutine_threadsafe(wait(), loop)
    stream.on_end(future.cancel)
    return future.result()
