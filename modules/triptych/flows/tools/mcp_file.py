"""Reads the `mcpServers` file that --mcp-config names."""

import io
import json
import os
import re
from pathlib import Path
from typing import Any, Literal, Self

from dotenv import dotenv_values
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, PrivateAttr, ValidationError, model_validator

from triptych.errors import InvalidRequestError
from triptych.media.local_files import as_text, contents_of

VARIABLE = re.compile(r"\$\{(?:(env|input):)?([^}:]+)(:-([^}]*))?(:[^}]*)?\}")
STRING = r'("(?:[^"\\]|\\.)*")'
COMMENT, LAST_COMMA = re.compile(rf"{STRING}|//[^\n]*|/\*[\s\S]*?\*/"), re.compile(rf"{STRING}|,(?=\s*[]}}])")
EDITORS_OWN_KEYS = ("dev", "gallery", "version", "watchPaths")  # for debugging a server, and for updating it
EDITORS_FOLDERS = (".vscode", ".cursor", ".roo", ".gemini")


class ServerEntry(BaseModel):
    """With the keys that Claude, Cursor, Cline and VS Code write."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    type: Literal["stdio", "http", "streamable-http", "streamableHttp", "sse"] | None = Field(
        None, validation_alias=AliasChoices("type", "transport", "transportType")
    )
    command: str = ""
    args: list[str] = []
    env: dict[str, str] = {}
    env_file: str = Field("", alias="envFile")
    cwd: str | None = None
    url: str = Field("", validation_alias=AliasChoices("url", "serverUrl", "httpUrl"))
    headers: dict[str, str] = {}
    description: str = ""  # for whoever reads the file
    disabled: bool = False
    disabled_tools: list[str] = Field([], validation_alias=AliasChoices("disabledTools", "excludeTools"))
    approved: bool | list[str] = Field(False, validation_alias=AliasChoices("autoApprove", "alwaysAllow", "trust"))
    public: bool = Field(False, strict=True)  # whether the page's visitors get its tools too
    timeout: float = Field(60, gt=0, le=3600)  # seconds, for its start and for each call
    _obstacle: str = PrivateAttr("")

    @property
    def obstacle(self) -> str:
        """Why it cannot start here, though an editor could start it. The file's other servers are not held up."""
        return self._obstacle

    @property
    def is_sse(self) -> bool:
        return self.type == "sse" or (not self.type and self.url.rstrip("/").endswith("/sse"))

    def approves(self, tool: str) -> bool:
        return self.approved if isinstance(self.approved, bool) else bool({tool, "*"} & set(self.approved))

    @model_validator(mode="after")
    def _is_reached_one_way(self) -> Self:
        if bool(self.command) == bool(self.url) or (self.type and (self.type == "stdio") != bool(self.command)):
            raise ValueError("it needs either a 'command', for stdio, or a 'url'")
        if (self.headers and self.command) or (self.url and (self.args or self.env or self.env_file or self.cwd)):
            raise ValueError("'headers' go with a 'url', and 'args', 'env', 'envFile' and 'cwd' with a 'command'")
        return self


def read_mcp_file(path: str | Path) -> dict[str, ServerEntry]:
    where = f"--mcp-config {path}"
    try:
        document = json.loads(_plain_json(as_text(contents_of(path, "MCP file"))))
    except ValueError as error:
        if isinstance(error, InvalidRequestError):
            raise
        raise InvalidRequestError(f"{where} is not JSON in UTF-8: {error}.") from None
    listed = document.get("mcpServers", document.get("servers")) if isinstance(document, dict) else None
    if not isinstance(listed, dict):
        raise InvalidRequestError(f'{where} must hold {{"mcpServers": {{"NAME": {{"command": ...}}}}}}.')
    folder = Path(os.path.abspath(Path(path).expanduser())).parent
    workspace = folder.parent if folder.name in EDITORS_FOLDERS else folder
    servers = {}
    for name, given in listed.items():
        if not (isinstance(given, dict) and given.get("disabled") is True):
            servers[name] = _Reading(f"{where}, the server {name!r}", workspace, document.get("inputs")).entry(given)
    return {name: entry for name, entry in servers.items() if not entry.disabled}


def _plain_json(text: str) -> str:
    """Editors allow comments and last commas. Spaces take their place, so that an error's position stays true."""
    for extra in (COMMENT, LAST_COMMA):
        text = extra.sub(lambda found: found[1] or re.sub(".", " ", found[0]), text)
    return text


class _Reading:
    """Of one server's entry."""

    def __init__(self, where: str, workspace: Path, inputs: Any) -> None:
        self._where, self._workspace, self._obstacle = where, workspace, ""
        declared = [each for each in inputs if isinstance(each, dict)] if isinstance(inputs, list) else []
        self._inputs = {str(each.get("id")): str(each["default"]) for each in declared if "default" in each}
        self._editors = {
            "workspaceFolder": str(workspace),
            "workspaceFolderBasename": workspace.name,
            "userHome": os.path.expanduser("~"),
            "pathSeparator": os.sep,
            "/": os.sep,
        }

    def entry(self, given: Any) -> ServerEntry:
        if isinstance(given, dict):
            given = {key: value for key, value in given.items() if key not in EDITORS_OWN_KEYS}
        entry = self._checked(self._expanded(given))
        if entry.env_file:
            entry = entry.model_copy(update={"env": self._variables_in(entry.env_file) | entry.env})
        entry._obstacle = self._obstacle
        return entry

    def _checked(self, given: Any) -> ServerEntry:
        try:
            return ServerEntry.model_validate(given)
        except ValidationError as error:
            problem = error.errors()[0]
        key = f"'{problem['loc'][0]}': " if problem["loc"] else ""
        words = "it is not a known key" if problem["type"] == "extra_forbidden" else problem["msg"]
        unit = ", in seconds" if key == "'timeout': " else ""
        raise InvalidRequestError(f"{self._where}: {key}{words.removeprefix('Value error, ')}{unit}.")

    def _variables_in(self, name: str) -> dict[str, str]:
        try:
            text = as_text(contents_of(self._workspace / os.path.expanduser(name), "envFile"))
        except ValueError as error:
            self._obstacle = str(error).rstrip(".")
            return {}
        values = dotenv_values(stream=io.StringIO(text), interpolate=False)
        return {key: value for key, value in values.items() if value is not None}

    def _expanded(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._expanded(each) for key, each in value.items() if each is not None}
        if isinstance(value, list):
            return [self._expanded(each) for each in value]
        return VARIABLE.sub(self._variable, value) if isinstance(value, str) else value

    def _variable(self, found: re.Match[str]) -> str:
        """${NAME}, ${env:NAME}, ${NAME:-default}, and those of editors."""
        kind, name, has_default, default, unknown = found.groups()
        if kind == "input":
            if name not in self._inputs:
                self._obstacle = f"only an editor can ask for {found[0]}. Write ${{env:NAME}} in its place"
            return self._inputs.get(name, found[0])
        if not (kind or unknown) and name in self._editors:
            return self._editors[name]
        if unknown or (name not in os.environ and not has_default):
            raise InvalidRequestError(f"{self._where}: {found[0]} is not a variable that is set.")
        return os.getenv(name) or default or ""
