"""A Responses request as a chat request."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidateAs, model_validator

from triptych.protocols.openai.envelope import PlainStreamOptions
from triptych.requests.attachments import AskedDetail, AttachedPicture, AttachmentReader, Part
from triptych.requests.body import Body
from triptych.requests.chat_body import Effort, Verbosity
from triptych.requests.constraints import ONE_PARAM, Array, JsonObject, Unsupported
from triptych.requests.inputs import Name
from triptych.requests.json_schemas import AnswerSchema
from triptych.requests.messages import RefusalPart, TextPart, check_count, content_of
from triptych.requests.refusals import MISSING, fault, refuse
from triptych.requests.sampling_options import Count, Positive, SamplingOptions, TopLogprobs
from triptych.requests.tools import ToolOptions
from triptych.requests.unions import ByType
from triptych.settings import Limits
from triptych.streams.stream import Stream
from triptych.types import ChatRequest, Message, ToolCall


class InputImage(Body):
    file_id: Annotated[None, Unsupported(hint="there is no file store; send a data URL")] = None
    image_url: str
    detail: AskedDetail = "auto"

    def part(self) -> Part:
        return AttachedPicture("image_url", self.image_url, self.detail)


Content = Annotated[
    str | tuple[Part, ...],
    content_of(input_text=TextPart, output_text=TextPart, text=TextPart, refusal=RefusalPart, input_image=InputImage),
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
    arguments: str = ""

    def message(self, attachments: AttachmentReader, path: str) -> Message:
        return Message("assistant", tool_calls=(ToolCall(self.call_id, self.name, self.arguments or "{}"),))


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


def listed(given: Any) -> Any:
    """An `input`, as items."""
    return [{"role": "user", "content": given}] if isinstance(given, str) else given


Item = Annotated[
    MessageItem | CallItem | CallOutputItem | ReasoningItem,
    ByType(
        "message",
        message=MessageItem,
        function_call=CallItem,
        function_call_output=CallOutputItem,
        reasoning=ReasoningItem,
    ),
]
_NotHere = Annotated[None, Unsupported(unless=([],))]
_Summary = Annotated[None, Unsupported(unless=("auto",), hint="the whole reasoning is returned")]
# Reasoning is returned in the clear, so there is nothing to encrypt, and images are never dropped.
Included = Literal["message.output_text.logprobs", "reasoning.encrypted_content", "message.input_image.image_url"]


class EarlierItems(Body):
    """Those of the previous response, and of everything before it."""

    items: Annotated[tuple[Item, ...], Array()]


class TextOptions(Body):
    verbosity: Verbosity = None
    format: AnswerSchema = None


class ReasoningOptions(Body):
    summary: _Summary = None
    generate_summary: _Summary = None
    effort: Effort | None = None


class ResponseInput(ToolOptions, SamplingOptions):
    previous_response_id: str | None = None
    conversation: _NotHere = None
    prompt: _NotHere = None
    moderation: _NotHere = None
    context_management: _NotHere = None
    background_options: _NotHere = None
    personality: _NotHere = None
    image: _NotHere = None
    background: Annotated[None, Unsupported(unless=(False,))] = None
    stream_options: PlainStreamOptions | None = None
    max_tool_calls: Count | None = None  # it limits built-in tools, of which there are none
    text: TextOptions = Field(default_factory=TextOptions)
    reasoning: ReasoningOptions = Field(default_factory=ReasoningOptions)
    max_output_tokens: Positive | None = None
    include: Annotated[tuple[Included, ...], Array(), ONE_PARAM] = ()
    top_logprobs: TopLogprobs = 0
    instructions: str = ""
    model: Name = "default"
    chat_template_kwargs: JsonObject | None = None
    truncation: Literal["auto", "disabled"] = "disabled"
    input: Annotated[
        tuple[Item, ...], Array("max_messages"), BeforeValidator(listed, json_schema_input_type=str | list[Item])
    ] = ()

    def options(self) -> dict[str, Any]:
        options = super().options() | ({"max_tokens": self.max_output_tokens} if self.max_output_tokens else {})
        if self.top_logprobs or "message.output_text.logprobs" in self.include:
            options["top_logprobs"] = self.top_logprobs
        return options

    def request(self, earlier: Sequence[Any], limits: Limits, stream: Stream) -> ChatRequest:
        """May block, to fetch pictures."""
        if not (earlier or self.input):
            refuse("input", "is required", MISSING)
        check_count(len(earlier) + len(self.input), "input", limits)
        items = [("previous_response_id", item) for item in EarlierItems.read({"items": earlier}, limits).items]
        items += [(f"input[{at}]", item) for at, item in enumerate(self.input)]
        attachments = AttachmentReader(limits, stream)
        rules = [Message("system", (self.instructions,))] if self.instructions else []
        has_format = "format" in self.text.model_fields_set
        return ChatRequest(
            messages=(*rules, *_in_turns(item.message(attachments, path) for path, item in items)),
            model=self.model,
            options=self.options(),
            tool_use=self.tool_use(),
            schema=self.text.format,
            template_arguments=self.chat_template_kwargs or {},
            reasoning_effort=self.reasoning.effort,
            drop_old_turns=self.truncation == "auto",
            stated=frozenset(self.model_fields_set | ({"response_format"} if has_format else set())),
        )

    @model_validator(mode="after")
    def _one_answer(self) -> Self:
        if self.samples > 1:
            raise fault("must be 1: a response has one answer", "n")
        return self


class CreateResponse(ResponseInput):
    stream: bool = False
    store: bool = True


def _in_turns(messages: Iterable[Message]) -> list[Message]:
    """An assistant's turn is several items here, and one message to a chat template."""
    turns: list[Message] = []
    for message in messages:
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
