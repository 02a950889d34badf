"""What each of a conversation's buttons does to it."""

from collections.abc import Sized
from dataclasses import dataclass
from typing import Any

from triptych.errors import InvalidRequestError
from triptych.requests.fields import Fields, check_integer
from triptych.ui.conversation import Conversation, Details, Turn


@dataclass(frozen=True)
class Next:
    """What follows a change."""

    answer: bool = False
    begun: Turn | None = None  # an answer to go on with, taken off the conversation
    draft: str | None = None  # text that goes back into the message box


def say(conversation: Conversation, content: str | list[dict[str, Any]]) -> Next:
    turns = conversation.turns
    if turns:
        turns[-1].details.rivals, turns[-1].details.label = [], ""  # going on without choosing keeps the first
    answered = {turn.message.get("tool_call_id") for turn in turns}
    asking = next((turn for turn in reversed(turns) if turn.role != "tool"), None)
    calls = [
        call for call in (asking.message.get("tool_calls") if asking else None) or () if call.get("id") not in answered
    ]
    if calls and isinstance(content, str):
        turns.append(Turn(message={"role": "tool", "tool_call_id": calls[0].get("id"), "content": content}))
        return Next(answer=len(calls) == 1)
    turns.append(Turn(message={"role": "user", "content": content}))
    return Next(answer=True)


def apply(conversation: Conversation, action: Fields) -> Next:
    turns = conversation.turns
    if not turns:
        raise InvalidRequestError("The conversation is empty.")
    index = _position(action, "index", turns)
    turn = turns[index]
    match action.text("action"):
        case "edit":
            turn.set_text(action.required_text("text"))
            turn.details = Details()
            if turn.role == "assistant":
                return Next()
            del turns[index + 1 :]
            return Next(answer=True)
        case "undo":
            while len(turns) > 1 and turns[-1].role == "assistant":
                turns.pop()
            return Next(draft=turns.pop().text)
        case "keep":
            contenders = [turn, *turn.details.rivals]
            turns[index] = kept = contenders[_position(action, "choice", contenders)]
            kept.details.rivals, kept.details.label = [], ""
            return Next()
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


def _position(action: Fields, name: str, among: Sized) -> int:
    given = action.get(name)
    return check_integer(0 if given is None else given, name, 0, len(among) - 1)


def _regrow(turns: list[Turn], index: int, action: Fields) -> Next:
    """The answer up to one token, then the alternative that was picked for it."""
    turn = turns[index]
    tokens = turn.details.tokens
    action.require("token")
    position = _position(action, "token", tokens)
    alternatives = tokens[position][2]
    text, probability = alternatives[_position(action, "choice", alternatives)]
    kept = [*tokens[:position], (text, probability, alternatives)]
    del turns[index:]
    message = {key: value for key, value in turn.message.items() if key != "tool_calls"}
    begun = Turn(
        message=message | {"content": "".join(each[0] for each in kept).lstrip()}, details=Details(tokens=kept)
    )
    return Next(answer=True, begun=begun)
