"""Which of the owner's MCP tools a conversation on the page gets."""

import functools
import logging
from contextlib import suppress
from pathlib import Path

from triptych.errors import InvalidRequestError, TriptychError
from triptych.flows.tools.mcp_tools import mcp_servers
from triptych.flows.tools.runnable import Runnable
from triptych.flows.tools.tool_loop import offering
from triptych.generation import Generation
from triptych.streams.stream import Caller, Stream
from triptych.ui.asking import Json

logger = logging.getLogger(__name__)


class PageTools:
    """All for the owner. A visitor gets those of public servers, and no sign of the rest."""

    def __init__(self, generation: Generation, wanted: bool, caller: Caller, model: str) -> None:
        self._generation, self._wanted, self._caller, self._model = generation, wanted, caller, model
        self._is_owner = caller.owner
        self.names: set[str] = set()  # as last listed
        self._absent: list[str] = []

    @functools.cached_property
    def path(self) -> Path | None:
        """Of the MCP file: the preset's in any tab, or else the server's where it is wanted."""
        with suppress(TriptychError):  # a bad name is the request's to report
            preset = self._generation.language_entry(self._model, stream := Stream(self._caller)).preset
            if self._wanted or (preset and preset.mcp_config):
                return self._generation.mcp_config_for(self._model, stream)
        return None

    def listed(self) -> list[Runnable]:
        """May wait for the servers to start."""
        if not self.path:
            return []
        try:
            servers = mcp_servers(self.path)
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
