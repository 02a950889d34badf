"""A Messages request as a chat request."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from triptych.protocols.anthropic.content import Texts, as_blocks
from triptych.protocols.anthropic.definitions import ToolDefinition, ToolSelection
from triptych.protocols.anthropic.history import EffortConfig, History, MessageParam, system_messages
from triptych.requests.attachments import AttachmentReader
from triptych.requests.body import Body
from triptych.requests.constraints import Array, JsonObject, Refused, Unsupported
from triptych.requests.inputs import Name
from triptych.requests.json_schemas import AnswerSchema
from triptych.requests.refusals import fault, missing, refuse
from triptych.requests.sampling_options import Count, Positive, SamplingOptions, StopStrings
from triptych.requests.tools import MAX_TOOLS
from triptych.settings import Limits
from triptych.streams.stream import Stream
from triptych.types import ChatRequest

KEEPING_ALL = [{"edits": [{"type": "clear_thinking_20251015", "keep": keep}]} for keep in ("all", {"type": "all"})]
_NoEdits = Annotated[None, Unsupported(unless=({}, {"edits": []}, *KEEPING_ALL), hint="shorten the messages yourself")]
_NoneListed = Annotated[None, Unsupported(unless=([],))]


class ThinkingConfig(Body):
    type: Literal["enabled", "adaptive", "between_tools", "disabled"]
    budget_tokens: Positive | None = None
    display: Literal["summarized", "omitted", "updates", "titles"] = "summarized"

    @model_validator(mode="after")
    def _has_its_budget(self) -> Self:
        if self.type == "enabled" and not self.budget_tokens:
            raise missing("budget_tokens")
        return self


class OutputConfig(EffortConfig):
    format: AnswerSchema = None
    task_budget: Refused = None


class MessageInput(SamplingOptions):
    container: Refused = None
    compaction: Refused = None
    thread: Refused = None
    resumption: Refused = None
    mcp_servers: _NoneListed = None
    context_management: _NoEdits = None
    # These say how to bill or where to run, which changes no answer. Every prompt is cached.
    cache_control: JsonObject | None = None
    inference_geo: str | None = None
    speed: Literal["standard", "fast"] | None = None
    model: Name = "default"
    stop_sequences: StopStrings | None = None
    thinking: ThinkingConfig | None = None
    output_config: OutputConfig = Field(default_factory=OutputConfig)
    output_format: AnswerSchema = None  # where `output_config.format` used to be
    cache_salt: str | None = None
    chat_template_kwargs: JsonObject | None = None
    tools: Annotated[tuple[ToolDefinition, ...], Array(MAX_TOOLS)] = ()
    tool_choice: ToolSelection = Field(default_factory=lambda: ToolSelection(type="auto"))
    system: Texts = ()
    messages: Annotated[tuple[MessageParam, ...], Array("max_messages")]

    @property
    def effort(self) -> str | None:
        if self.thinking and self.thinking.type == "disabled":
            return "none"
        configs = (*(each.output_config for each in reversed(self.messages)), self.output_config)
        return next((each.effort for each in configs if each.effort), "medium" if self.thinking else None)

    def options(self) -> dict[str, Any]:
        return super().options() | ({} if self.stop_sequences is None else {"stop": self.stop_sequences})

    def request(self, limits: Limits, stream: Stream) -> ChatRequest:
        """May block, to fetch pictures."""
        tool_use = self.tool_choice.among(self.tools, (each for one in self.messages for each in one.tool_changes()))
        if not (turns := tuple(History(AttachmentReader(limits, stream)).read(self.messages))):
            refuse("messages", "must hold at least one message")
        schema = self.output_format if self.output_config.format is None else self.output_config.format
        return ChatRequest(
            messages=(*system_messages(as_blocks(self.system)), *turns),
            model=self.model,
            options=self.options(),
            tool_use=tool_use,
            schema=schema,
            template_arguments=self.chat_template_kwargs or {},
            reasoning_effort=self.effort,
            thinking_budget=self.thinking.budget_tokens if self.thinking and self.effort != "none" else None,
            cache_salt=self.cache_salt,
            effort_if_able=True,
            fallback_effort="none",  # Claude thinks only when asked, so programs expect the first block to be text
            stated=frozenset(self.model_fields_set | (set() if tool_use.parallel else {"parallel_tool_calls"})),
        )

    @model_validator(mode="after")
    def _one_message(self) -> Self:
        if self.samples > 1:
            raise fault("must be 1: the reply is one message", "n")
        return self


class CreateMessage(MessageInput):
    max_tokens: Count  # 0 only fills the prefix cache
    stream: bool = False
