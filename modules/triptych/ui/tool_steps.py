"""Which of the owner's MCP tools a conversation on the page gets."""

import logging

from triptych.errors import InvalidRequestError
from triptych.flows.tools.mcp_tools import mcp_servers
from triptych.flows.tools.runnable import Runnable
from triptych.flows.tools.tool_loop import offering
from triptych.generation import Generation
from triptych.streams.stream import Caller
from triptych.ui.asking import Json

logger = logging.getLogger(__name__)


class PageTools:
    """All for the owner. A visitor gets those of public servers, and no sign of the rest."""

    def __init__(self, generation: Generation, wanted: bool, caller: Caller) -> None:
        self._path, self._is_owner = generation.settings.mcp_config if wanted else None, caller.owner
        self.names: set[str] = set()  # as last listed
        self._absent: list[str] = []

    def listed(self) -> list[Runnable]:
        """May wait for the servers to start."""
        if not self._path:
            return []
        try:
            servers = mcp_servers(self._path)
        except InvalidRequestError as error:  # the file was changed since the start
            if self._is_owner:
                raise
            logger.warning("%s", error)
            return []
        tools = servers.tools(self._is_owner)
        self.names, self._absent = {tool.name for tool in tools}, servers.absent(self._is_owner)
        return tools

    def overview(self) -> Json:
        return {"tools": [tool.name for tool in self.listed()], "absent": self._absent}

    def offered_in(self, body: Json) -> Json:
        return offering(body, self.listed())
