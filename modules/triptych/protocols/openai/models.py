"""/v1/models."""

import time
from typing import Any

from fastapi import APIRouter, Response

from triptych.errors import ModelNotFoundError
from triptych.types import ModelStatus
from triptych.web import wire
from triptych.web.exchange import OpenExchange

STARTED = int(time.time())

router = APIRouter()


@router.get("/v1/models")
@router.get("/v1/models/", include_in_schema=False)
async def list_models(exchange: OpenExchange) -> Response:
    models = await exchange.run(exchange.generation.models)
    return wire.json_response({"object": "list", "data": [_describe(model) for model in models]})


@router.get("/v1/models/{name:path}")
async def retrieve_model(name: str, exchange: OpenExchange) -> Response:
    models = await exchange.run(exchange.generation.models)
    meant = exchange.generation.catalog.meaning_of(name)
    if not (found := next((model for wanted in (name, meant) for model in models if model.id == wanted), None)):
        raise ModelNotFoundError(f"The model {name[:200]!r} is not configured, loaded or cached here.", param="model")
    return wire.json_response(_describe(found))


def _describe(model: ModelStatus) -> dict[str, Any]:
    ours = {"kind": model.kind, "state": model.state, "runner": model.runner, "context_length": model.context_length}
    return {
        "id": model.id,
        "object": "model",
        "created": STARTED,
        "owned_by": "triptych",
        **ours,
        "detail": model.detail,
    }
