"""A conversation as the browser keeps it, and as it is exported. The server keeps none.

Version 1: {"format", "version", "messages", "details"}. `messages` are plain OpenAI messages, and `details` has
an entry for each, with what the page shows beside it.
"""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from triptych.errors import InvalidRequestError
from triptych.requests.json_limits import load_json
from triptych.settings import Limits
from triptych.types import ToolCall

FORMAT, VERSION = "triptych-conversation", 1
ANSWERS_WITH_TOKENS = 4  # older ones lose their token view, which is many times the size of their text
Probability = Annotated[float, Field(ge=0, le=1)]


class _Open(BaseModel):
    model_config = ConfigDict(extra="allow", strict=True)


class _StoredFunction(_Open):
    name: str


class _Call(_Open):
    id: str | None = None
    function: _StoredFunction


class _Part(_Open):
    type: str
    text: str = ""


class _StoredMessage(_Open):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[_Part] | None = None
    reasoning_content: str | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: str | None = None


def _checked(message: dict[str, Any]) -> dict[str, Any]:
    _StoredMessage.model_validate(message)
    return message


Message = Annotated[dict[str, Any], AfterValidator(_checked)]


class Details(BaseModel):
    label: str = ""  # what sets this answer apart in a comparison
    model: str = ""
    finish_reason: str = ""
    first_token_ms: float = 0
    tokens_per_second: float = 0
    context_used: int = 0
    context_length: int = 0
    messages_left_out: int = 0
    error: str = ""
    sources: str = ""  # the passages that it was made from, in words
    runnable: list[str] = []  # the tools among its calls that the server can run
    tokens: list[tuple[str, Probability, list[tuple[str, Probability]]]] = []
    rivals: list[Turn] = []  # the other answers of a comparison that is still open


class Turn(BaseModel):
    message: Message
    details: Details = Field(default_factory=Details)

    @property
    def role(self) -> str:
        return self.message["role"]

    @property
    def parts(self) -> list[dict[str, Any]]:
        content = self.message.get("content") or []
        return [{"type": "text", "text": content}] if isinstance(content, str) else content

    @property
    def text(self) -> str:
        return "\n".join(part.get("text", "") for part in self.parts if part["type"] == "text")

    def set_text(self, text: str) -> None:
        others = [part for part in self.parts if part["type"] != "text"]
        self.message["content"] = [*others, {"type": "text", "text": text}] if others else text


@dataclass
class Conversation:
    system: str = ""
    turns: list[Turn] = field(default_factory=list)

    @property
    def messages(self) -> list[dict[str, Any]]:
        return [
            *([{"role": "system", "content": self.system}] if self.system else []),
            *(t.message for t in self.turns),
        ]

    @property
    def open_calls(self) -> list[ToolCall]:
        """Those of the last answer that have no result yet."""
        at = max((at for at, turn in enumerate(self.turns) if turn.role != "tool"), default=None)
        if at is None:
            return []
        answered = {turn.message.get("tool_call_id") for turn in self.turns[at:] if turn.role == "tool"}
        calls = (call for call in self.turns[at].message.get("tool_calls") or () if call.get("id") not in answered)
        return [ToolCall(call.get("id"), call["function"]["name"], _as_text(call["function"])) for call in calls]

    @property
    def awaited_call(self) -> ToolCall | None:
        """The next of them, if it is one that the server can run."""
        asking = next((turn for turn in reversed(self.turns) if turn.role != "tool"), None)
        runnable = asking.details.runnable if asking and not asking.details.rivals else ()
        return next((call for call in self.open_calls[:1] if call.name in runnable), None)

    def to_json(self) -> str:
        details = [turn.details.model_dump(exclude_defaults=True) for turn in self.turns]
        for older in [each for each in details if "tokens" in each][:-ANSWERS_WITH_TOKENS]:
            del older["tokens"]
        details = [{}] * bool(self.system) + details
        return json.dumps({"format": FORMAT, "version": VERSION, "messages": self.messages, "details": details})


def _as_text(function: dict[str, Any]) -> str:
    arguments = function.get("arguments") or "{}"
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def read_conversation(data: str | bytes, limits: Limits) -> Conversation:
    """Our own document, a request's body, or a plain list of messages; as bytes, in UTF-8, -16 or -32."""
    document = load_json(data, limits, "The file")
    document = {"messages": document} if isinstance(document, list) else document
    if not isinstance(document, dict) or not isinstance(document.get("messages"), list):
        raise InvalidRequestError("The file holds neither a conversation nor a list of messages.")
    if document.get("format") == FORMAT and document.get("version") != VERSION:
        raise InvalidRequestError(
            f"The file is of version {document.get('version')}; this Triptych reads version {VERSION}."
        )
    messages = document["messages"]
    if len(messages) > limits.max_messages:
        raise InvalidRequestError(f"The conversation has {len(messages)} messages; the limit is {limits.max_messages}.")
    try:
        turns = TypeAdapter(list[Turn]).validate_python([{"message": message} for message in messages])
    except ValidationError as error:
        problem = error.errors()[0]
        number, _, *where = problem["loc"]
        raise InvalidRequestError(
            f"Message {int(number) + 1} is not an OpenAI message: {' '.join(map(str, where[:1]))} {problem['msg']}."
        ) from None
    details = document.get("details")
    for turn, own in zip(
        turns, details if isinstance(details, list) and len(details) == len(turns) else (), strict=False
    ):
        with suppress(ValidationError):  # the words matter; damaged statistics do not
            turn.details = Details.model_validate(own)
    return Conversation(turns.pop(0).text if turns and turns[0].role in ("system", "developer") else "", turns)
