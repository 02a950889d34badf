"""Every kind of tool that a response may be offered, as the plain functions that a model knows."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import AfterValidator, Field

from triptych.requests.answer_shapes import GrammarText
from triptych.requests.body import Body
from triptych.requests.constraints import Array, by_shape, by_type, flat_or_under
from triptych.requests.json_schemas import JsonSchema
from triptych.requests.refusals import UNSUPPORTED, fault, refuse
from triptych.requests.tools import (
    MAX_TOOLS,
    NO_PARAMETERS,
    TOOL_NAME,
    AllowedTools,
    Function,
    FunctionName,
    PlainName,
    tool_use_of,
)
from triptych.types import Grammar, Tool, ToolUse

CallKind = Literal["function_call", "custom_tool_call", "tool_search_call"]

SEARCH = "tool_search"
DEFAULT_NAMESPACE = "functions"
# OpenAI runs these, or its models were trained on them, so they come with no schema.
HOSTED = (
    *("web_search", "web_search_2025_08_26", "web_search_preview", "web_search_preview_2025_03_11", "file_search"),
    *("code_interpreter", "image_generation", "mcp", "computer", "computer_use", "computer_use_preview", "clock"),
    *("local_shell", "shell", "apply_patch", "programmatic_tool_calling", "video_read"),
)
ONE_TEXT = NO_PARAMETERS | {"properties": {"input": {"type": "string"}}, "required": ["input"]}


class Offer(NamedTuple):
    tool: Tool  # as the model knows it
    kind: CallKind
    name: str  # as the client does
    namespace: str | None = None
    deferred: bool = False


def model_name(namespace: str | None, name: str) -> str:
    """With no dot, which some remote servers refuse."""
    return name if not namespace or namespace == DEFAULT_NAMESPACE else f"{namespace.rstrip('_')}__{name}"


class FunctionTool(Function):
    defer_loading: bool = False

    def offers(self) -> Iterator[Offer]:
        yield Offer(self.tool(), "function_call", self.name, deferred=self.defer_loading)


class FreeText(Body):
    grammar: ClassVar[None] = None


class BoundText(Body):
    syntax: Literal["lark", "regex"]
    definition: GrammarText

    @property
    def grammar(self) -> Grammar:
        return Grammar(self.syntax, self.definition)


class CustomTool(Body):
    name: PlainName
    description: str = ""
    format: Annotated[FreeText | BoundText, by_type(text=FreeText, grammar=BoundText)] = Field(default_factory=FreeText)
    defer_loading: bool = False

    def offers(self) -> Iterator[Offer]:
        """Strict, since a call with no `input` could not be passed on."""
        grammar = self.format.grammar
        told = f"\nThe input must match this {grammar.syntax} grammar:\n{grammar.definition}" if grammar else ""
        tool = Tool(self.name, (self.description + told).strip(), ONE_TEXT, strict=True, input_grammar=grammar)
        yield Offer(tool, "custom_tool_call", self.name, deferred=self.defer_loading)


_CALLABLE = {"function": flat_or_under("function", FunctionTool), "custom": CustomTool}


class Namespace(Body):
    name: PlainName
    description: str = ""
    tools: Annotated[tuple[Annotated[Any, by_type("function", **_CALLABLE)], ...], Array(MAX_TOOLS)]

    def offers(self) -> Iterator[Offer]:
        """The namespace is described once, with its first tool."""
        about = self.description
        for offer in (offer for each in self.tools for offer in each.offers()):
            if not TOOL_NAME.fullmatch(name := model_name(self.name, offer.name)):
                refuse("tools", f"has {offer.name!r}, whose name and namespace come to over 128 characters")
            tool = replace(offer.tool, name=name, description=f"{about}\n{offer.tool.description}".strip())
            yield offer._replace(tool=tool, namespace=self.name)
            about = ""


class ToolSearch(Body):
    execution: Literal["server", "client"] = "server"
    description: str = ""
    parameters: JsonSchema | None = None

    def offers(self) -> Iterator[Offer]:
        if self.execution == "client":
            yield Offer(Tool(SEARCH, self.description, self.parameters or NO_PARAMETERS), "tool_search_call", SEARCH)


class HostedTool(Body):
    def offers(self) -> Iterator[Offer]:
        yield from ()


_KINDS = _CALLABLE | {"namespace": Namespace, SEARCH: ToolSearch} | dict.fromkeys(HOSTED, HostedTool)
Definition = FunctionTool | CustomTool | Namespace | ToolSearch | HostedTool
Definitions = Annotated[tuple[Annotated[Definition, by_type("function", **_KINDS)], ...], Array(MAX_TOOLS)]


class Chosen(Body):
    name: str
    namespace: str | None = None


def _refuse_forcing(_: Any) -> None:
    raise fault("is not supported: it forces a hosted tool, and none runs here", code=UNSUPPORTED)


_NAMED = {"function": flat_or_under("function", Chosen), "custom": Chosen}
_Allowed = Annotated[
    Chosen | HostedTool, by_type("function", **_NAMED, namespace=Chosen, **dict.fromkeys((*HOSTED, SEARCH), HostedTool))
]


class SomeAllowed(Body):
    mode: Literal["auto", "required"] = "auto"
    tools: Annotated[tuple[_Allowed, ...], Array(MAX_TOOLS)] = ()


_FORCED = dict.fromkeys(HOSTED, Annotated[Any, AfterValidator(_refuse_forcing)])
_ONE_OR_SOME = by_type("function", **_NAMED, allowed_tools=flat_or_under("allowed_tools", SomeAllowed), **_FORCED)
Selection = Annotated[
    str | Chosen | SomeAllowed, by_shape(object=Annotated[Any, _ONE_OR_SOME], other=Literal["auto", "none", "required"])
]


class Toolbox:
    def __init__(self, given: Iterable[Definition], added: Iterable[Definition] = ()) -> None:
        """`added` are those that items of the input have brought in, which take the place of any of their name."""
        later = {offer.tool.name: offer._replace(deferred=False) for each in added for offer in each.offers()}
        first = [offer for each in given for offer in each.offers() if offer.tool.name not in later]
        self._offers = [*first, *later.values()]

    def offer_of(self, name: str) -> Offer:
        """A model's table in --config may bring tools of its own."""
        plain = Offer(Tool(name, "", NO_PARAMETERS), "function_call", name)
        return next((offer for offer in self._offers if offer.tool.name == name), plain)

    def tool_use(self, selection: str | Chosen | SomeAllowed, parallel: bool) -> ToolUse:
        """A deferred tool stays out of the prompt only where the client can search for it."""
        choice: Any = selection
        named: list[str] = []
        if isinstance(selection, Chosen):
            named = self._names_of(selection)
            choice = FunctionName(name=named[0])
        elif isinstance(selection, SomeAllowed):
            named = [name for each in selection.tools if isinstance(each, Chosen) for name in self._names_of(each)]
            choice = AllowedTools.model_construct(mode=selection.mode, tools=tuple(named))
        searchable = any(offer.kind == "tool_search_call" for offer in self._offers)
        shown = (each.tool for each in self._offers if not (searchable and each.deferred) or each.tool.name in named)
        return tool_use_of(tuple(shown), choice, parallel)

    def _names_of(self, chosen: Chosen) -> list[str]:
        """Clients also name a tool without its namespace, or a whole namespace."""
        full = model_name(chosen.namespace, chosen.name)
        if chosen.namespace or any(offer.tool.name == full for offer in self._offers):
            return [full]
        return [offer.tool.name for offer in self._offers if chosen.name in (offer.name, offer.namespace)] or [full]
