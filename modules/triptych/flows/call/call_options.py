"""How a call listens and answers. Any of it may change while the call goes on."""

from dataclasses import dataclass, field

from triptych.requests.defaults import FALLBACK_TEMPERATURE
from triptych.types import ChatRequest, Message, Options, ToolUse

SPOKEN_MANNER = "You are a voice assistant. Answer in one to three short, plain sentences."
NO_QUESTION = Message("user", ("...",))  # a last assistant message would be continued, and not followed


@dataclass(frozen=True)
class TurnRules:
    """In seconds."""

    silence: float = 0.5  # that ends a turn
    patience: float = 0.0  # the silence that ends one which seems unfinished; 0 not to judge that
    lead: float = 0.3  # kept before speech
    threshold: float = 0.5  # of the probability of speech
    answers: bool = True
    interrupts: bool = True
    idle: float | None = None  # the silence after an answer at which the model speaks again


@dataclass(frozen=True)
class RecognitionOptions:
    model: str = "default"
    language: str | None = None
    prompt: str | None = None
    filters_rumble: bool = False


@dataclass(frozen=True)
class Manner:
    model: str = "default"
    instructions: str = SPOKEN_MANNER
    voice: str | None = "default"  # None for text alone
    speed: float = 1.0
    voice_if_able: bool = False  # as a request's
    tool_use: ToolUse = field(default_factory=ToolUse)
    options: Options = field(default_factory=dict)
    effort: str | None = None
    stated: frozenset[str] = frozenset()  # as a request's

    def request(self, history: tuple[Message, ...], forgets: bool) -> ChatRequest:
        messages = (Message("system", (self.instructions,)), *history) if self.instructions else history
        return ChatRequest(
            messages=messages if messages and messages[-1].role != "assistant" else (*messages, NO_QUESTION),
            model=self.model,
            options=self.options,
            tool_use=self.tool_use,
            reasoning_effort=self.effort,
            stated=self.stated,
            effort_if_able=True,
            fallback_effort="none",  # nobody waits on the line for a model to think
            fallback_options={"temperature": FALLBACK_TEMPERATURE},
            drop_old_turns=forgets,
            voice=self.voice,
            speed=self.speed,
            voice_if_able=self.voice_if_able,
            live=True,
        )


@dataclass(frozen=True)
class Forgetting:
    """Past `tokens` the oldest turns go, many at once, since all that is left must then be read again."""

    tokens: int | None = None  # None for most of the model's context
    kept: float = 0.5


@dataclass(frozen=True)
class CallOptions:
    turns: TurnRules | None = TurnRules()  # None: the caller says when a turn is over
    recognition: RecognitionOptions = RecognitionOptions()
    manner: Manner | None = Manner()  # None: it only transcribes
    forgetting: Forgetting | None = Forgetting()
