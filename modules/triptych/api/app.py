"""The API as one ASGI application."""

from typing import Any

import anyio
from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from triptych import __version__
from triptych.api import chat, completions, embeddings, fastchat, models, monitoring, speech, transcriptions, wire
from triptych.api.responses import routes as responses
from triptych.api.responses.store import MemoryStore, Store
from triptych.errors import TriptychError, as_triptych_error
from triptych.generation import Generation

CLIENT_CLOSED_REQUEST = 499
LONE_PATHS = ("/health", "/metrics", "/count_token", "/model_details")
WITHOUT_VERSION = ("/chat/", "/completions/", "/responses/", "/embeddings/", "/audio/", "/models/")  # to be told so
DIRECTIONS = "Give an OpenAI client this server's address with /v1 as its base URL. /v1/openapi.json lists the routes."


def create_api(generation: Generation, store: Store | None = None) -> FastAPI:
    settings = generation.settings
    app = FastAPI(title="Triptych", version=__version__, openapi_url="/v1/openapi.json", docs_url=None, redoc_url=None)
    app.state.generation = generation
    app.state.store = store or MemoryStore()
    app.state.metrics = monitoring.Metrics(generation)
    app.state.threads = anyio.CapacityLimiter(settings.max_queue + 8)
    families: list[Any] = [chat, completions, responses, embeddings, transcriptions, speech, models, monitoring]
    for family in families + ([fastchat] if settings.fastchat_worker or settings.fastchat_controller else []):
        app.include_router(family.router)
    for kind in (TriptychError, HTTPException, ClientDisconnect, Exception):
        app.add_exception_handler(kind, _as_openai_error)
    return app


def is_api_path(path: str) -> bool:
    return f"{path}/".startswith(("/v1/", "/worker_", *WITHOUT_VERSION)) or path in LONE_PATHS


async def _as_openai_error(request: Request, error: Exception) -> Response:
    if isinstance(error, ClientDisconnect):
        return Response(status_code=CLIENT_CLOSED_REQUEST)
    if isinstance(error, HTTPException):
        message = f"{error.detail}: {request.method} {request.url.path}. {DIRECTIONS}"
        return wire.refusal(error.status_code, message, headers=dict(error.headers or {}))
    return wire.error_response(as_triptych_error(error))
