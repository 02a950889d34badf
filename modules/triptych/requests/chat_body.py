"""A request for the next turn of a chat."""

from typing import Annotated, Any, Literal, Self

from pydantic import field_validator, model_validator

from triptych.requests.attachments import AttachmentReader
from triptych.requests.body import Body
from triptych.requests.constraints import EMPTY_IS_UNSET, ONE_PARAM, Array, JsonObject, Refused, Unsupported
from triptych.requests.inputs import Name, Voice
from triptych.requests.json_schemas import AnswerSchema
from triptych.requests.messages import ChatMessage
from triptych.requests.refusals import fault
from triptych.requests.sampling_options import SamplingOptions, TopLogprobs
from triptych.requests.tools import ToolOptions
from triptych.settings import Limits
from triptych.streams.stream import Stream
from triptych.types import ChatRequest

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
Verbosity = Annotated[None, Unsupported(unless=("medium",))]
_Legacy = Annotated[None, Unsupported(unless=([],), hint="use tools and tool_choice")]


class AnswerVoice(Body):
    voice: Voice = "default"


class ChatBody(ToolOptions, SamplingOptions):
    functions: _Legacy = None
    function_call: _Legacy = None
    prediction: Refused = None
    web_search_options: Refused = None
    moderation: Refused = None
    verbosity: Verbosity = None
    top_logprobs: TopLogprobs = 0
    logprobs: bool = False
    modalities: Annotated[tuple[Literal["text", "audio"], ...], Array(), ONE_PARAM] = ()
    audio: Annotated[AnswerVoice | None, EMPTY_IS_UNSET] = None
    model: Name = "default"
    response_format: AnswerSchema = None
    chat_template_kwargs: JsonObject | None = None
    reasoning_effort: Effort | None = None
    messages: Annotated[tuple[ChatMessage, ...], Array("max_messages")]

    @property
    def voice(self) -> str | None:
        """In which the answer is spoken, if it is."""
        if "audio" not in self.modalities:
            return None
        return self.audio.voice if self.audio else "default"

    def options(self) -> dict[str, Any]:
        return super().options() | ({"top_logprobs": self.top_logprobs} if self.logprobs else {})

    def request(self, limits: Limits, stream: Stream) -> ChatRequest:
        """May block, to fetch pictures."""
        attachments = AttachmentReader(limits, stream)
        return ChatRequest(
            messages=tuple(each.message(attachments, f"messages[{at}]") for at, each in enumerate(self.messages)),
            model=self.model,
            options=self.options(),
            tool_use=self.tool_use(),
            schema=self.response_format,
            template_arguments=self.chat_template_kwargs or {},
            reasoning_effort=self.reasoning_effort,
            voice=self.voice,
            stated=frozenset(self.model_fields_set),
        )

    @field_validator("messages")
    @classmethod
    def _in_order(cls, messages: tuple[ChatMessage, ...]) -> tuple[ChatMessage, ...]:
        if not messages:
            raise fault("must hold at least one message")
        if any(message.role == "raw" for message in messages[:-1]):
            raise fault("may have a 'raw' message only as the last")
        return messages

    @model_validator(mode="after")
    def _options_agree(self) -> Self:
        if self.options().get("max_tokens") == 0:
            raise fault("must be at least 1", "max_tokens")
        if self.top_logprobs and not self.logprobs:
            raise fault("needs logprobs to be true", "top_logprobs")
        if self.audio and "audio" not in self.modalities:
            raise fault('needs modalities to be ["text", "audio"]', "audio")
        if self.voice and self.samples > 1:
            raise fault("must be 1 for a spoken answer", "n")
        return self
