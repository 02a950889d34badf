"""Ways to reshape a conversation, with nothing lost, for a template that would drop or refuse part of it."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

from triptych.text.formats.call_writing import write_calls
from triptych.text.formats.reply_format import CallFormat
from triptych.text.tool_calls import arguments_of
from triptych.types import Message

FILLER = "..."  # a turn that a template insists on. Some refuse an empty one


def with_instructions(messages: list[Message], text: str, make_system: bool) -> list[Message]:
    """After the system prompt. With none, they may go before the first question, to leave the template its own."""
    first = messages[0] if messages else None
    if first and first.role == "system":
        return [replace(first, parts=(*first.parts, text)), *messages[1:]]
    if first and first.role == "user" and not make_system:
        return [replace(first, parts=(text, "", *first.parts)), *messages[1:]]
    return [Message("system", (text,)), *messages]


def with_tools_as_text(messages: list[Message], calls: CallFormat, result: str | None) -> list[Message]:
    """`result` is the form of a result in a user's message; None leaves results to the template."""
    written: list[Message] = []
    for previous, message in zip([None, *messages], messages, strict=False):
        if message.role == "tool" and result:
            earlier = written.pop().parts if previous and previous.role == "tool" else ()
            message = Message("user", (*earlier, result.format(message.text), *message.pictures))
        elif message.tool_calls:
            text = write_calls(calls, [(call.id, call.name, arguments_of(call)) for call in message.tool_calls])
            message = replace(message, parts=(*(part for part in message.parts if part), text), tool_calls=())
        written.append(message)
    return written


def with_one_call_a_turn(messages: list[Message]) -> list[Message]:
    """Each call, then its own result."""
    reshaped: list[Message] = []
    for turn, results in _with_results(messages):
        waiting: dict[str | None, list[Message]] = {}
        for result in results:
            waiting.setdefault(result.tool_call_id, []).append(result)
        reshaped += [] if turn.tool_calls else [turn]
        for at, call in enumerate(turn.tool_calls):
            reshaped.append(replace(Message("assistant") if at else turn, tool_calls=(call,)))
            reshaped += [waiting[call.id].pop(0)] if waiting.get(call.id) else []
        reshaped += [result for strays in waiting.values() for result in strays]
    return reshaped


def with_results_together(messages: list[Message]) -> list[Message]:
    """A system message that came among results goes after them, since they must follow their calls."""
    runs = (run for _, run in groupby(messages, lambda message: message.role in ("system", "tool")))
    return [
        *next(runs, ()),
        *(message for run in runs for message in sorted(run, key=lambda each: each.role != "tool")),
    ]


def with_pictures_after_results(messages: list[Message]) -> list[Message]:
    reshaped: list[Message] = []
    for turn, results in _with_results(messages):
        pictures = [picture for result in results for picture in result.pictures]
        reshaped += [turn, *(replace(result, parts=(result.text,)) for result in results)]
        reshaped += [Message("user", tuple(pictures))] if pictures else []
    return reshaped


def with_system_as_user(messages: list[Message], keep_first: bool) -> list[Message]:
    """A later system message stays in its place, so that the prompt before it stays in the prefix cache."""
    first = next((at for at, message in enumerate(messages) if message.role != "system"), len(messages))
    kept, rest = (joined(messages[:first]), messages[first:]) if keep_first else ([], messages)
    if not any(message.role == "system" for message in rest):
        return kept + rest
    return joined(kept + [replace(message, role="user") if message.role == "system" else message for message in rest])


def alternating(messages: list[Message]) -> list[Message]:
    """Opens with a question, and gives every question an answer before the next."""
    reshaped: list[Message] = []
    for message in joined(messages):
        previous = reshaped[-1] if reshaped else Message("system")
        if previous.role == "system" and message.role not in ("system", "user"):
            reshaped.append(Message("user", (FILLER,)))
        elif message.role == "user" and (previous.role == "tool" or previous.tool_calls):
            reshaped.append(Message("assistant", (FILLER,)))
        empty = message.role == "assistant" and not message.text and not message.tool_calls
        reshaped.append(replace(message, parts=(FILLER,)) if empty else message)
    return [*reshaped, Message("user", (FILLER,))] if reshaped[-1].role == "system" else reshaped


def joined(messages: list[Message]) -> list[Message]:
    """Neighbours of one role as one message."""
    runs: list[list[Message]] = []
    for message in messages:
        if runs and runs[-1][-1].role == message.role != "tool" and not runs[-1][-1].tool_calls:
            runs[-1].append(message)
        else:
            runs.append([message])
    return [_as_one(run) if len(run) > 1 else run[0] for run in runs]


def _as_one(run: list[Message]) -> Message:
    if len({each.name for each in run}) > 1:
        run = [replace(each, parts=(f"{each.name}:", *each.parts), name=None) if each.name else each for each in run]
    parts = tuple(part for each in run for part in ("", *each.parts))[1:]
    reasoning = "\n\n".join(each.reasoning for each in run if each.reasoning)
    return replace(run[-1], parts=parts, reasoning=reasoning or run[-1].reasoning)


def _with_results(messages: list[Message]) -> Iterator[tuple[Message, list[Message]]]:
    starts = [at for at, message in enumerate(messages) if not at or message.role != "tool"]
    for start, end in zip(starts, [*starts[1:], len(messages)], strict=False):
        yield messages[start], messages[start + 1 : end]
