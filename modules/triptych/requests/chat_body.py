"""A request for the next turn of a chat."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, field_validator, model_validator

from triptych.requests.answer_shapes import ShapeOptions
from triptych.requests.attachments import AttachmentReader
from triptych.requests.body import Body
from triptych.requests.constraints import EMPTY_IS_UNSET, ONE_PARAM, Array, JsonObject, Range, Refused, Unsupported
from triptych.requests.inputs import Name, Voice
from triptych.requests.messages import NEWEST_IF_TRUNCATING, ChatMessage
from triptych.requests.other_servers import CommonExtras, refuse_misplaced
from triptych.requests.refusals import UNSUPPORTED, fault, missing
from triptych.requests.sampling_options import TopLogprobs
from triptych.requests.tools import ToolOptions
from triptych.settings import Limits
from triptych.streams.stream import Stream
from triptych.types import ChatRequest

MAX_LABELS, LONGEST_LABEL = 1000, 200
BUDGET_NAMES = ("thinking_token_budget", "reasoning_budget_tokens", "thinking_budget_tokens")
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
Verbosity = Annotated[None, Unsupported(unless=("medium",))]
_Legacy = Annotated[None, Unsupported(unless=([],), hint="use tools and tool_choice")]
_Budget = Annotated[int, Range(-1)]  # -1 is no limit


def _of_texts(document: Mapping[str, Any]) -> Mapping[str, str]:
    """Templates differ in what else they read, such as `title` or `doc_id`."""
    if document.get("text") is None:
        raise missing("text")
    for name, value in document.items():
        if value is not None and not isinstance(value, str | int | float):
            raise fault("must be a string", str(name)[:100])
    return {name: str(value) for name, value in document.items() if value is not None}


def _labels(labels: tuple[str, ...]) -> tuple[str, ...]:
    if len(set(labels)) < len(labels):
        raise fault("must hold no label twice")
    if len(labels) < 2:
        raise fault("must hold at least two labels: a lone one would always be the answer")
    if not all(label.strip() and len(label) <= LONGEST_LABEL for label in labels):
        raise fault(f"must hold labels of 1 to {LONGEST_LABEL} characters")
    return labels


class ThinkingOptions(Body):
    reasoning_effort: Effort | None = None
    thinking_token_budget: _Budget | None = None
    reasoning_budget_tokens: _Budget | None = None
    thinking_budget_tokens: _Budget | None = None

    @property
    def thinking_budget(self) -> int | None:
        """The least, if it is given under several names."""
        budgets = (getattr(self, name) for name in BUDGET_NAMES)
        return min((budget for budget in budgets if budget is not None and budget >= 0), default=None)


class AnswerVoice(Body):
    voice: Voice = "default"


class ChatBody(ThinkingOptions, ShapeOptions, ToolOptions, CommonExtras):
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
    chat_template_kwargs: JsonObject | None = None
    documents: Annotated[tuple[Annotated[JsonObject, AfterValidator(_of_texts)], ...], Array("max_messages")] = ()
    add_special_tokens: Annotated[None, Unsupported(unless=(False,), hint="the chat template adds them")] = None
    add_generation_prompt: bool | None = None
    continue_final_message: bool | None = None
    choices: Annotated[tuple[str, ...], Array(MAX_LABELS), ONE_PARAM, AfterValidator(_labels)] = ()
    truncation: Literal["auto", "disabled"] = "disabled"
    messages: Annotated[tuple[ChatMessage, ...], Array("max_messages"), NEWEST_IF_TRUNCATING]

    @classmethod
    def prepare(cls, given: dict[str, Any]) -> dict[str, Any]:
        refuse_misplaced(given, "/v1/completions", echo=(False,), suffix=("",), best_of=(1, given.get("n")))
        return super().prepare(given)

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
            template_arguments=self.chat_template_kwargs or {},
            reasoning_effort=self.reasoning_effort,
            voice=self.voice,
            stated=frozenset(self.model_fields_set),
            thinking_budget=self.thinking_budget,
            documents=self.documents,
            labels=self.choices,
            drop_old_turns=self.truncation == "auto",
            cache_salt=self.cache_salt,
            **self.shape(),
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

    @model_validator(mode="after")
    def _labels_stand_alone(self) -> Self:
        if not self.choices:
            return self
        idle = {"temperature": 0, "n": 1}
        others = [name for name, value in self.options().items() if value != idle.get(name)]
        others = [name for name in others if name not in ("max_tokens", "seed")] + [*self._shapes()]
        others += ["tools"] * bool(self.tool_use().tools)
        others += ["reasoning"] * (self.reasoning_effort not in (None, "none") or bool(self.thinking_budget))
        if others:
            problem = f"gives the likeliest label, and cannot be combined with {others[0]}; guided_choice can"
            raise fault(problem, "choices")
        return self

    @model_validator(mode="after")
    def _goes_on_as_asked(self) -> Self:
        last = self.messages[-1]
        continued = last.role == "raw" or (last.role == "assistant" and not last.tool_calls)
        problem = "cannot be honoured: a last assistant message is always continued, and any other is answered"
        for name, contrary in (("continue_final_message", not continued), ("add_generation_prompt", continued)):
            if getattr(self, name) is contrary and (last.parts or not continued):
                raise fault(problem, name, UNSUPPORTED)
        return self
