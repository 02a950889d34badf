"""One action on a conversation, from the click to the last word of the answer."""

import asyncio
import base64
import secrets
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any, TypeVar

import gradio as gr

from triptych.errors import TriptychError
from triptych.generation import Generation
from triptych.media.fetch import decode_base64
from triptych.types import Step, ToolCall
from triptych.ui import actions
from triptych.ui.answering import Contender
from triptych.ui.controls import Body, Controls
from triptych.ui.conversation import Conversation, Turn, read_conversation
from triptych.ui.conversation_html import live_html, thread_html
from triptych.ui.live_request import LiveRequest, following
from triptych.ui.tool_steps import PageTools, result_turn

RENDERED_ON_THE_LOOP = 4000  # characters; for fewer, waking a thread costs the model more than it spares others
Item = TypeVar("Item")
Content = str | list[dict[str, Any]]
Changes = AsyncGenerator[None, None]  # yields whenever there is something new to show


@dataclass
class View:
    """All that the browser shows. Gradio sends only what changed, so a long history costs nothing while streaming."""

    run: str = field(default_factory=lambda: secrets.token_hex(8))
    busy: bool = True
    conversation: str | None = None
    thread: str | None = None
    live: str = ""
    notice: str = ""
    sound: list[str] = field(default_factory=list)

    def show(self, conversation: Conversation, answering: bool = False) -> None:
        self.conversation, self.thread = conversation.to_json(), thread_html(conversation, answering)

    def sent(self) -> dict[str, Any]:
        return vars(self) | {"sound": list(self.sound)}


@dataclass(frozen=True)
class Composer:
    """How a tab takes a new message."""

    inputs: list[Any]  # the first is emptied once the message is in the conversation
    # From the inputs' values, or the number of an example. A request is for content that is a transcript.
    read: Callable[[list[Any], int | None, gr.Request], Content | LiveRequest]
    holding: Callable[[str], Any]  # the first input's value when it holds this text
    extras: Callable[[list[Any]], Body] = lambda _: {}  # more for the request
    has_tools: bool = False  # those of --mcp-config


def example_at(examples: Sequence[Item], number: int) -> Item:
    return examples[actions.position(number, "example", examples)]


class Interaction:
    def __init__(
        self, generation: Generation, visitor: gr.Request, controls: Controls, composer: Composer, values: list[Any]
    ) -> None:
        self._generation = generation
        self._visitor = visitor
        self._controls = controls
        self._composer = composer
        self._values = values
        self._requests: list[LiveRequest] = []
        self._stopped = False
        self.view = View()
        self.boxes: dict[str, Any] = {}  # new values for the message box ("draft") and the system prompt

    def stop(self) -> None:
        self._stopped = True
        for live in self._requests:
            live.stream.cancel()

    async def perform(self, sent: Any) -> Changes:
        try:
            async with aclosing(self._perform(sent)) as changes:
                async for _ in changes:
                    yield
        except TriptychError as error:
            self.view.notice = str(error)
        finally:
            self.stop()
        self.view.busy, self.view.live = False, ""
        yield

    async def _perform(self, sent: Any) -> Changes:
        limits = self._generation.settings
        action = actions.Action.read(sent, limits)
        kind = action.action
        data = decode_base64(action.file) if kind == "import" else action.conversation
        conversation = await asyncio.to_thread(read_conversation, data, limits)
        if kind in ("open", "import"):
            self.boxes |= {"system": conversation.system} if conversation.turns else {}
            await asyncio.to_thread(self.view.show, conversation)
            return

        conversation.system = self._controls.system or ""
        if kind in ("send", "example"):
            self._controls.body(limits)  # a mistake in the settings leaves the message in its box
            content = await asyncio.to_thread(self._composer.read, self._values, action.example, self._visitor)
            if isinstance(content, LiveRequest):
                async for _ in self._listen(content):
                    yield
                content = content.answer.transcript
            self.boxes |= {"draft": self._composer.holding("")} if kind == "send" else {}
            if not content:
                return
            then = actions.say(conversation, content)
        else:
            then = actions.apply(conversation, action)
            self.boxes |= {} if then.draft is None else {"draft": self._composer.holding(then.draft)}

        contenders = self._controls.contenders(limits, alone=bool(then.begun)) if then.answer else []
        await asyncio.to_thread(self.view.show, conversation, then.answer)
        if then.answer:
            if kind not in ("send", "example", "edit", "approve", "decline"):
                self.view.conversation = str(data)  # what is being replaced stays saved until there is a new answer
            async for _ in self._go_on(conversation, contenders, then):
                yield

    async def _go_on(
        self, conversation: Conversation, contenders: list[tuple[list[str], Body]], then: actions.Next
    ) -> Changes:
        """Answers, and runs the calls that may be run, until it is the person's turn."""
        tools = await asyncio.to_thread(PageTools, self._generation, self._composer.has_tools)
        contenders = [(labels, tools.offered_in(body)) for labels, body in contenders]
        approved, begun, turns = then.approved, then.begun, conversation.turns
        while True:
            count = len(turns)
            if (call := conversation.awaited_call) and (approved or tools.may_run_unasked(conversation)):
                changes = self._run(conversation, call, tools)
            elif call or (turns and turns[-1].role == "tool" and conversation.open_calls):
                break
            else:
                changes = self._answer(conversation, contenders, begun, tools)
            async for _ in changes:
                yield
            approved, begun = False, None
            if len(turns) == count:  # it failed, and the conversation is shown as it was saved
                return
            if self._stopped or (turns[-1].role == "assistant" and not conversation.awaited_call):
                break
            await asyncio.to_thread(self.view.show, conversation, True)
        await asyncio.to_thread(self.view.show, conversation)

    async def _run(self, conversation: Conversation, call: ToolCall, tools: PageTools) -> Changes:
        live = tools.run(call, self._visitor)
        async for _ in self._wait_for(live, f"Running {call.name}"):
            yield
        stopped = Step(call.name, call.arguments, "The user stopped this call before it answered.", failed=True)
        conversation.turns.append(result_turn(call, next(iter(live.answer.steps), stopped)))

    async def _wait_for(self, live: LiveRequest, doing: str) -> Changes:
        self._requests = [live]
        async for _ in following(live):
            self.view.live = live_html([(Turn(message={"role": "assistant"}), live.stream.progress() or doing)])
            yield
        if live.error:
            raise live.error

    async def _listen(self, live: LiveRequest) -> Changes:
        async for _ in self._wait_for(live, "Listening"):
            yield
        if not live.answer.transcript and not live.stream.cancelled:
            self.view.notice = "No speech was heard in that recording."

    async def _answer(
        self, conversation: Conversation, contenders: list[tuple[list[str], Body]], begun: Turn | None, tools: PageTools
    ) -> Changes:
        view, alone = self.view, len(contenders) == len(contenders[0][0]) == 1
        common = {"messages": conversation.messages} | (self._composer.extras(self._values) if alone else {})
        asked = [
            Contender(self._generation, self._visitor, labels, body | common, begun) for labels, body in contenders
        ]
        self._requests, heard = [each.live for each in asked], 0
        async for _ in following(*self._requests):
            answers = [(turn, each.live.stream.progress()) for each in asked for turn in each.turns(final=False)]
            short = sum(len(str(turn.message)) for turn, _ in answers) < RENDERED_ON_THE_LOOP
            view.live = live_html(answers) if short else await asyncio.to_thread(live_html, answers)
            if len(pcm := self._requests[0].answer.pcm) > heard:
                view.sound.append(base64.b64encode(pcm[heard:]).decode())
                heard = len(pcm)
            yield

        first, *rivals = [turn for each in asked for turn in each.turns(final=True)]
        if any(
            live.stream.summary or any(c.text or c.reasoning for c in live.answer.choices.values())
            for live in self._requests
        ):
            first.details.rivals = rivals
            for turn in (first, *rivals):
                tools.mark(turn)
            conversation.turns.append(first)
        else:
            view.notice = first.details.error
            saved = await asyncio.to_thread(read_conversation, view.conversation or "[]", self._generation.settings)
            await asyncio.to_thread(view.show, saved)
