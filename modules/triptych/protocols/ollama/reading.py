"""Ollama's bodies, as requests."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import count
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    PlainValidator,
    ValidateAs,
    ValidationInfo,
    field_validator,
    model_validator,
)

from triptych.protocols.ollama.carried_context import read_context
from triptych.protocols.ollama.model_options import ForModel
from triptych.requests.attachments import AttachedPicture, AttachmentReader
from triptych.requests.body import Body, without_nulls
from triptych.requests.constraints import Array, Unsupported, by_shape
from triptych.requests.json_schemas import JsonSchema
from triptych.requests.messages import MAX_PARTS, NEWEST_IF_TRUNCATING, FunctionCall, check_count, newest_turns
from triptych.requests.refusals import fault
from triptych.requests.sampling_options import Count, TokenId, TopLogprobs
from triptych.requests.tools import MAX_TOOLS, OfferedTool, ToolOptions
from triptych.settings import Limits
from triptych.streams.stream import Stream
from triptych.types import (
    ChatRequest,
    CompletionRequest,
    EmbeddingRequest,
    Message,
    MessagePart,
    ToolCall,
)

EFFORTS = {True: "medium", False: "none", "low": "low", "medium": "medium", "high": "high", "max": "max"}
ONLY_THE_PROMPT = re.compile(r"\{\{-? ?\.Prompt ?-?\}\}")  # the one Go template that editors send


def _effort(think: Any) -> str:
    if not isinstance(think, bool | str) or think not in EFFORTS:
        raise fault('must be true, false, "low", "medium", "high" or "max"')
    return EFFORTS[think]


def _picture(encoded: str) -> AttachedPicture:
    """Never a URL to fetch."""
    return AttachedPicture("", encoded if encoded.startswith("data:") else f"data:;base64,{encoded}")


def _as_json_schema(tool: Any) -> dict[str, Any]:
    """Go's clients write null or "" for what a tool leaves out, and the Python package a union as "a, b"."""
    given = {name: value for name, value in without_nulls(tool).items() if value != ""}
    match given:
        case {"function": {"parameters": dict(stated)} as function}:
            parameters = {name: value for name, value in stated.items() if value not in (None, "")}
            if isinstance(properties := parameters.get("properties"), dict):
                parameters["properties"] = {name: _with_listed_types(each) for name, each in properties.items()}
            given["function"] = {**function, "parameters": parameters}
    return given


def _with_listed_types(schema: Any) -> Any:
    match schema:
        case {"type": str(types)} if ", " in types:
            return schema | {"type": sorted(types.split(", "))}
    return schema


Think = Annotated[str, PlainValidator(_effort, json_schema_input_type=bool | Literal["low", "medium", "high", "max"])]
Images = Annotated[tuple[Annotated[AttachedPicture, ValidateAs(str, _picture)], ...], Array(MAX_PARTS)]
Format = Annotated[
    Mapping[str, Any],
    by_shape(
        'must be "json" or a JSON Schema',
        text=Annotated[Literal["json"], AfterValidator(lambda _: {"type": "object"})],
        object=JsonSchema,
    ),
]


class ForText(ForModel):
    shift: Annotated[None, Unsupported(unless=(False,), hint="an answer ends where the context does")] = None
    stream: bool = True
    format: Format | None = None
    think: Think | None = None
    truncate: bool = True
    cache_salt: str | None = None
    logprobs: bool = False
    top_logprobs: TopLogprobs = 0

    def _shared_fields(self) -> dict[str, Any]:
        options = self.options.options() | ({"top_logprobs": self.top_logprobs} if self.logprobs else {})
        shape = {"schema": self.format, "shape_param": "format"}
        return {"model": self.model, "options": options, "cache_salt": self.cache_salt, **shape}

    def _chat(self, messages: Iterable[Message]) -> ChatRequest:
        return ChatRequest(
            tuple(messages), reasoning_effort=self.think, drop_old_turns=self.truncate, **self._shared_fields()
        )

    @model_validator(mode="after")
    def _alternatives_need_logprobs(self) -> Self:
        if self.top_logprobs and not self.logprobs:
            raise fault("needs logprobs to be true", "top_logprobs")
        return self


class OllamaMessage(Body):
    role: Literal["system", "user", "assistant", "tool"]
    content: str = ""
    thinking: str = ""
    images: Images = ()
    tool_calls: Annotated[
        tuple[Annotated[ToolCall, ValidateAs(FunctionCall, FunctionCall.call)], ...], Array(MAX_PARTS)
    ] = ()
    tool_name: str = ""
    tool_call_id: str = ""

    @classmethod
    def prepare(cls, given: dict[str, Any]) -> dict[str, Any]:
        return given | {"role": role.lower()} if isinstance(role := given.get("role"), str) else given

    def message(self, attachments: AttachmentReader, path: str) -> Message:
        parts = _parts(self.content, self.images, attachments, f"{path}.images")
        return Message(
            self.role, parts, self.tool_name or None, self.thinking or None, self.tool_calls, self.tool_call_id or None
        )

    @model_validator(mode="after")
    def _only_the_assistant_calls(self) -> Self:
        if self.tool_calls and self.role != "assistant":
            raise fault("belongs only in an assistant message", "tool_calls")
        return self


class OllamaChat(ForText, ToolOptions):
    messages: Annotated[tuple[OllamaMessage, ...], Array("max_messages"), NEWEST_IF_TRUNCATING] = ()
    tools: Annotated[tuple[Annotated[OfferedTool, BeforeValidator(_as_json_schema)], ...], Array(MAX_TOOLS)] = ()

    @property
    def is_empty(self) -> bool:
        return not self.messages

    def request(self, limits: Limits, stream: Stream) -> ChatRequest:
        attachments = AttachmentReader(limits, stream)
        messages = (each.message(attachments, f"messages[{at}]") for at, each in enumerate(self.messages))
        stated = frozenset(
            self.model_fields_set - (set() if self.tools else {"tools"})
        )  # its client always sends a list
        return replace(self._chat(_with_call_ids(messages)), tool_use=self.tool_use(), stated=stated)


class OllamaGenerate(ForText):
    prompt: str = ""
    suffix: str = ""
    system: str = ""
    template: str = ""
    raw: bool = False
    images: Images = ()
    context: Annotated[tuple[TokenId, ...], Array()] = ()

    @property
    def is_empty(self) -> bool:
        return not (self.prompt or self.suffix or self.images)

    @property
    def is_chat(self) -> bool:
        return not (self.raw or self.suffix or self.template)

    def request(self, limits: Limits, stream: Stream) -> ChatRequest | CompletionRequest:
        if not self.is_chat:
            return CompletionRequest((self.prompt,), suffix=self.suffix or None, **self._shared_fields())
        earlier = read_context(self.context, limits.max_messages + 1)
        if self.system:
            earlier = (Message("system", (self.system,)), *(each for each in earlier if each.role != "system"))
        parts = _parts(self.prompt, self.images, AttachmentReader(limits, stream), "images")
        messages = [*earlier, Message("user", parts)]
        messages = newest_turns(messages, limits.max_messages) if self.truncate else messages
        check_count(len(messages), "context", limits)
        return self._chat(messages)

    @field_validator("template")
    @classmethod
    def _adds_nothing(cls, template: str) -> str:
        if not ONLY_THE_PROMPT.fullmatch(template):
            raise fault("cannot be a Go template here: fill it in yourself, and send that with raw")
        return template

    @field_validator("context")
    @classmethod
    def _one_of_ours(cls, context: tuple[int, ...], info: ValidationInfo[Any]) -> tuple[int, ...]:
        read_context(context, info.context.max_messages + 1)  # a full chat, and its answer
        return context

    @model_validator(mode="after")
    def _suits_a_bare_prompt(self) -> Self:
        needing = {"system": self.system, "context": self.context, "images": self.images}
        for name, given in (needing | {"think": self.think not in (None, "none")}).items():
            if given and not self.is_chat:
                raise fault("needs the chat template, which raw, suffix and template turn off", name)
        return self


class OllamaEmbed(ForModel):
    input: Annotated[
        tuple[str, ...],
        by_shape(
            "must be a string or an array of strings",
            text=Annotated[str, AfterValidator(lambda text: (text,))],
            array=Annotated[tuple[str, ...], Array("max_messages")],
        ),
    ] = ()
    truncate: bool = True
    dimensions: Count = 0

    def request(self) -> EmbeddingRequest:
        return EmbeddingRequest(self.input, self.model, self.dimensions or None, self.truncate)


class OllamaEmbeddings(ForModel):
    prompt: str = ""

    def request(self) -> EmbeddingRequest:
        return EmbeddingRequest((self.prompt,) if self.prompt else (), self.model, truncate=True)


def _parts(
    text: str, images: Iterable[AttachedPicture], attachments: AttachmentReader, path: str
) -> tuple[MessagePart, ...]:
    return (*attachments.open(images, path), *([text] if text else []))


def _with_call_ids(messages: Iterable[Message]) -> Iterator[Message]:
    """Templates and remote servers pair a result with its call by an id, which most of Ollama's clients do not send.

    The ids are the same in every request of a conversation, or the prefix cache would miss.
    """
    ids = (f"call{number:05}" for number in count())
    unanswered: list[ToolCall] = []
    for message in messages:
        if message.tool_calls:
            unanswered = [replace(call, id=call.id or next(ids)) for call in message.tool_calls]
            message = replace(message, tool_calls=tuple(unanswered))
        elif message.role == "tool" and unanswered:
            call = min(unanswered, key=lambda call: (call.id != message.tool_call_id, call.name != message.name))
            unanswered.remove(call)
            message = replace(message, tool_call_id=call.id)
        yield message
