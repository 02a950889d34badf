"""Reads the `mcpServers` file that --mcp-config names."""

import json
import os
import re
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError, model_validator

from triptych.errors import InvalidRequestError
from triptych.media.local_files import as_text, contents_of

VARIABLE = re.compile(r"\$\{(?:env:)?([^}:]+)(:-([^}]*))?(:[^}]*)?\}")


class ServerEntry(BaseModel):
    """With the keys that Claude, Cursor, Cline and VS Code write."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    type: Literal["stdio", "http", "streamable-http", "streamableHttp", "sse"] | None = Field(
        None, validation_alias=AliasChoices("type", "transport", "transportType")
    )
    command: str = ""
    args: list[str] = []
    env: dict[str, str] = {}
    cwd: str | None = None
    url: str = Field("", validation_alias=AliasChoices("url", "serverUrl", "httpUrl"))
    headers: dict[str, str] = {}
    description: str = ""  # for whoever reads the file
    disabled: bool = False
    disabled_tools: list[str] = Field([], alias="disabledTools")
    approved: bool | list[str] = Field(False, validation_alias=AliasChoices("autoApprove", "alwaysAllow", "trust"))
    timeout: float = Field(60, gt=0, le=3600)  # seconds, for its start and for each call

    def approves(self, tool: str) -> bool:
        return self.approved if isinstance(self.approved, bool) else bool({tool, "*"} & set(self.approved))

    @model_validator(mode="after")
    def _is_reached_one_way(self) -> Self:
        if bool(self.command) == bool(self.url) or (self.type and (self.type == "stdio") != bool(self.command)):
            raise ValueError("it needs either a 'command', for stdio, or a 'url'")
        if (self.headers and self.command) or (self.url and (self.args or self.env or self.cwd)):
            raise ValueError("'headers' go with a 'url', and 'args', 'env' and 'cwd' with a 'command'")
        return self


def read_mcp_file(path: str | Path) -> dict[str, ServerEntry]:
    where = f"--mcp-config {path}"
    try:
        document = json.loads(as_text(contents_of(path, "MCP file")))
    except ValueError as error:
        if isinstance(error, InvalidRequestError):
            raise
        raise InvalidRequestError(f"{where} is not JSON in UTF-8, with no comments: {error}.") from None
    listed = document.get("mcpServers", document.get("servers")) if isinstance(document, dict) else None
    if not isinstance(listed, dict):
        raise InvalidRequestError(f'{where} must hold {{"mcpServers": {{"NAME": {{"command": ...}}}}}}.')
    servers = {}
    for name, given in listed.items():
        if not (isinstance(given, dict) and given.get("disabled") is True):
            servers[name] = _checked(given, f"{where}, the server {name!r}")
    return {name: entry for name, entry in servers.items() if not entry.disabled}


def _checked(given: Any, where: str) -> ServerEntry:
    try:
        return ServerEntry.model_validate(_expanded(given, where))
    except ValidationError as error:
        problem = error.errors()[0]
    key = f"'{problem['loc'][0]}': " if problem["loc"] else ""
    words = "it is not a known key" if problem["type"] == "extra_forbidden" else problem["msg"]
    unit = ", in seconds" if key == "'timeout': " else ""
    raise InvalidRequestError(f"{where}: {key}{words.removeprefix('Value error, ')}{unit}.")


def _expanded(value: Any, where: str) -> Any:
    """${NAME}, ${env:NAME} and ${NAME:-default}."""

    def variable(found: re.Match[str]) -> str:
        if found[4] or (found[1] not in os.environ and not found[2]):
            raise InvalidRequestError(f"{where}: {found[0]} is not a variable that is set.")
        return os.getenv(found[1]) or found[3] or ""

    if isinstance(value, dict):
        return {key: _expanded(each, where) for key, each in value.items()}
    if isinstance(value, list):
        return [_expanded(each, where) for each in value]
    return VARIABLE.sub(variable, value) if isinstance(value, str) else value
