"""What the web layer needs to know of a protocol: its routes, its paths, and how it writes an error."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from fastapi import APIRouter
from starlette.responses import Response

from triptych.errors import TriptychError
from triptych.web import wire


@dataclass(frozen=True)
class WireProtocol:
    routers: Sequence[APIRouter]
    prefixes: tuple[str, ...]  # of the paths that are its own, with or without a route
    error_body: Callable[[TriptychError], dict[str, Any]]
    directions: str  # for whoever asks for a route that is not there

    def error_response(self, error: TriptychError, headers: dict[str, str] | None = None) -> Response:
        return wire.json_response(self.error_body(error), error.status, headers or wire.error_headers(error))

    def refusal(
        self, status: int, message: str, code: str | None = None, headers: dict[str, str] | None = None
    ) -> Response:
        error = TriptychError(message, code=code)
        error.status = status
        return self.error_response(error, headers)
