"""The owner's MCP tools in a conversation on the page. Each step is a turn, so an approval can wait for ever."""

import gradio as gr

from triptych.flows.tools.mcp_tools import mcp_servers
from triptych.flows.tools.runnable import Runnable, declined, result_message
from triptych.flows.tools.tool_loop import MAX_STEPS
from triptych.generation import Generation
from triptych.streams.stream import Stream
from triptych.types import Step, Stepped, ToolCall, Usage
from triptych.ui.controls import Body
from triptych.ui.conversation import Conversation, Details, Turn
from triptych.ui.live_request import LiveRequest


class PageTools:
    def __init__(self, generation: Generation, wanted: bool) -> None:
        """May wait for the servers to start."""
        path = generation.settings.mcp_config if wanted else None
        self._admission = generation.admission
        self._tools: dict[str, Runnable] = {tool.name: tool for tool in mcp_servers(path).tools()} if path else {}

    def offered_in(self, body: Body) -> Body:
        own = body.get("tools", [])
        if not (self._tools and isinstance(own, list)):
            return body
        return body | {"tools": [*own, *(tool.definition for tool in self._tools.values())]}

    def mark(self, turn: Turn) -> None:
        names = (call["function"]["name"] for call in turn.message.get("tool_calls") or ())
        turn.details.runnable = [name for name in names if name in self._tools]

    def may_run_unasked(self, conversation: Conversation) -> bool:
        call = conversation.awaited_call
        asked = max((at for at, turn in enumerate(conversation.turns) if turn.role == "user"), default=0)
        rounds = sum(turn.role == "assistant" for turn in conversation.turns[asked:])
        return bool(
            call and call.name in self._tools and not self._tools[call.name].needs_approval and rounds <= MAX_STEPS
        )

    def run(self, call: ToolCall, visitor: gr.Request) -> LiveRequest:
        def start(stream: Stream) -> None:
            self._admission.admit(stream)
            stream.progress = lambda: f"Running {call.name}"
            gone = Step(call.name, call.arguments, "Error: this tool is no longer on offer.", failed=True)
            stream.put(Stepped((tool.step(call, stream) if (tool := self._tools.get(call.name)) else gone,), ()))
            stream.finish(Usage())

        return LiveRequest(visitor, start)


def result_turn(call: ToolCall, step: Step | None = None) -> Turn:
    """With no step, the call was declined."""
    label = (
        f"{call.name} was declined" if not step else f"{call.name} failed" if step.failed else f"Result of {call.name}"
    )
    return Turn(message=result_message(call, step or declined(call)), details=Details(label=label))
