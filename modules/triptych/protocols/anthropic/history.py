"""Anthropic's turns as chat messages. There a tool's result is a block of the user's turn; here it is a message."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from triptych.protocols.anthropic.content import Block, Blocks, CallResult, Thought, as_blocks
from triptych.protocols.anthropic.definitions import ToolChange
from triptych.requests.attachments import AttachedFile, AttachedPicture, AttachmentReader
from triptych.requests.body import Body
from triptych.requests.refusals import fault, refuse
from triptych.types import Message, ToolCall

# Claude Code's label for its request. It changes each time, and would leave no prefix for the cache to find.
BILLING_LINE = re.compile(r"^x-anthropic-billing-header:.*\n*", re.MULTILINE)
ROLE_OF_BLOCK = {
    AttachedPicture: "user",
    AttachedFile: "user",
    CallResult: "user",
    Thought: "assistant",
    ToolCall: "assistant",
    ToolChange: "system",
}


class EffortConfig(Body):
    effort: Literal["low", "medium", "high", "xhigh", "max"] | None = None


class MessageParam(Body):
    role: Literal["user", "assistant", "system"]
    content: Blocks
    clear_at: Literal["next_user_message", "never"] = "never"
    output_config: EffortConfig = Field(default_factory=EffortConfig)

    @property
    def blocks(self) -> tuple[Block, ...]:
        return as_blocks(self.content)

    def tool_changes(self) -> Iterator[ToolChange]:
        for block in self.blocks:
            within = block.content if isinstance(block, CallResult) else (block,)
            yield from (each for each in within if isinstance(each, ToolChange))

    @model_validator(mode="after")
    def _blocks_suit_the_role(self) -> Self:
        for at, block in enumerate(self.blocks):
            if (role := ROLE_OF_BLOCK.get(type(block), self.role)) != self.role:
                raise fault(f"belongs in a message whose role is {role}", f"content[{at}]")
        if self.role != "system" and self.clear_at != "never":
            raise fault("belongs in a message whose role is system", "clear_at")
        return self


def system_messages(blocks: Sequence[Block]) -> list[Message]:
    texts = [text for block in blocks if isinstance(block, str) and (text := BILLING_LINE.sub("", block))]
    return [Message("system", tuple(texts))] if texts else []


class History:
    def __init__(self, attachments: AttachmentReader) -> None:
        self._attachments = attachments
        self._places: dict[str, int] = {}  # of each call so far, in its turn

    def read(self, given: Sequence[MessageParam]) -> Iterator[Message]:
        """Neighbours of one role are one turn."""
        last_question = max((at for at, each in enumerate(given) if each.role == "user"), default=0)
        shown = [(at, each) for at, each in enumerate(given) if each.clear_at == "never" or at > last_question]
        for role, run in groupby(shown, lambda pair: pair[1].role):
            turn = {f"messages[{at}].content": each.blocks for at, each in run}
            blocks = [block for each in turn.values() for block in each]
            if role == "user":
                yield from self._results_then_question(turn)
            else:
                yield from system_messages(blocks) if role == "system" else [self._answer(blocks)]

    def _answer(self, blocks: list[Block]) -> Message:
        calls = tuple(block for block in blocks if isinstance(block, ToolCall))
        self._places |= {call.id: at for at, call in enumerate(calls)}
        thoughts = "\n".join(block.text for block in blocks if isinstance(block, Thought) and block.text)
        texts = tuple(block for block in blocks if isinstance(block, str) and block)
        return Message("assistant", texts, reasoning=thoughts or None, tool_calls=calls)

    def _results_then_question(self, turn: dict[str, tuple[Block, ...]]) -> list[Message]:
        results = [
            self._result(block, f"{path}[{at}]")
            for path, blocks in turn.items()
            for at, block in enumerate(blocks)
            if isinstance(block, CallResult)
        ]
        # Most templates write no ids, so only its place tells which call a result answers.
        results.sort(key=lambda result: self._places[result.tool_call_id or ""])
        parts = tuple(part for path, blocks in turn.items() for part in self._open(blocks, path))
        return [*results, Message("user", parts)] if parts or not results else results

    def _result(self, result: CallResult, path: str) -> Message:
        if result.call_id not in self._places:
            refuse(f"{path}.tool_use_id", f"is {result.call_id[:80]!r}, which no earlier tool_use block has as its id")
        content = [
            f"The tool {each.name} can now be called." if isinstance(each, ToolChange) else each
            for each in result.content
        ]
        message = Message("tool", self._open(content, f"{path}.content"), tool_call_id=result.call_id)
        return replace(message, parts=("Error:", *message.parts)) if result.failed else message

    def _open(self, blocks: Sequence[Block], path: str) -> tuple[Any, ...]:
        """Other blocks keep their places as empty texts, so that an error gives a picture's true index."""
        parts = [block if isinstance(block, str | AttachedPicture | AttachedFile) else "" for block in blocks]
        return tuple(filter(None, self._attachments.open(parts, path)))
