"""Content blocks. Each is cut down to a part of a message, or to one of the small tuples here."""

from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, Field

from triptych.protocols.anthropic import signatures
from triptych.protocols.anthropic.definitions import ToolChange, ToolDefinition
from triptych.requests.attachments import AttachedFile, AttachedPicture, Part, encoded_file
from triptych.requests.body import Body
from triptych.requests.constraints import JsonObject, Unsupported, by_type
from triptych.requests.json_schemas import as_json
from triptych.requests.messages import TextPart, content_of
from triptych.requests.refusals import UNSUPPORTED, fault
from triptych.types import ToolCall


class Thought(NamedTuple):
    text: str


class CallResult(NamedTuple):
    call_id: str
    content: tuple[Part | ToolChange, ...]
    failed: bool


Block = Part | Thought | ToolCall | CallResult | ToolChange
Texts = Annotated[str | tuple[str, ...], content_of(text=TextPart)]


def as_blocks(content: str | tuple[Any, ...]) -> tuple[Any, ...]:
    return (content,) if isinstance(content, str) else content


def _refused(reason: str) -> Any:
    """A kind of source that is known, and cannot be read here."""

    def refuse_kind(_: Any) -> None:
        raise fault(f"is not supported: {reason}", code=UNSUPPORTED)

    return Annotated[Any, AfterValidator(refuse_kind)]


_StoredFile = _refused("there is no file store; send the content itself")


class EncodedSource(Body):
    data: str

    def picture(self) -> AttachedPicture:
        return AttachedPicture("source.data", f"data:;base64,{self.data}")  # the bytes tell their own type

    def file(self) -> AttachedFile:
        return encoded_file("source.data", self.data, "")


class LinkedSource(Body):
    url: str

    def picture(self) -> AttachedPicture:
        return AttachedPicture("source.url", self.url)

    def file(self) -> AttachedFile:
        return AttachedFile("source.url", self.url)


class ImageBlock(Body):
    source: Annotated[EncodedSource | LinkedSource, by_type(base64=EncodedSource, url=LinkedSource, file=_StoredFile)]
    transformations: Annotated[None, Unsupported(unless=({}, {"oversized_image": "downsize"}))] = None

    def part(self) -> Block:
        return self.source.picture()


class BlocksSource(Body):
    content: Texts

    def file(self) -> AttachedFile:
        return AttachedFile("source", "\n".join(as_blocks(self.content)).encode("utf-8-sig"), is_text=True)


class PlainSource(BlocksSource):
    content: str = Field(alias="data")


class Citable(Body):
    title: str = ""
    citations: Annotated[None, Unsupported(unless=({}, {"enabled": False}))] = None


class DocumentBlock(Citable):
    source: Annotated[
        BlocksSource | EncodedSource | LinkedSource,
        by_type(text=PlainSource, content=BlocksSource, base64=EncodedSource, url=LinkedSource, file=_StoredFile),
    ]
    context: str = ""

    def part(self) -> Block:
        return self.source.file()._replace(name=self.title, note=self.context)


class SearchResultBlock(Citable):
    source: str
    content: Texts

    def part(self) -> Block:
        return "\n".join(filter(None, (self.title, self.source, *as_blocks(self.content))))


class ThinkingBlock(Body):
    thinking: str
    signature: str = ""

    def part(self) -> Block:
        return Thought(self.thinking or signatures.omitted_in(self.signature))


class RedactedThinkingBlock(Body):
    def part(self) -> Block:
        """Only the server that wrote it can read it."""
        return Thought("")


class ToolUseBlock(Body):
    id: str
    name: str
    input: JsonObject

    def part(self) -> Block:
        return ToolCall(self.id, self.name, as_json(self.input, ensure_ascii=False))


class ToolReferenceBlock(Body):
    """What a client's own tool search has found."""

    tool_name: str

    def part(self) -> Block:
        return ToolChange(self.tool_name, offered=True)


_READABLE = {"text": TextPart, "image": ImageBlock, "document": DocumentBlock, "search_result": SearchResultBlock}


class ToolResultBlock(Body):
    tool_use_id: str
    content: Annotated[str | tuple[Any, ...], content_of(**_READABLE, tool_reference=ToolReferenceBlock)] = ()
    is_error: bool = False

    def part(self) -> Block:
        return CallResult(self.tool_use_id, as_blocks(self.content), self.is_error)


class NamedTool(Body):
    type: Literal["tool_reference"]
    name: str


class InlineTool(Body):
    definition: ToolDefinition


class ToolAdditionBlock(Body):
    tool: Annotated[NamedTool | InlineTool, by_type(tool_reference=NamedTool, tool_definition=InlineTool)]

    def part(self) -> Block:
        if isinstance(self.tool, NamedTool):
            return ToolChange(self.tool.name, offered=True)
        return ToolChange(self.tool.definition.name, offered=True, definition=self.tool.definition)


class ToolRemovalBlock(Body):
    tool: NamedTool

    def part(self) -> Block:
        return ToolChange(self.tool.name, offered=False)


Blocks = Annotated[
    str | tuple[Any, ...],
    content_of(
        **_READABLE,
        thinking=ThinkingBlock,
        redacted_thinking=RedactedThinkingBlock,
        tool_use=ToolUseBlock,
        tool_result=ToolResultBlock,
        tool_addition=ToolAdditionBlock,
        tool_removal=ToolRemovalBlock,
    ),
]
