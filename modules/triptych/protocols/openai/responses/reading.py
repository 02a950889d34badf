"""A Responses request as a chat request."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, model_validator

from triptych.protocols.openai.envelope import PlainStreamOptions
from triptych.protocols.openai.responses.items import AddedTools, Item, in_turns, listed
from triptych.protocols.openai.responses.toolbox import Definitions, Selection, Toolbox
from triptych.requests.answer_shapes import ShapeOptions
from triptych.requests.attachments import AttachmentReader
from triptych.requests.body import Body
from triptych.requests.chat_body import Effort, ThinkingOptions
from triptych.requests.constraints import ONE_PARAM, Array, JsonObject, Unsupported
from triptych.requests.inputs import Name
from triptych.requests.json_schemas import AnswerSchema
from triptych.requests.messages import NEWEST_IF_TRUNCATING, check_count, newest_turns, role_of
from triptych.requests.other_servers import CommonExtras
from triptych.requests.refusals import MISSING, fault, refuse
from triptych.requests.sampling_options import Count, Positive, TopLogprobs
from triptych.settings import Limits
from triptych.streams.stream import Stream
from triptych.types import ChatRequest, Message

_NotHere = Annotated[None, Unsupported(unless=([],))]
_Summary = Annotated[None, Unsupported(unless=("auto",), hint="the whole reasoning is returned")]
# Reasoning is returned in the clear, so there is nothing to encrypt. Images are never dropped, and no hosted tool runs.
Included = Literal[
    "message.output_text.logprobs",
    "reasoning.encrypted_content",
    "message.input_image.image_url",
    "web_search_call.action.sources",
    "web_search_call.results",
    "file_search_call.results",
    "code_interpreter_call.outputs",
    "computer_call_output.output.image_url",
]
LENGTH_WISHES = {"low": "Keep your answers brief.", "high": "Give thorough, detailed answers."}


def _known_verbosity(given: Any) -> str:
    Unsupported(unless=("medium", *LENGTH_WISHES)).check(given)
    return given


class EarlierItems(Body):
    """Those of the previous response, and of everything before it."""

    items: Annotated[tuple[Item, ...], Array()]


class Context(NamedTuple):
    items: list[tuple[str, Any]]  # each with the field that gave it
    toolbox: Toolbox


class TextOptions(Body):
    verbosity: Annotated[str | None, BeforeValidator(_known_verbosity)] = None
    format: AnswerSchema = None


class ReasoningOptions(Body):
    summary: _Summary = None
    generate_summary: _Summary = None
    mode: Annotated[None, Unsupported(unless=("standard",))] = None
    effort: Effort | None = None


class ResponseInput(ThinkingOptions, ShapeOptions, CommonExtras):
    tools: Definitions = ()
    parallel_tool_calls: bool = True
    tool_choice: Selection = "auto"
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
    max_tool_calls: Count | None = None  # it limits hosted tools, of which none runs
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
        tuple[Item, ...],
        Array("max_messages"),
        BeforeValidator(listed, json_schema_input_type=str | list[Item]),
        NEWEST_IF_TRUNCATING,
    ] = ()

    def options(self) -> dict[str, Any]:
        options = super().options() | ({"max_tokens": self.max_output_tokens} if self.max_output_tokens else {})
        if self.top_logprobs or "message.output_text.logprobs" in self.include:
            options["top_logprobs"] = self.top_logprobs
        return options

    def conversation_after(self, earlier: Sequence[Any], limits: Limits) -> Context:
        if not (earlier or self.input):
            refuse("input", "is required", MISSING)
        if self.truncation != "auto":
            check_count(len(earlier) + len(self.input), "input", limits)
        items = [("previous_response_id", item) for item in EarlierItems.read({"items": earlier}, limits).items]
        items += [(f"input[{at}]", item) for at, item in enumerate(self.input)]
        added = (tool for _, item in items if isinstance(item, AddedTools) for tool in item.tools)
        kept = newest_turns(items, limits.max_messages, lambda each: role_of(each[1]))
        check_count(len(kept), "input", limits)
        return Context(kept, Toolbox(self.tools, added))

    def request(self, conversation: Context, limits: Limits, stream: Stream) -> ChatRequest:
        """May block, to fetch pictures."""
        tool_use = conversation.toolbox.tool_use(self.tool_choice, self.parallel_tool_calls)
        attachments = AttachmentReader(limits, stream)
        told = tuple(filter(None, (self.instructions, LENGTH_WISHES.get(self.text.verbosity or ""))))
        rules = [Message("system", told)] if told else []
        if not (turns := in_turns(item.message(attachments, path) for path, item in conversation.items)):
            refuse("input", "must hold at least one message")
        has_format = "format" in self.text.model_fields_set
        return ChatRequest(
            messages=(*rules, *turns),
            model=self.model,
            options=self.options(),
            tool_use=tool_use,
            template_arguments=self.chat_template_kwargs or {},
            reasoning_effort=self.reasoning.effort or self.reasoning_effort,
            thinking_budget=self.thinking_budget,
            drop_old_turns=self.truncation == "auto",
            cache_salt=self.cache_salt,
            stated=frozenset(self.model_fields_set | ({"response_format"} if has_format else set())),
            **self.shape() or {"schema": self.text.format},
        )

    @model_validator(mode="after")
    def _one_answer(self) -> Self:
        if self.samples > 1:
            raise fault("must be 1: a response has one answer", "n")
        if self.text.format is not None and (shape := self.shape()):
            raise fault("cannot be combined with text.format", shape["shape_param"])
        return self


class CreateResponse(ResponseInput):
    stream: bool = False
    store: bool = True
