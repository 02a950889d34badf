"""Tools and the choice among them. Chat nests these one level deeper than Responses, and both take either form."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, ValidateAs, field_validator, model_validator

from triptych.requests.body import Body
from triptych.requests.constraints import Array, by_shape, by_type, flat_or_under
from triptych.requests.json_schemas import JsonSchema
from triptych.requests.refusals import fault, refuse
from triptych.types import Tool, ToolUse

MAX_TOOLS = 256
TOOL_NAME = re.compile(r"[\w.:-]{1,128}", re.ASCII)
NO_PARAMETERS = {"type": "object", "properties": {}, "additionalProperties": False}


def _plain(name: str) -> str:
    if not TOOL_NAME.fullmatch(name):
        raise fault("may have only letters, digits and _ . : - and at most 128 of them")
    return name


PlainName = Annotated[str, AfterValidator(_plain)]


class Function(Body):
    name: PlainName
    parameters: JsonSchema | None = None
    description: str = ""
    strict: bool = False

    @field_validator("parameters")
    @classmethod
    def _of_an_object(cls, schema: Mapping[str, Any]) -> Mapping[str, Any]:
        if schema.get("type", "object") != "object":
            raise fault("must describe an object")
        return schema

    def tool(self) -> Tool:
        return Tool(self.name, self.description, self.parameters or NO_PARAMETERS, self.strict)


class FunctionName(Body):
    name: str


_Named = flat_or_under("function", FunctionName)
OfferedTool = Annotated[
    Tool, by_type("function", function=flat_or_under("function", Function)), AfterValidator(Function.tool)
]
ToolName = Annotated[str, ValidateAs(_Named, lambda function: function.name)]


class AllowedTools(Body):
    mode: Literal["auto", "required"] = "auto"
    tools: Annotated[tuple[ToolName, ...], Array()] = ()


_ONE_OR_SOME = by_type("function", function=_Named, allowed_tools=flat_or_under("allowed_tools", AllowedTools))
ToolChoice = Annotated[
    str | FunctionName | AllowedTools,
    by_shape(object=Annotated[Any, _ONE_OR_SOME], other=Literal["auto", "none", "required"]),
]


class ToolOptions(Body):
    tools: Annotated[tuple[OfferedTool, ...], Array(MAX_TOOLS)] = ()
    parallel_tool_calls: bool = True
    tool_choice: ToolChoice = "auto"

    def tool_use(self) -> ToolUse:
        return tool_use_of(self.tools, self.tool_choice, self.parallel_tool_calls)

    @model_validator(mode="after")
    def _choice_is_on_offer(self) -> Self:
        self.tool_use()
        return self


def tool_use_of(tools: tuple[Tool, ...], choice: str | FunctionName | AllowedTools, parallel: bool) -> ToolUse:
    """Refuses a choice that the tools cannot meet."""
    if len(tools) > MAX_TOOLS:
        refuse("tools", f"come to {len(tools)}; the limit is {MAX_TOOLS}")
    if len(names := {tool.name for tool in tools}) < len(tools):
        refuse("tools", "has two tools of one name")
    match choice:
        case FunctionName():
            named, use = {choice.name}, ToolUse(tools, required=True, only=choice.name, parallel=False)
        case AllowedTools():
            named = set(choice.tools)
            allowed = tuple(tool for tool in tools if tool.name in named)
            use = ToolUse(allowed, required=choice.mode == "required", parallel=parallel)
        case "none":
            return ToolUse(forbidden=True)
        case _:
            named, use = set(), ToolUse(tools, required=choice == "required", parallel=parallel)
    if unknown := named - names:
        refuse("tool_choice", f"names {min(unknown)[:128]!r}, which is not among the tools")
    if use.required and not use.tools:
        refuse("tool_choice", "requires a call, but there are no tools")
    return use
