"""The items of a Responses input, as chat messages."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ValidateAs

from triptych.protocols.openai.responses.toolbox import SEARCH, Definitions, model_name
from triptych.requests.attachments import AskedDetail, AttachedPicture, AttachmentReader, Part
from triptych.requests.body import Body
from triptych.requests.constraints import Array, JsonObject, Unsupported, by_type
from triptych.requests.json_schemas import as_json
from triptych.requests.messages import InputFile, RefusalPart, TextPart, VideoPart, content_of
from triptych.types import Message, ToolCall


class InputImage(Body):
    file_id: Annotated[None, Unsupported(hint="there is no file store; send a data URL")] = None
    image_url: str
    detail: AskedDetail = "auto"

    def part(self) -> Part:
        return AttachedPicture("image_url", self.image_url, self.detail)


Content = Annotated[
    str | tuple[Part, ...],
    content_of(
        input_text=TextPart,
        output_text=TextPart,
        text=TextPart,
        refusal=RefusalPart,
        input_image=InputImage,
        input_file=InputFile,
        video_url=VideoPart,
    ),
]
Thoughts = Annotated[tuple[Annotated[str, ValidateAs(TextPart, lambda part: part.text)], ...], Array()]


class MessageItem(Body):
    role: Literal["user", "assistant", "system", "developer"]
    content: Content

    def message(self, attachments: AttachmentReader, path: str) -> Message:
        role = "system" if self.role == "developer" else self.role
        return Message(role, attachments.open(self.content, f"{path}.content"))


class CallItem(Body):
    call_id: str
    name: str
    namespace: str | None = None
    arguments: str = ""

    def message(self, attachments: AttachmentReader, path: str) -> Message:
        return _calling(self.call_id, model_name(self.namespace, self.name), self.arguments or "{}")


class CustomCallItem(Body):
    call_id: str
    name: str
    namespace: str | None = None
    input: str

    def message(self, attachments: AttachmentReader, path: str) -> Message:
        arguments = as_json({"input": self.input}, ensure_ascii=False)
        return _calling(self.call_id, model_name(self.namespace, self.name), arguments)


class SearchCallItem(Body):
    call_id: str = ""
    arguments: JsonObject

    def message(self, attachments: AttachmentReader, path: str) -> Message:
        return _calling(self.call_id, SEARCH, as_json(self.arguments, ensure_ascii=False))


class AddedTools(Body):
    tools: Definitions

    def message(self, attachments: AttachmentReader, path: str) -> Message | None:
        return None


class FoundTools(AddedTools):
    call_id: str = ""

    def message(self, attachments: AttachmentReader, path: str) -> Message:
        names = ", ".join(offer.tool.name for each in self.tools for offer in each.offers())
        text = f"These tools can now be called: {names}." if names else "No tool was found."
        return Message("tool", (text,), tool_call_id=self.call_id)


class CallOutputItem(Body):
    output: Content
    call_id: str

    def message(self, attachments: AttachmentReader, path: str) -> Message:
        return Message("tool", attachments.open(self.output, f"{path}.output"), tool_call_id=self.call_id)


class ReasoningItem(Body):
    content: Thoughts = ()
    summary: Thoughts = ()

    @classmethod
    def prepare(cls, given: dict[str, Any]) -> dict[str, Any]:
        return given | {"summary": ()} if given.get("content") else given

    def message(self, attachments: AttachmentReader, path: str) -> Message:
        return Message("assistant", reasoning="\n".join(self.content or self.summary))


class ItemReference(Body):
    """To an output item of a stored response, which takes its place before the input is read."""

    id: str


def _typed(item: Any) -> Any:
    """A reference may leave out its type, as a message may."""
    is_reference = isinstance(item, dict) and [name for name, value in item.items() if value is not None] == ["id"]
    return item | {"type": "item_reference"} if is_reference else item


Item = Annotated[
    Any,
    by_type(
        "message",
        message=MessageItem,
        function_call=CallItem,
        function_call_output=CallOutputItem,
        custom_tool_call=CustomCallItem,
        custom_tool_call_output=CallOutputItem,
        tool_search_call=SearchCallItem,
        tool_search_output=FoundTools,
        additional_tools=AddedTools,
        reasoning=ReasoningItem,
        item_reference=ItemReference,
    ),
    BeforeValidator(_typed),
]


def listed(given: Any) -> Any:
    """An `input`, as items."""
    return [{"role": "user", "content": given}] if isinstance(given, str) else given


def in_turns(messages: Iterable[Message | None]) -> list[Message]:
    """An assistant's turn is several items here, and one message to a chat template."""
    turns: list[Message] = []
    for message in filter(None, messages):
        last = turns[-1] if turns else None
        if (
            last
            and last.role == message.role == "assistant"
            and not message.reasoning
            and not (last.text and message.text)
        ):
            message = replace(
                turns.pop(), parts=last.parts + message.parts, tool_calls=last.tool_calls + message.tool_calls
            )
        turns.append(message)
    return turns


def _calling(call_id: str, name: str, arguments: str) -> Message:
    return Message("assistant", tool_calls=(ToolCall(call_id, name, arguments),))
