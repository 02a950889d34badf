"""The owner's MCP tools in a conversation on the page. Each step is a request, so an approval can wait for ever."""

from collections.abc import Sequence

from triptych.flows.tools.mcp_tools import mcp_servers
from triptych.flows.tools.runnable import Runnable
from triptych.generation import Generation
from triptych.streams.stream import Stream
from triptych.types import Step, Stepped, ToolCall, Usage
from triptych.ui.asking import Json


class PageTools:
    def __init__(self, generation: Generation, wanted: bool) -> None:
        """May wait for the servers to start."""
        path = generation.settings.mcp_config if wanted else None
        self._servers = mcp_servers(path) if path else None
        self._tools: dict[str, Runnable] = {tool.name: tool for tool in self._servers.tools()} if self._servers else {}

    def overview(self) -> Json:
        return {"tools": list(self._tools), "absent": self._servers.absent if self._servers else []}

    def offered_in(self, body: Json) -> Json:
        own = body.get("tools", [])
        if not (self._tools and isinstance(own, list)):
            return body
        return body | {"tools": [*own, *(tool.definition for tool in self._tools.values())]}

    def among(self, calls: Sequence[ToolCall]) -> list[str]:
        return [call.name for call in calls if call.name in self._tools]

    def needing_no_approval(self, calls: Sequence[ToolCall]) -> list[str]:
        return [name for name in self.among(calls) if not self._tools[name].needs_approval]

    def run(self, call: ToolCall, stream: Stream) -> None:
        gone = Step(call.name, call.arguments, "Error: this tool is no longer on offer.", failed=True)
        stream.put(Stepped((tool.step(call, stream) if (tool := self._tools.get(call.name)) else gone,), ()))
        stream.finish(Usage())
