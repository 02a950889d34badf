"""Tools as Anthropic's clients define and choose them, and which are on offer by the end of a conversation."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from triptych.requests.body import Body
from triptych.requests.constraints import Array, JsonObject, Unsupported
from triptych.requests.json_schemas import JsonSchema, as_json
from triptych.requests.refusals import missing
from triptych.requests.tools import Function, FunctionName, tool_use_of
from triptych.types import Tool, ToolUse

_OwnTools = Unsupported(unless=("custom",), hint="Anthropic's own tools are not here; give a tool an input_schema")


class ToolKind(Body):
    type: Annotated[None, _OwnTools] = None


class ToolDefinition(Function, ToolKind):
    parameters: JsonSchema = Field(alias="input_schema")
    input_examples: Annotated[tuple[JsonObject, ...], Array()] = ()
    defer_loading: bool = False

    def tool(self) -> Tool:
        examples = (f"Example input: {as_json(each, ensure_ascii=False)}" for each in self.input_examples)
        return replace(super().tool(), description="\n".join(filter(None, (self.description, *examples))))


class ToolChange(NamedTuple):
    name: str
    offered: bool
    definition: ToolDefinition | None = None  # of a tool that is not among the request's


class ToolSelection(Body):
    type: Literal["auto", "any", "tool", "none"]
    name: str = ""
    disable_parallel_tool_use: bool = False

    def among(self, definitions: tuple[ToolDefinition, ...], changes: Iterable[ToolChange]) -> ToolUse:
        """A deferred tool stays out of the prompt until a message brings it in, or it is the one chosen."""
        added: dict[str, ToolDefinition] = {}
        offered = {self.name: True} if self.type == "tool" else {}
        for change in changes:
            offered[change.name] = change.offered
            added |= {change.name: change.definition} if change.definition else {}
        known = [*(each for each in definitions if each.name not in added), *added.values()]
        tools = tuple(each.tool() for each in known if offered.get(each.name, not each.defer_loading))
        choice = FunctionName(name=self.name) if self.type == "tool" else self.type.replace("any", "required")
        return tool_use_of(tools, choice, parallel=not self.disable_parallel_tool_use)

    @model_validator(mode="after")
    def _names_its_tool(self) -> Self:
        if self.type == "tool" and not self.name:
            raise missing("name")
        return self
