"""What each of a conversation's buttons does to it."""

from collections.abc import Sized
from dataclasses import dataclass
from typing import Any, Self

from pydantic import model_validator

from triptych.errors import InvalidRequestError
from triptych.requests.body import Body
from triptych.requests.refusals import missing, refuse
from triptych.requests.sampling_options import Count
from triptych.ui.conversation import Conversation, Details, Turn
from triptych.ui.tool_steps import result_turn

NEEDED = {"import": ("file",), "edit": ("conversation", "text"), "regrow": ("conversation", "token")}


class Action(Body):
    """What panel.js sends."""

    action: str
    conversation: str = ""
    file: str = ""  # in base64
    text: str = ""
    example: Count | None = None
    index: Count = 0  # of a turn
    token: Count = 0
    choice: Count = 0  # among rival answers, or a token's alternatives

    @model_validator(mode="after")
    def _complete(self) -> Self:
        for name in NEEDED.get(self.action, ("conversation",)):
            if name not in self.model_fields_set:
                raise missing(name)
        return self


@dataclass(frozen=True)
class Next:
    """What follows a change."""

    answer: bool = False
    begun: Turn | None = None  # an answer to go on with, taken off the conversation
    approved: bool = False  # the call that waits is run first
    draft: str | None = None  # text that goes back into the message box


def say(conversation: Conversation, content: str | list[dict[str, Any]]) -> Next:
    turns = conversation.turns
    if turns:
        turns[-1].details.rivals, turns[-1].details.label = [], ""  # going on without choosing keeps the first
    while call := conversation.awaited_call:  # to write something else is to decline it
        turns.append(result_turn(call))
    if (calls := conversation.open_calls) and isinstance(content, str):
        turns.append(Turn(message={"role": "tool", "tool_call_id": calls[0].id, "content": content}))
        return Next(answer=len(calls) == 1)
    turns.append(Turn(message={"role": "user", "content": content}))
    return Next(answer=True)


def apply(conversation: Conversation, action: Action) -> Next:
    turns = conversation.turns
    if not turns:
        raise InvalidRequestError("The conversation is empty.")
    index = position(action.index, "index", turns)
    turn = turns[index]
    match action.action:
        case "edit":
            turn.set_text(action.text)
            turn.details = Details()
            if turn.role == "assistant":
                return Next()
            del turns[index + 1 :]
            return Next(answer=True)
        case "undo":
            while len(turns) > 1 and (turns[-1].role == "assistant" or turns[-1].details.label):
                turns.pop()
            return Next(draft=turns.pop().text)
        case "keep":
            contenders = [turn, *turn.details.rivals]
            turns[index] = kept = contenders[position(action.choice, "choice", contenders)]
            kept.details.rivals, kept.details.label = [], ""
            return Next()
        case "approve" | "decline":
            if not (call := conversation.awaited_call):
                raise InvalidRequestError("No tool call is waiting.")
            turns += [result_turn(call)] if action.action == "decline" else []
            return Next(answer=True, approved=action.action == "approve")
        case "continue":
            return Next(answer=True, begun=turns.pop())
        case "regrow":
            return _regrow(turns, index, action)
        case "closer":
            for part in (part for each in turns for part in each.parts if isinstance(part.get("image_url"), dict)):
                part["image_url"]["detail"] = "high"
    while turns and turns[-1].role == "assistant":  # a retry
        turns.pop()
    return Next(answer=True)


def position(given: int, name: str, among: Sized) -> int:
    if given >= len(among):
        refuse(name, f"must be from 0 to {len(among) - 1}")
    return given


def _regrow(turns: list[Turn], index: int, action: Action) -> Next:
    """The answer up to one token, then the alternative that was picked for it."""
    turn = turns[index]
    tokens = turn.details.tokens
    at = position(action.token, "token", tokens)
    alternatives = tokens[at][2]
    text, probability = alternatives[position(action.choice, "choice", alternatives)]
    kept = [*tokens[:at], (text, probability, alternatives)]
    del turns[index:]
    message = {key: value for key, value in turn.message.items() if key != "tool_calls"}
    begun = Turn(
        message=message | {"content": "".join(each[0] for each in kept).lstrip()}, details=Details(tokens=kept)
    )
    return Next(answer=True, begun=begun)
